// History: the edits, newest first, with undo.

import { api } from "./api.js";
import { button, counted, el, empty, loader, userText } from "./dom.js";
import { idsOf, worded } from "./entries.js";
import { model, undo } from "./model.js";

const MOST_SHOWN = 100;

export function historyScreen() {
  const element = el("div.stack");
  const refresh = loader(element, "Reading the history…", async () => {
    const { history } = await api("GET", "history");
    if (!history.length) return empty("No edit yet", el("p", "Each edit is listed here, and can be taken back."));
    const latest = history.slice(-MOST_SHOWN).reverse();
    const ids = latest.flatMap((entry) => idsOf(entry).slice(0, 1)).map((id) => ["id", id]);
    const found = ids.length ? (await api("GET", `examples?${new URLSearchParams(ids)}`)).examples : [];
    const examples = new Map(found.map((example) => [String(example.id), example]));
    const count =
      counted(history.length, "edit") + (history.length > MOST_SHOWN ? `; these are the last ${MOST_SHOWN}` : "");
    return [
      el(
        "div.actions.apart",
        el("span.muted", count),
        !model.read_only && button("button", "Undo the last edit", undo),
      ),
      el(
        "ol.rows.card",
        latest.map((entry) => row(entry, examples.get(String(idsOf(entry)[0])))),
      ),
    ];
  });
  return { element, refresh };
}

function row(entry, example) {
  const when = new Date(entry.time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const what = el("div.clamped.text", worded(entry));
  const text = example && el("div.muted.small.clamped", userText(example.text, example.text_pair));
  return el("li.row", el("div", what, text), el("time.muted.small", { dateTime: entry.time }, when));
}
