// An entry of the history, in words.

import { counted, named, percent } from "./dom.js";

const size = (ids) => counted(ids.length, "example");
export const idsOf = (entry) => entry.ids ?? [...(entry.added ?? []), ...(entry.relabelled ?? [])];
const WORDING = {
  add: (entry) => `Added ${size(entry.ids)}: ${named(entry.labels)}`,
  apply: (entry) => `Labelled ${counted(idsOf(entry).length, "text")}: ${named(entry.labels)}`,
  relabel: (entry) => `Relabelled ${size(entry.ids)}: ${named(entry.labels)}`,
  remove: (entry) => `Removed ${size(entry.ids)} of ${named(entry.labels)}`,
  purge: (entry) => `Erased ${size(entry.ids)} for good`,
  describe: (entry) => `Described ${named(entry.labels)}`,
  threshold: (entry) =>
    (entry.threshold ? `Set the threshold to ${percent(entry.threshold)}` : "Took the threshold away") +
    ("label" in entry ? ` for ${entry.label}` : ""),
  retrain: () => "Trained the model again",
  "rename-class": (entry) => `Renamed ${entry.old} to ${entry.new}`,
  "merge-classes": (entry) => `Merged ${named(entry.labels)} into ${entry.into}`,
  "drop-class": (entry) => `Dropped ${entry.label}`,
};

export const worded = (entry) => WORDING[entry.action]?.(entry) ?? entry.action;
