// Choosing a class or tags: type to filter, move with the arrows, pick with Enter.

import { ask, chips, el, fill, percent } from "./dom.js";
import { model } from "./model.js";

const MOST_SHOWN = 200;

/** A list of labels, or null if the user cancels. */
export function pickLabels(title, { scores = {}, current = [], several = model.multi_label, without } = {}) {
  const likelihood = new Map(Object.entries(scores));
  const chosen = new Set(several ? current.map(String) : []);
  const names = model.classes.map((one) => String(one.label)).filter((name) => name !== without);
  names.sort((a, b) => (likelihood.get(b) ?? 0) - (likelihood.get(a) ?? 0) || a.localeCompare(b));
  const known = new Set(names);
  let options = [];
  let place = 0;

  const list = el("ul.options", { id: "options", role: "listbox", "aria-label": "Classes", tabIndex: -1 });
  const summary = several && el("p", { role: "status" });
  const input = el("input", {
    placeholder: "Search, or type a new name",
    autocomplete: "off",
    role: "combobox",
    "aria-label": "Class",
    "aria-controls": "options",
    "aria-expanded": "true",
    oninput: filter,
    onkeydown: press,
  });

  function filter() {
    const typed = input.value.trim();
    const holds = (name) =>
      typed
        .toLowerCase()
        .split(/\s+/)
        .every((word) => name.toLowerCase().includes(word));
    const exact = names.find((name) => name.toLowerCase() === typed.toLowerCase());
    const others = names.filter((name) => name !== exact && holds(name)).slice(0, MOST_SHOWN);
    options = exact ? [exact, ...others] : [...others, ...(typed ? [typed] : [])];
    place = 0;
    draw();
  }

  function draw() {
    fill(list, options.map(option));
    if (several) fill(summary, chips([...chosen]));
    input.setAttribute("aria-activedescendant", `option-${place}`);
    list.children[place]?.scrollIntoView({ block: "nearest" });
  }

  function option(name, index) {
    const note = known.has(name) ? likelihood.has(name) && percent(likelihood.get(name)) : "new class";
    const selected = several ? chosen.has(name) : index === place;
    const properties = { id: `option-${index}`, role: "option", "aria-selected": selected, onclick: () => pick(index) };
    return el(index === place ? "li.here" : "li", properties, el("span.text", name), el("span.muted", note));
  }

  function pick(index) {
    const name = options[(place = index)];
    if (name === undefined) return;
    if (!several) return save();
    if (!chosen.delete(name)) chosen.add(name);
    if (!names.includes(name)) names.push(name);
    input.focus();
    input.select();
    draw();
  }

  const save = () => input.closest("dialog").close("yes");

  function press(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing || (!step && event.key !== "Enter")) return;
    event.preventDefault();
    if (step) {
      place = (place + step + options.length) % options.length;
      draw();
    } else if (event.ctrlKey || event.metaKey) save();
    else pick(place);
  }

  filter();
  if (several) list.setAttribute("aria-multiselectable", "true");
  const hint = el(
    "p.muted.keys",
    several ? "Enter ticks a tag, and Ctrl+Enter saves." : "Enter picks the marked class.",
  );
  const read = () => (several ? [...chosen] : options.length ? [options[place]] : null);
  return ask(title, [input, list, summary, hint], "Save", read);
}
