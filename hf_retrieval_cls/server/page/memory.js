// Examples: the model's memory, the suspects in it, and its classes.

import { button, fetchButton } from "./actions.js";
import { read } from "./api.js";
import { classList } from "./classes.js";
import { chips, counted, el, empty, fill, listedText, named, number, quoted } from "./dom.js";
import { edit } from "./edits.js";
import { eraseButton } from "./erase.js";
import { addTableButton } from "./labels.js";
import { SOURCE_MARKS, model } from "./model.js";
import { classNames, pickLabels } from "./picker.js";
import { keyed } from "./places.js";
import { view } from "./views.js";

const PAGE = 50;
const shown = { tab: "All", search: "", label: "", offset: 0 };
let knownNames = [];

export function memoryScreen() {
  const lists = { All: () => exampleList(change), Suspects: suspectList, Classes: () => classList(shown, change) };
  const area = el("div");
  const search = el("input", { type: "search", placeholder: "Words, a class or an id", "aria-label": "Search" });
  const filter = el("select", { "aria-label": "Class", onchange: () => change({ label: filter.value }) });
  const tabs = Object.keys(lists).map((tab) => el("button", { onclick: () => change({ tab, search: "" }) }, tab));
  let list;
  search.oninput = () => change({ search: search.value });

  function change(wanted) {
    Object.assign(shown, { offset: 0 }, wanted);
    if (wanted.tab) open();
    return refresh();
  }

  function open() {
    list?.stop();
    list = lists[shown.tab]();
    fill(area, list.element);
  }

  /** A filter, or a search for a class's name, follows that class when it is renamed or merged. */
  async function followClasses(names) {
    const isGone = (name) => knownNames.includes(name) && !names.includes(name);
    if (isGone(shown.label) || isGone(shown.search)) {
      const { history } = await read("history");
      for (const part of ["label", "search"])
        if (isGone(shown[part])) shown[part] = presentName(shown[part], history, names);
    }
    knownNames = names;
  }

  async function refresh(cause) {
    const names = classNames().sort((a, b) => a.localeCompare(b));
    await followClasses(names).catch(() => {});
    if (!names.includes(shown.label)) shown.label = "";
    const present = [...filter.options].slice(1).map((option) => option.value);
    if (!filter.options.length || JSON.stringify(present) !== JSON.stringify(names))
      fill(
        filter,
        el("option", { value: "" }, "All classes"),
        names.map((value) => el("option", { value }, value)),
      );
    Object.assign(filter, { value: shown.label, hidden: shown.tab !== "All" });
    Object.assign(search, { value: shown.search, hidden: shown.tab === "Suspects" });
    for (const tab of tabs) tab.ariaPressed = tab.textContent === shown.tab;
    return list.refresh(cause);
  }

  open();
  const more = el("div.actions", addTableButton("button.link"), eraseButton("button.link.danger", "Erase a text"));
  const element = el("div.stack", el("div.actions", el("div.tabs", tabs), search, filter), more, area);
  return { element, refresh, stop: () => list.stop() };
}

/** Gives what a class is called after the last edit that took its name away, or nothing if it was deleted. */
function presentName(name, history, names) {
  const takesAway = (entry) =>
    String(entry.old) === name || ("into" in entry && entry.labels.map(String).includes(name));
  const entry = history.findLast(takesAway);
  const next = String(entry?.new ?? entry?.into ?? "");
  return !entry || names.includes(next) ? next : presentName(next, history.slice(history.indexOf(entry) + 1), names);
}

function exampleList(change) {
  async function fetchExamples(signal) {
    const { search, label, offset } = shown;
    const query = new URLSearchParams({ search, offset, limit: PAGE, newest_first: true, ...(label && { label }) });
    const found = await read(`examples?${query}`, { signal });
    if (found.examples.length || !offset) return { ...found, offset };
    shown.offset = Math.max(0, offset - PAGE); // the last page has been emptied
    return fetchExamples(signal);
  }

  function draw({ examples, total, offset, seen }) {
    const isSearched = shown.search || shown.label;
    if (!total)
      return empty("No example", el("p", isSearched ? "None matches this search." : "Add some under Try or Review."));
    const turn = (name, to) =>
      fetchButton("button.quiet", name, () => change({ offset: to }), { disabled: to < 0 || to >= total });
    const range = `${number(offset + 1)}–${number(offset + examples.length)} of ${counted(total, "example")}`;
    return [
      el(
        "div.actions.apart",
        el("span.muted", range),
        el("div.actions", turn("Previous", offset - PAGE), turn("Next", offset + PAGE)),
      ),
      el(
        "ul.rows.card",
        examples.map((example) => exampleRow(example, seen)),
      ),
    ];
  }

  return view("Reading the examples…", fetchExamples, draw);
}

function suspectList() {
  let hasList = false;

  // Finding them takes a while, so the list is kept for as long as the person works through it.
  async function fetchSuspects(signal) {
    const found = await read(`suspects?quick=${hasList}`, { signal });
    hasList = true;
    return found;
  }

  function draw({ suspects, seen }) {
    if (!suspects.length)
      return empty("No suspect", el("p", "The examples speak against none of each other's labels."));
    return [
      el("p.muted", "The nearest examples speak against these labels. Many will still be right."),
      el(
        "ul.rows.card",
        suspects.map((suspect) => suspectRow(suspect, seen)),
      ),
    ];
  }

  return view("Comparing the examples…", fetchSuspects, draw);
}

function suspectRow(suspect, seen) {
  const nearest = suspect.neighbors.map((one) =>
    el("div", el("b.text", named(one.labels)), listedText(one.text, one.text_pair)),
  );
  const keep = () =>
    edit("POST", "suspects/keep", { id: suspect.id }, { seen, words: `Kept the label of ${quoted(suspect.text)}` });
  return exampleRow(suspect, seen, {
    suggestion: [el("span.muted", "Suggested:"), chips(suspect.suggested)],
    nearest: el("div.muted.small.nearest", nearest),
    more: [
      button("button.quiet", "Take suggestion", () => relabel(suspect, suspect.suggested, seen)),
      button("button.quiet", "It is right", keep),
    ],
  });
}

function exampleRow(example, seen, { suggestion, nearest, more } = {}) {
  const labels = example.labels ?? [example.label];
  const pick = () => pickLabels("The right class", (chosen) => relabel(example, chosen, seen), { current: labels });
  const words = `Removed ${quoted(example.text)}, whose text stays in the history until you erase it`;
  const remove = () => edit("DELETE", pathOf(example), undefined, { seen, words });
  const mark = SOURCE_MARKS[example.source] && el("span.chip.none", SOURCE_MARKS[example.source]);
  const about = el("div.actions.small", chips(labels), mark, suggestion, el("span.muted.text", `id ${example.id}`));
  const actions = el(
    "div.actions",
    more,
    button("button.quiet", "Relabel", pick),
    button("button.quiet.danger", "Remove", remove),
    example.text && eraseButton("button.quiet.danger", "Erase", example.text),
  );
  const row = el(
    "li.row",
    el("div", listedText(example.text, example.text_pair), about, nearest),
    !model.read_only && actions,
  );
  return keyed(example.id, example, row);
}

const pathOf = (example) => `examples/${encodeURIComponent(example.id)}`;

function relabel(example, labels, seen) {
  const body = model.multi_label ? { labels } : { label: labels[0] };
  return edit("PATCH", pathOf(example), body, {
    seen,
    words: `Relabelled ${quoted(example.text)} as ${named(labels)}`,
  });
}
