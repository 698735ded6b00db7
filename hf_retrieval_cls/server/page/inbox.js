// What Review and Topics show where the inbox is missing or not ready.

import { el, empty, number } from "./dom.js";

export function noInbox() {
  const command = el("code", "retrieval-cls serve MODEL --inbox FILE");
  return empty("There is no inbox", el("p", "Start the server with a file of texts to review:"), command);
}

export function stillReading(inbox, refresh) {
  const bar = el("progress", { value: inbox.encoded, max: inbox.rows || 1, "aria-label": "Texts read" });
  setTimeout(() => bar.isConnected && refresh(), 500);
  return empty(`Reading ${inbox.name}`, bar, el("p", `${number(inbox.encoded)} of ${number(inbox.rows)} texts`));
}
