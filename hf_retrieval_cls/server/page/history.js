// History: who did what to which texts, newest first. Any one action can be taken back.

import { button, fetchButton } from "./actions.js";
import { read } from "./api.js";
import { ask } from "./dialogs.js";
import { chips, counted, dateAndTime, el, empty, fill, listedText, number } from "./dom.js";
import { editorName, revert } from "./edits.js";
import { model } from "./model.js";
import { keyed } from "./places.js";
import { screenOf, view } from "./views.js";

const PAGE = 30;
const MORE_TEXTS = 100;

export function historyScreen() {
  let offset = 0;

  function turn(name, to, total) {
    async function go() {
      offset = to;
      await actions.refresh();
    }
    return fetchButton("button.quiet", name, go, { disabled: to < 0 || to >= total });
  }

  function draw({ actions: found, total }) {
    if (!total) return empty("No edit yet", el("p", "Each edit is listed here, and can be taken back."));
    const range = `${number(offset + 1)}–${number(offset + found.length)} of ${counted(total, "action")}, newest first`;
    const pages = el("div.actions", turn("Newer", offset - PAGE, total), turn("Older", offset + PAGE, total));
    return [
      el("div.actions.apart", el("span.muted", range), pages),
      el(
        "ol.rows.card",
        found.map((action) => keyed(action.id, action, row(action))),
      ),
    ];
  }

  const actions = view(
    "Reading the history…",
    (signal) => read(`actions?offset=${offset}&limit=${PAGE}`, { signal }),
    draw,
  );
  return screenOf(actions.element, [actions]);
}

function row(action) {
  const name = typeof action.id === "number" && `Edit ${action.id} · `;
  const about = el(
    "div.muted.small.text",
    name,
    action.by ?? "A program",
    " · ",
    el("time", { dateTime: action.time }, dateAndTime(action.time)),
  );
  return el(
    "li.row",
    el("div", el("b.text", action.words), about, changeList(action)),
    el("div.actions", takingBack(action)),
  );
}

function takingBack(action) {
  if (action.kind === "purge") return el("span.chip.none", "cannot be undone");
  if (action.taken_back_by) return el("span.chip.none", "taken back");
  return !model.read_only && button("button.quiet", "Undo", () => confirmedRevert(action));
}

function confirmedRevert(action) {
  if (action.by && action.by === editorName()) return revert(action);
  const about = el("p.text", `${action.words}. That was done by ${action.by ?? "a program"}, and not by you.`);
  return ask("Take back someone else's change?", about, "Take it back", () => revert(action));
}

/** The first texts of an action, and a button for more. */
function changeList(action) {
  const area = el("div.nearest.small");

  async function showMore(count) {
    const { actions } = await read(`actions?${new URLSearchParams({ id: action.id, texts: count })}`);
    if (actions.length) show(actions[0].changes);
  }

  function show(changes) {
    const left = typeof action.id === "number" ? action.size - changes.length : 0;
    const more =
      left > 0 && fetchButton("button.link", `${number(left)} more`, () => showMore(changes.length + MORE_TEXTS));
    fill(area, changes.map(changeRow), more && el("div", more));
  }

  show(action.changes);
  return action.changes.length > 0 && area;
}

function changeRow({ text, text_pair: pair, before, after }) {
  const side = (labels, missing) => (labels ? chips(labels) : el("span.muted", missing));
  const labels = before !== undefined && el("div.actions", side(before, "no label"), "→", side(after, "removed"));
  return el("div", listedText(text, pair), labels);
}
