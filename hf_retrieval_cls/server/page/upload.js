// The dialog that takes a table. It first shows how the server reads the file, and what is wrong with it.

import { editorHeader, editorName } from "./actions.js";
import { send } from "./api.js";
import { ask } from "./dialogs.js";
import { busy, chips, counted, el, field, fill, listedText } from "./dom.js";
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

function previewOf(found) {
  const classes = found.classes && ` in ${counted(found.classes.length, "class", "classes")}`;
  const rows = found.first.map((row) =>
    el("li", listedText(row.text, row.text_pair), found.classes && chips(row.labels)),
  );
  return [
    el("p", el("b", counted(found.rows, "row")), classes, " can be used. The first are read like this:"),
    el("ul.rows.small", rows),
    found.notes.map((note) => el("p.note.text", note)),
  ];
}

/** `fixed` has further parameters of the route. `ifTaken` gets the server's answer and the file. */
export function askForFile({ title, about, path, submit, hasLabels = false, fixed = {} }, ifTaken) {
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

  function query(more) {
    const given = inputs.filter((input) => input.value.trim()).map((input) => [input.name, input.value]);
    return new URLSearchParams({ name: chooser.files[0].name, ...Object.fromEntries(given), ...more });
  }

  async function preview() {
    const [file] = chooser.files;
    controller?.abort();
    const { signal } = (controller = new AbortController());
    previewed = null;
    if (!file) return fill(outcome);
    fill(outcome, busy(`Reading ${file.name}…`));
    try {
      if (file.size > model.most_upload_bytes)
        throw new Error(`${file.name} is over ${model.most_upload_bytes / 1e6} MB. Upload a part of its rows.`);
      const asked = query({ preview: true });
      fill(outcome, previewOf((await send("PUT", `${path}?${asked}`, file, { signal })).data));
      previewed = String(asked);
    } catch (error) {
      if (signal.aborted) return;
      fill(outcome, el("p.problem.text", error.message));
      settings.open ||= error.message.includes("under Settings");
    }
  }

  async function take() {
    // Only a file that the person has seen as it will be read is taken.
    if (previewed !== String(query({ preview: true }))) return preview().then(() => false);
    const [file] = chooser.files;
    const { data } = await send("PUT", `${path}?${query(fixed)}`, file, {
      headers: hasLabels || editorName() ? await editorHeader() : {},
    });
    await ifTaken(data, file);
  }

  for (const input of [chooser, ...inputs]) input.onchange = preview;
  const limits = `Excel, CSV or JSON, of up to ${model.most_upload_bytes / 1e6} MB and 50,000 rows`;
  return ask(title, [el("p", about), field(limits, chooser), outcome, settings], submit, take);
}
