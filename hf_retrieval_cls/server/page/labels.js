// Adding a labelled table to a model, or the corrections that were typed into a download.

import { button } from "./actions.js";
import { counted, el, number } from "./dom.js";
import { edit } from "./edits.js";
import { model } from "./model.js";
import { askForFile } from "./upload.js";

export const hasNews = (counts) => Boolean(counts?.added || counts?.relabelled);

export function describeLabels({ added, relabelled, unchanged }) {
  const parts = [
    counted(added, "new example"),
    relabelled > 0 && `${number(relabelled)} with another class than now`,
    unchanged > 0 && `${number(unchanged)} that change nothing`,
  ];
  return parts.filter(Boolean).join(", ");
}

export function saveLabels({ name, query, content, seen }) {
  const report = (counts) => `Saved ${counted(counts.added + counts.relabelled, "label")} from ${name}`;
  return edit("PUT", `uploads/labels?${query}`, content, { seen, report });
}

export function addTableButton(kind) {
  const order = {
    title: "Add a labelled table",
    about: "Its rows join the examples, as one change that you can undo. Of a download, only the corrections do.",
    path: "uploads/labels",
    submit: "Add these",
    hasLabels: true,
    more: (found) => el("p", el("b", "This gives "), `${describeLabels(found)}.`),
  };
  return !model.read_only && button(kind, order.title, () => askForFile(order, saveLabels));
}
