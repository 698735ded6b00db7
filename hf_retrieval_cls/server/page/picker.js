// Choosing a class or tags: type to filter, move with the arrows, pick with Enter. Nothing is chosen beforehand.

import { ask } from "./dialogs.js";
import { chips, el, fill, percent } from "./dom.js";
import { model } from "./model.js";

const MOST_SHOWN = 200;

const plain = (name) => name.normalize("NFKC").toLowerCase().replace(/\s+/g, " ").trim();
export const classNames = () => model.classes.map((one) => String(one.label));
export const knownName = (typed) => classNames().find((name) => plain(name) === plain(typed));

/** How many letters must be changed, added or dropped to turn one name into the other. */
function distance(first, second) {
  let row = [...Array(second.length + 1).keys()];
  for (const [index, letter] of first.split("").entries()) {
    const next = [index + 1];
    for (const [place, other] of second.split("").entries())
      next.push(Math.min(next[place] + 1, row[place + 1] + 1, row[place] + (letter === other ? 0 : 1)));
    row = next;
  }
  return row.at(-1);
}

function nearestName(typed, names) {
  const allowed = Math.max(1, Math.round(typed.length / 3));
  const near = names.filter((name) => Math.abs(name.length - typed.length) <= allowed);
  const ranked = near.map((name) => [distance(plain(name), plain(typed)), name]).sort((a, b) => a[0] - b[0]);
  return ranked[0]?.[0] <= allowed ? ranked[0][1] : undefined;
}

/** Gives the class that a typed name means. For a new one it asks first, and gives null if the person goes back. */
export async function confirmedName(typed, names = classNames()) {
  const known = knownName(typed);
  if (known) return known;
  const near = nearestName(typed, names);
  const choice = (value, words, checked) =>
    el("label.ticked", el("input", { type: "radio", name: "name", value, checked }), el("span.text", words));
  const choices = el(
    "div.stack",
    near && choice(near, `Use ${near}`, true),
    choice(typed, `Make the new class ${typed}`, !near),
  );
  let chosen = null;
  const title = near ? `Did you mean ${near}?` : `There is no class ${typed} yet`;
  await ask(title, choices, "Continue", () => void (chosen = choices.querySelector(":checked").value));
  return chosen;
}

/** Calls `save` with the list of labels. The dialog stays open until that has succeeded. */
export function pickLabels(title, save, { scores = {}, current = [], several = model.multi_label, without } = {}) {
  const likelihood = new Map(Object.entries(scores));
  const chosen = new Set(several ? current.map(String) : []);
  const names = classNames().filter((name) => name !== without);
  names.sort((a, b) => (likelihood.get(b) ?? 0) - (likelihood.get(a) ?? 0) || a.localeCompare(b));
  let options = [];
  let place = -1;

  const list = el("ul.options", {
    id: "options",
    role: "listbox",
    "aria-label": "Classes",
    tabIndex: 0,
    onkeydown: press,
  });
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
    const words = plain(typed).split(" ");
    const exact = names.find((name) => plain(name) === plain(typed));
    const others = names.filter((name) => name !== exact && words.every((word) => plain(name).includes(word)));
    const isNew = typed && !exact && !knownName(typed);
    options = [exact, ...others.slice(0, MOST_SHOWN), isNew && typed].filter(Boolean);
    place = typed && options.length ? 0 : -1;
    draw();
  }

  function draw() {
    fill(list, options.map(option));
    if (several) fill(summary, chips([...chosen]));
    if (place < 0) input.removeAttribute("aria-activedescendant");
    else input.setAttribute("aria-activedescendant", `option-${place}`);
    list.children[place]?.scrollIntoView({ block: "nearest" });
  }

  function option(name, index) {
    const note = knownName(name) ? likelihood.has(name) && percent(likelihood.get(name)) : "new class";
    const selected = several ? chosen.has(name) : index === place;
    const onclick = (event) => event.detail > 1 || pick(index);
    const properties = { id: `option-${index}`, role: "option", "aria-selected": selected, onclick };
    return el(index === place ? "li.here" : "li", properties, el("span.text", name), el("span.muted", note));
  }

  const markedName = () => (names.includes(options[place]) ? options[place] : confirmedName(options[place], names));

  /** Ticks a tag, and clears the search for the next. */
  function tick(name, isTicked) {
    if (isTicked) chosen.add(name);
    else chosen.delete(name);
    if (!names.includes(name)) names.push(name);
    input.value = "";
    input.focus();
    filter();
  }

  /** Typing a tag's name always means to have it, so only a click or the arrows take one off. */
  async function pick(index, isTyped = false) {
    place = index;
    draw();
    if (!several) return input.form.requestSubmit();
    const name = await markedName();
    if (name) tick(name, isTyped || !chosen.has(name));
  }

  function press(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing || (!step && event.key !== "Enter")) return;
    event.preventDefault();
    if (step && options.length) {
      place = (Math.max(place, step > 0 ? -1 : 0) + step + options.length) % options.length;
      draw();
    } else if (event.ctrlKey || event.metaKey || (place < 0 && !several)) input.form.requestSubmit();
    else if (place >= 0) pick(place, Boolean(input.value.trim()));
  }

  async function submit() {
    if (!several && place < 0) throw new Error("Choose a class, or type the name of a new one.");
    if (several && place < 0) return save([...chosen]);
    const name = await markedName();
    if (!name) return false;
    if (several) tick(name, true); // it was typed or marked, and not yet ticked
    return save(several ? [...chosen] : [name]);
  }

  filter();
  if (several) list.setAttribute("aria-multiselectable", "true");
  const hint = several ? "Enter ticks the marked tag, and Ctrl+Enter saves." : "Enter picks the marked class.";
  return ask(title, [input, list, summary, el("p.muted.keys", hint)], "Save", submit);
}
