// The inbox's own controls, which several screens show: uploading one, its progress and its download.

import { button, fetchButton } from "./actions.js";
import { download, send } from "./api.js";
import { ask } from "./dialogs.js";
import { counted, el, empty, named, number } from "./dom.js";
import { editorHeader, editorName } from "./edits.js";
import { describeLabels, hasNews, saveLabels } from "./labels.js";
import { showMessage } from "./messages.js";
import { afterAction, model, readStatus } from "./model.js";
import { askForFile } from "./upload.js";

const FORMATS = { xlsx: "Download for Excel", csv: "Download CSV" };

export function uploadButton(kind = "button") {
  return !model.read_only && button(kind, model.inbox ? "Upload a new inbox" : "Upload an inbox", uploadInbox);
}

export function uploadInbox() {
  const about = model.inbox
    ? "It takes the place of the present inbox, for everyone. All labels given so far stay in the model."
    : "A table with one ticket in each row. It needs no labels.";
  const fixed = { replaces: model.inbox_stamp ?? "" };
  const savesToo = el("input", { type: "checkbox", checked: true });
  const offer = ({ corrections }) =>
    hasNews(corrections) && [
      el("label.ticked", savesToo, el("span", `Also save its corrections: ${describeLabels(corrections)}.`)),
      corrections.new_classes.length > 0 && el("p.note.text", `New to the model: ${named(corrections.new_classes)}.`),
    ];

  async function take(upload) {
    await send("PUT", upload.path, upload.content, { headers: editorName() ? await editorHeader() : {} });
    await readStatus().catch(() => {});
    showMessage(`${upload.name} is now the inbox, with ${counted(upload.found.rows, "ticket")}.`);
    afterAction();
    if (hasNews(upload.found.corrections) && savesToo.checked) await saveLabels(upload);
  }

  const order = { title: "Upload an inbox", about, path: "uploads/inbox", submit: "Use this inbox", fixed };
  return askForFile({ ...order, more: offer }, take);
}

export function deleteButton() {
  const replaces = new URLSearchParams({ replaces: model.inbox_stamp });
  const about = el(
    "p",
    "The file is deleted from the server, for everyone. All labels given so far stay in the model.",
  );
  async function remove() {
    await send("DELETE", `uploads/inbox?${replaces}`);
    await readStatus().catch(() => {});
    showMessage("The uploaded inbox was deleted.");
    afterAction();
  }
  const confirm = () => ask("Delete the uploaded inbox?", about, "Delete", remove);
  return model.inbox_is_uploaded && !model.read_only && button("button.quiet.danger", "Delete the file", confirm);
}

export function downloadButtons(inbox, kind = "button.quiet") {
  function downloadButton(suffix, other, style) {
    async function save() {
      const notes = await download(`inbox/table.${suffix}`, inbox.name.replace(/(\.\w+)?$/, `-labelled.${suffix}`));
      if (notes) showMessage(notes, downloadButton(other, suffix, "button.quiet"));
    }
    return fetchButton(style, FORMATS[suffix], save, { disabled: !inbox.is_ready });
  }
  return [downloadButton("xlsx", "csv", kind), downloadButton("csv", "xlsx", kind)];
}

export function progressLine(inbox) {
  const total = inbox.rows - inbox.blank;
  const counts = [
    `${number(inbox.labelled)} of ${number(total)} labelled`,
    inbox.inherited && `${number(inbox.inherited)} of those only through another ticket with the same text`,
    inbox.skipped && `${number(inbox.skipped)} skipped`,
    inbox.blank && `${number(inbox.blank)} blank`,
  ];
  return [
    el("p.text", el("b", inbox.name), " ", el("span.muted", counts.filter(Boolean).join(" · "))),
    el("progress", { value: inbox.labelled, max: total || 1, "aria-label": "Tickets labelled" }),
  ];
}

export function noInbox() {
  const about = model.read_only ? "This server was started without one." : "Upload a table of tickets to review them.";
  return empty("There is no inbox", el("p", about), uploadButton("button.primary"));
}

export function stillReading(inbox, ...more) {
  const bar = el("progress", { value: inbox.encoded, max: inbox.rows || 1, "aria-label": "Tickets read" });
  return empty(
    `Reading ${inbox.name}`,
    bar,
    el("p", `${number(inbox.encoded)} of ${counted(inbox.rows, "ticket")}`),
    more,
  );
}
