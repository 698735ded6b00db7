// The dialog that takes a table. It first shows how the server reads the file, and what is wrong with it.

import { send } from "./api.js";
import { ask } from "./dialogs.js";
import { busy, chips, counted, el, field, fill, listedText, number, quoted } from "./dom.js";
import { model } from "./model.js";

// By reading option: a hint. Each one's title is its name in words, as the server's messages call it.
const SETTINGS = {
  text_column: "Several, with commas between, are joined",
  label_column: "The column of the classes",
  id_column: "Your own ticket numbers",
  pair_column: "A second text, for pairs",
  sheet: "Of a workbook",
  header_row: "The line of the column names; 0 for none",
  separator: "Such as ; or tab",
  encoding: "Such as cp1250",
};
const SWITCHES = ["multi_label", "quoting"];
const OF_LABELS = ["label_column", "multi_label"];

const MOST_CLASSES_SHOWN = 30;

const titleOf = (name) => name[0].toUpperCase() + name.slice(1).replace("_", " ");

function settingInputs(hasLabels) {
  const answers = () =>
    [
      ["", "Find out"],
      ["true", "Yes"],
      ["false", "No"],
    ].map(([value, words]) => el("option", { value }, words));
  const texts = Object.entries(SETTINGS).map(([name, placeholder]) =>
    el("input", { name, placeholder, autocomplete: "off" }),
  );
  const inputs = [...texts, ...SWITCHES.map((name) => el("select", { name }, answers()))];
  return inputs.filter((input) => hasLabels || !OF_LABELS.includes(input.name));
}

/** Names the column that the classes are from, so that a wrong one shows before it is too late. */
function classesOf({ label_columns: columns, classes, class_sizes: sizes, new_classes: added = [] }) {
  const from = columns.length ? `, from the column ${columns.map((name) => quoted(name)).join(" and ")}` : "";
  const shown = classes.slice(0, MOST_CLASSES_SHOWN).map((label, index) => `${label} (${number(sizes[index])})`);
  const more = classes.length - shown.length;
  const quotedNames = added.slice(0, MOST_CLASSES_SHOWN).map((label) => quoted(String(label)));
  const newOnes = `${quotedNames.join(", ")}${added.length > quotedNames.length ? " and more" : ""}`;
  return [
    el("p.text", `The classes${from}:`),
    el("div.actions", chips(shown), more > 0 && el("span.muted.small", `and ${number(more)} more`)),
    added.length > 0 && el("p.note.text", `New to the model: ${newOnes}.`),
  ];
}

function previewOf(found) {
  const classes = found.classes && ` in ${counted(found.classes.length, "class", "classes")}`;
  const rows = found.first.map((row) =>
    el("li", listedText(row.text, row.text_pair), found.classes && chips(row.labels)),
  );
  return [
    el("p", el("b", counted(found.rows, "row")), classes, " can be used. The first are read like this:"),
    el("ul.rows.small", rows),
    found.classes && classesOf(found),
    found.notes.map((note) => el("p.note.text", note)),
  ];
}

/** A browser cannot read a file that has changed since it was chosen, and would only fail to send it. */
async function contentOf(chooser) {
  const [file] = chooser.files;
  if (file.size > model.most_upload_bytes)
    throw new Error(`${file.name} is over ${model.most_upload_bytes / 1e6} MB. Upload a part of its rows.`);
  try {
    return new Blob([await file.arrayBuffer()]);
  } catch {
    chooser.value = "";
    throw new Error(`${file.name} has been changed or moved since you chose it. Choose it again.`);
  }
}

/**
 * `fixed` has further parameters of the route, and `more(found)` adds to the preview. `take` sends the file. It gets
 * its `name` and `content`, the `path` with the `query` in it, what the preview `found`, and its version as `seen`.
 */
export function askForFile({ title, about, path, submit, hasLabels = false, fixed = {}, more = () => null }, take) {
  const chooser = el("input", { type: "file", required: true });
  const inputs = settingInputs(hasLabels);
  const settings = el(
    "details",
    el("summary", "Settings"),
    el(
      "div.settings",
      inputs.map((input) => field(titleOf(input.name), input)),
    ),
  );
  const outcome = el("div.stack", { "aria-live": "polite" });
  let previewed;
  let controller;

  function query() {
    const given = inputs.filter((input) => input.value.trim()).map((input) => [input.name, input.value]);
    return String(new URLSearchParams({ name: chooser.files[0].name, ...Object.fromEntries(given), ...fixed }));
  }

  async function preview() {
    const [file] = chooser.files;
    controller?.abort();
    const { signal } = (controller = new AbortController());
    previewed = null;
    if (!file) return fill(outcome);
    fill(outcome, busy(`Reading ${file.name}…`));
    try {
      const asked = query();
      const { data, version } = await send("PUT", `${path}?${asked}&preview=true`, await contentOf(chooser), {
        signal,
      });
      fill(outcome, previewOf(data), more(data));
      previewed = { query: asked, found: data, seen: version, name: file.name };
    } catch (error) {
      if (signal.aborted) return;
      fill(outcome, el("p.problem.text", error.message));
      settings.open ||= error.message.includes("under Settings");
    }
  }

  async function takePreviewed() {
    // Only a file that the person has seen as it will be read is taken.
    if (previewed?.query !== query()) return preview().then(() => false);
    await take({ ...previewed, path: `${path}?${previewed.query}`, content: await contentOf(chooser) });
  }

  for (const input of [chooser, ...inputs]) input.onchange = preview;
  const limits = `Excel, CSV or JSON, of up to ${model.most_upload_bytes / 1e6} MB and 50,000 rows`;
  return ask(title, [el("p", about), field(limits, chooser), outcome, settings], submit, takePreviewed);
}
