// Memory: the examples, the suspects among them, and the classes.

import { api } from "./api.js";
import { askText, button, chips, counted, el, empty, fill, loader, named, number, userText } from "./dom.js";
import { SOURCE_MARKS, edit, model } from "./model.js";
import { pickLabels } from "./picker.js";

const PAGE = 50;
const VIEWS = { Examples: examples, Suspects: suspects, Classes: classes };
const shown = { view: "Examples", search: "", label: "", offset: 0 };

export function memoryScreen() {
  const list = el("div.stack");
  const load = loader(list, "Reading the memory…", () => VIEWS[shown.view](change));
  const search = el("input", { type: "search", value: shown.search, placeholder: "Search", "aria-label": "Search" });
  const filter = el("select", { "aria-label": "Class", onchange: () => change({ label: filter.value }) });
  const tabs = Object.keys(VIEWS).map((view) => el("button", { onclick: () => change({ view, search: "" }) }, view));
  search.oninput = () => change({ search: search.value });

  function change(wanted) {
    if (wanted.view) fill(list);
    Object.assign(shown, { offset: 0 }, wanted);
    return refresh();
  }

  function refresh() {
    const names = model.classes.map((one) => String(one.label)).sort((a, b) => a.localeCompare(b));
    if (!names.includes(shown.label)) shown.label = "";
    fill(
      filter,
      el("option", { value: "" }, "All classes"),
      names.map((value) => el("option", { value }, value)),
    );
    Object.assign(filter, { value: shown.label, hidden: shown.view !== "Examples" });
    Object.assign(search, { value: shown.search, hidden: shown.view === "Suspects" });
    for (const tab of tabs) tab.ariaPressed = tab.textContent === shown.view;
    return load();
  }

  return { element: el("div.stack", el("div.actions", el("div.tabs", tabs), search, filter), list), refresh };
}

async function examples(change) {
  const { search, label, offset } = shown;
  const query = new URLSearchParams({ search, offset, limit: PAGE, newest_first: true, ...(label && { label }) });
  const found = await api("GET", `examples?${query}`);
  if (!found.total)
    return empty(
      "No example",
      el("p", search || label ? "None matches this search." : "Add some under Try or Review."),
    );
  if (!found.examples.length) return change({ offset: offset - PAGE });
  const turn = (name, to) =>
    button("button.quiet", name, () => change({ offset: to }), { disabled: to < 0 || to >= found.total });
  const range = `${number(offset + 1)}–${number(offset + found.examples.length)} of ${counted(found.total, "example")}, newest first`;
  return [
    el(
      "div.actions.apart",
      el("span.muted", range),
      el("div.actions", turn("Previous", offset - PAGE), turn("Next", offset + PAGE)),
    ),
    el(
      "ul.rows.card",
      found.examples.map((example) => exampleRow(example)),
    ),
  ];
}

async function suspects() {
  const found = (await api("GET", "suspects")).suspects;
  if (!found.length) return empty("No suspect", el("p", "The examples speak against none of each other's labels."));
  const rows = found.map((suspect) => {
    const nearest = suspect.neighbors.map((one) =>
      el("div.clamped", `${named(one.labels)}: `, userText(one.text, one.text_pair)),
    );
    const take = button("button.quiet", "Take suggestion", () => relabel(suspect, suspect.suggested));
    return exampleRow(
      suspect,
      [el("span.muted", "Suggested:"), chips(suspect.suggested)],
      el("div.muted.small.nearest", nearest),
      take,
    );
  });
  return [
    el("p.muted", "The nearest examples speak against these labels. Many will still be right."),
    el("ul.rows.card", rows),
  ];
}

function exampleRow(example, suggestion, nearest, take) {
  const labels = example.labels ?? [example.label];
  const pick = () =>
    pickLabels("The right label", { current: labels }).then((chosen) => chosen && relabel(example, chosen));
  const remove = () => edit("DELETE", pathOf(example), undefined, "The example was removed.");
  const mark = SOURCE_MARKS[example.source] && el("span.chip.none", SOURCE_MARKS[example.source]);
  const about = el("div.actions.small", chips(labels), mark, suggestion, el("span.muted.text", `id ${example.id}`));
  const actions = el(
    "div.actions",
    take,
    button("button.quiet", "Relabel", pick),
    button("button.quiet.danger", "Remove", remove),
  );
  return el(
    "li.row",
    el("div", el("div.clamped", userText(example.text, example.text_pair)), about, nearest),
    !model.read_only && actions,
  );
}

const pathOf = (example) => `examples/${encodeURIComponent(example.id)}`;

function relabel(example, labels) {
  const body = model.multi_label ? { labels } : { label: labels[0] };
  return edit("PATCH", pathOf(example), body, `Relabelled as ${named(labels)}.`);
}

async function classes(change) {
  const all = model.classes.map((one) => ({ name: String(one.label), size: one.examples }));
  const found = all.filter(({ name }) => name.toLowerCase().includes(shown.search.trim().toLowerCase()));
  if (!found.length) return empty("No class", el("p", "None matches this search."));
  const rows = found
    .sort((a, b) => a.name.localeCompare(b.name))
    .map(({ name, size }) => {
      const open = button("button.quiet", counted(size, "example"), () =>
        change({ view: "Examples", label: name, search: "" }),
      );
      const edits = [
        button("button.quiet", "Rename", () => rename(name)),
        button("button.quiet", "Merge", () => merge(name)),
      ];
      return el("li.row", el("b.text", name), el("div.actions", open, !model.read_only && edits));
    });
  return [el("p.muted", counted(found.length, "class", "classes")), el("ul.rows.card", rows)];
}

async function rename(old) {
  const name = await askText("Rename the class", "Its new name", "Rename", { value: old });
  if (name && name !== old) await edit("POST", "classes/rename", { old, new: name }, `Renamed to ${name}.`);
}

async function merge(name) {
  const [into] = (await pickLabels(`Merge ${name} into`, { several: false, without: name })) ?? [];
  if (into) await edit("POST", "classes/merge", { labels: [name], into }, `Merged into ${into}.`);
}
