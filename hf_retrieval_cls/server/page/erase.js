// Erasing a customer's text for good. The person first sees what would go, and what that cannot reach.

import { button } from "./actions.js";
import { send } from "./api.js";
import { ask, askText } from "./dialogs.js";
import { counted, el, listedText, number } from "./dom.js";
import { edit } from "./edits.js";
import { model } from "./model.js";

const PLACES = {
  memory: "the examples",
  history: "the history",
  inbox: "the inbox",
  collected: "the collected traffic",
};

const byPlace = (erased) =>
  Object.entries(erased)
    .map(([place, count]) => `${number(count)} in ${PLACES[place] ?? place}`)
    .join(", ");

/** With a `text`, the dialog starts from that. */
export function eraseButton(kind, label, text) {
  return !model.read_only && button(kind, label, () => askForPhrase(text));
}

function askForPhrase(text) {
  const about = "Every text that contains these words is erased. You see them first.";
  return askText("Erase a text", about, "Find", confirmErasing, { value: (text ?? "").replace(/\s+/g, " ") });
}

async function confirmErasing(text) {
  const { erased, texts, first, notes } = (await send("POST", "erasures/preview", { text })).data;
  if (!texts) throw new Error("No text contains that, as far as the server can search.");
  const rows = first.map((found) => el("li", listedText(found.text, found.text_pair)));
  const content = [
    el("p", `Found: ${byPlace(erased)}. Erasing cannot be undone, and these texts are kept out from then on.`),
    el("ul.rows.scrolling.small", { tabIndex: 0, "aria-label": `The first ${first.length}` }, rows),
    el(
      "details",
      { open: true },
      el("summary", "What erasing cannot reach"),
      notes.map((note) => el("p.small.text", note)),
    ),
  ];

  async function erase() {
    const report = (answer) => `Erased for good: ${byPlace(answer.erased) || "nothing more"}`;
    await edit("POST", "erasures", { text }, { report, isFinal: true });
    for (const name of ["Text", "Second text"]) sessionStorage.removeItem(name); // what was typed under Try
  }

  return ask(`Erase ${counted(texts, "text")} for good?`, content, "Erase", erase);
}
