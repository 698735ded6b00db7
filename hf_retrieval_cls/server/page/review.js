// Review: the inbox, the most doubtful text first.

import { api, download, explain } from "./api.js";
import { button, counted, el, empty, loader, named, number, userText } from "./dom.js";
import { evidence, markedText, proposed, verdict } from "./evidence.js";
import { noInbox, stillReading } from "./inbox.js";
import { changes, edit, model, undo } from "./model.js";
import { pickLabels } from "./picker.js";

// The rows that were skipped since the last edit. Undo takes those back first.
const skipped = [];
changes.addEventListener("edited", () => skipped.splice(0));

export function reviewScreen() {
  const element = el("div.stack");
  const refresh = loader(element, "Choosing the next text…", async () => {
    if (!model.inbox) return noInbox();
    const inbox = await api("GET", "inbox?limit=4");
    if (!inbox.next) return stillReading(inbox, refresh);
    const [item, ...later] = inbox.next;
    if (!item) return [progress(inbox, refresh), finished(inbox)];
    const found = await explain(item.text, item.text_pair);
    return [
      progress(inbox, refresh),
      current(item, found, refresh),
      evidence(found),
      later.length > 0 && upNext(later),
    ];
  });
  return { element, refresh };
}

function progress(inbox, refresh) {
  const total = inbox.rows - inbox.blank;
  const counts = [
    `${number(inbox.labelled)} of ${number(total)} labelled`,
    inbox.skipped && `${number(inbox.skipped)} skipped`,
    inbox.blank && `${number(inbox.blank)} blank`,
  ];
  const save = (suffix) => () =>
    download(`inbox/table.${suffix}`, inbox.name.replace(/(\.\w+)?$/, `-labelled.${suffix}`));
  const bringBack = () => api("DELETE", "inbox/skips").then(refresh);
  return el(
    "section.progress",
    el("p.text", el("b", inbox.name), " ", el("span.muted", counts.filter(Boolean).join(" · "))),
    el(
      "div.actions",
      inbox.skipped > 0 && !model.read_only && button("button.quiet", "Bring back skipped", bringBack),
      button("button.quiet", "Download xlsx", save("xlsx")),
      button("button.quiet", "Download CSV", save("csv")),
    ),
    el("progress", { value: inbox.labelled, max: total || 1, "aria-label": "Texts labelled" }),
  );
}

function current(item, found, refresh) {
  const label = (labels) =>
    labels && edit("POST", "inbox/labels", { rows: [item.row], labels }, `Saved as ${named(labels)}.`);
  const pick = () => pickLabels("The right label", { scores: found.scores, current: found.labels });
  const skip = () =>
    api("POST", "inbox/skips", { rows: [item.row] })
      .then(() => skipped.push(item.row))
      .then(refresh);
  const takeBack = () => (skipped.length ? api("DELETE", `inbox/skips?row=${skipped.pop()}`).then(refresh) : undo());
  const key = (kind, name, letter, work) =>
    button(kind, [name, el("kbd", { "aria-hidden": "true" }, letter)], work, { "aria-keyshortcuts": letter });
  const actions = el(
    "div.actions",
    key("button.primary", "Accept", "A", () => label(proposed(found))),
    key("button", "Change", "C", () => pick().then(label)),
    key("button", "Skip", "S", skip),
    key("button.quiet", "Undo", "U", takeBack),
  );
  return el(
    "section.card.stack",
    { "aria-label": "The text to review", "aria-live": "polite" },
    el("p.muted.small.text", item.id !== undefined && `id ${item.id} · `, item.reason),
    markedText(item.text, item.text_pair, found),
    verdict(found),
    !model.read_only && actions,
  );
}

function upNext(items) {
  const rows = items.map((item) => el("li", el("div.clamped", userText(item.text, item.text_pair))));
  return el("section.card", el("h3", "Likely next"), el("ul.rows", rows));
}

function finished(inbox) {
  const done = `The memory has ${counted(inbox.labelled, "text")} of this inbox. You can download the labelled table.`;
  return empty("Nothing is left to review", el("p", done));
}
