// The list of classes, with renaming, merging and deleting.

import { button, fetchButton } from "./actions.js";
import { read } from "./api.js";
import { ask, askText } from "./dialogs.js";
import { counted, el, empty } from "./dom.js";
import { edit } from "./edits.js";
import { model } from "./model.js";
import { pickLabels } from "./picker.js";
import { keyed } from "./places.js";
import { view } from "./views.js";

/** `shown.search` narrows the list, and `change` opens the examples of a class. */
export function classList(shown, change) {
  async function fetchClasses(signal) {
    const { classes, seen } = await read("status", { signal });
    const wanted = shown.search.trim().toLowerCase();
    return { classes: classes.filter((one) => String(one.label).toLowerCase().includes(wanted)), seen };
  }

  function draw({ classes, seen }) {
    if (!classes.length) return empty("No class", el("p", "None matches this search."));
    const sorted = classes.toSorted((a, b) => String(a.label).localeCompare(String(b.label)));
    return [
      el("p.muted", counted(classes.length, "class", "classes")),
      el(
        "ul.rows.card",
        sorted.map((one) => keyed(one.label, one, row(one, seen))),
      ),
    ];
  }

  function row({ label, examples, none_of_these: isNone }, seen) {
    const name = String(label);
    const open = () => change({ tab: "All", label: name, search: "" });
    const edits = [
      button("button.quiet", "Rename", () => rename(name, seen)),
      button("button.quiet", "Merge", () => merge(name, seen)),
      button("button.quiet.danger", "Delete", () => drop(name, examples, seen)),
    ];
    return el(
      "li.row",
      el("div", el("b.text", name), isNone && [" ", el("span.chip.none", "never routed")]),
      el("div.actions", fetchButton("button.quiet", counted(examples, "example"), open), !model.read_only && edits),
    );
  }

  return view("Reading the classes…", fetchClasses, draw);
}

function rename(old, seen) {
  const save = (name) =>
    name === old || edit("POST", "classes/rename", { old, new: name }, { seen, words: `Renamed ${old} to ${name}` });
  return askText("Rename the class", "Its new name", "Rename", save, { value: old });
}

function merge(name, seen) {
  const save = ([into]) =>
    edit("POST", "classes/merge", { labels: [name], into }, { seen, words: `Merged ${name} into ${into}` });
  return pickLabels(`Merge ${name} into`, save, { several: false, without: name });
}

function drop(name, examples, seen) {
  const effect = model.multi_label ? "will lose this tag" : "will be removed with it";
  const about = el("p", `Its ${counted(examples, "example")} ${effect}. You can undo that.`);
  const save = () => edit("POST", "classes/drop", { label: name }, { seen, words: `Deleted the class ${name}` });
  return ask(`Delete the class ${name}?`, about, "Delete", save);
}
