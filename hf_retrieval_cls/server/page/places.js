// Redrawing a part of the page so that the focus stays on its row, and nothing moves under the pointer.

import { el, fill } from "./dom.js";

const CONTROLS = "button, input, select, textarea, summary, a[href], [tabindex='0']";
const main = document.getElementById("screen");
// What each row was drawn from.
const sources = new WeakMap();
let pointer;

addEventListener("pointermove", (event) => (pointer = event.pointerType === "touch" ? null : [event.x, event.y]));
document.documentElement.addEventListener("pointerleave", () => (pointer = null));

/** Gives a row its identity. While its `source` stays the same, other people's edits leave its elements alone. */
export function keyed(key, source, row) {
  row.dataset.key = key;
  sources.set(row, JSON.stringify(source));
  return row;
}

const rowsIn = (scope) => new Map([...scope.querySelectorAll("[data-key]")].map((row) => [row.dataset.key, row]));
const rowOf = (element) => element?.closest("[data-key]");
const nameOf = (control) => `${control.tagName} ${control.ariaLabel ?? control.textContent}`;
const likeIn = (scope, control) => [...scope.querySelectorAll(CONTROLS)].find((one) => nameOf(one) === nameOf(control));

/** Finds the control or the row that has taken the place of one from before a redrawing. */
function successor(old, scope) {
  if (old.isConnected) return old;
  const row = rowOf(old);
  if (!row) return likeIn(scope, old);
  const twin = rowsIn(scope).get(row.dataset.key);
  return twin && (old === row ? twin : likeIn(twin, old));
}

function pointedAt() {
  const found = pointer && document.elementFromPoint(...pointer)?.closest(`${CONTROLS}, [data-key]`);
  return found && found !== main && main.contains(found) ? found : null;
}

/** Scrolls by so much, and makes room for that where the page has none. */
function scrollBy(pixels) {
  const { style } = main.firstElementChild;
  const wanted = main.scrollTop + pixels;
  if (wanted < 0) style.paddingTop = `${(parseFloat(style.paddingTop) || 0) - wanted}px`;
  else if (wanted > main.scrollHeight - main.clientHeight) style.minHeight = `${wanted + main.clientHeight}px`;
  main.scrollTop = wanted;
}

/** The focus never goes to another row's button by itself, unless the person has just taken their own row away. */
function refocus(old, scope, nextKey) {
  const rows = rowsIn(scope);
  const ownRow = rows.get(rowOf(old)?.dataset.key);
  const next = !ownRow && rows.get(nextKey);
  const target = successor(old, scope) ?? (next && likeIn(next, old));
  if (ownRow) ownRow.tabIndex = -1;
  (target && !target.disabled ? target : (ownRow ?? main)).focus({ preventScroll: true });
}

/**
 * Puts what `draw` gives into `scope`. Where that `isFollowing` someone else, it gives "held" if it must wait, since
 * the row under the pointer has gone, and "changed" if a control under the pointer has.
 */
export function redraw(scope, draw, isFollowing) {
  const focused = scope.contains(document.activeElement) && document.activeElement;
  const nextKey = !isFollowing && focused && rowOf(focused)?.nextElementSibling?.dataset.key;
  const pointed = isFollowing && pointedAt();
  const anchors = [pointed, pointed && rowOf(pointed)].filter(Boolean);
  const tops = anchors.map((anchor) => anchor.getBoundingClientRect().top);
  const oldRows = rowsIn(scope);
  const fresh = el("div", [draw()]);
  const newRows = rowsIn(fresh);

  const pointedRow = pointed && scope.contains(pointed) && rowOf(pointed);
  if (pointedRow && !newRows.has(pointedRow.dataset.key)) {
    pointedRow.classList.add("gone");
    pointedRow.title = "Someone else has changed this.";
    for (const control of pointedRow.querySelectorAll("button, input")) control.disabled = true;
    sources.delete(pointedRow);
    return "held";
  }
  for (const [key, row] of isFollowing ? newRows : [])
    if (sources.get(oldRows.get(key)) === sources.get(row)) row.replaceWith(oldRows.get(key));
  const scrolled = main.scrollTop;
  fill(scope, [...fresh.childNodes]);
  if (focused) refocus(focused, scope, nextKey);
  if (!isFollowing) return void main.firstElementChild?.removeAttribute("style");

  main.scrollTop = scrolled;
  const twins = anchors.map((anchor) => successor(anchor, scope));
  const kept = twins.findIndex(Boolean);
  if (kept >= 0) scrollBy(twins[kept].getBoundingClientRect().top - tops[kept]);
  return pointed && !twins[0] ? "changed" : undefined;
}
