// Shows the screen that the address names, and passes keys on to its buttons.

import { busy, failed, fill } from "./dom.js";
import { historyScreen } from "./history.js";
import { memoryScreen } from "./memory.js";
import { changes, model, readStatus } from "./model.js";
import { reviewScreen } from "./review.js";
import { topicsScreen } from "./topics.js";
import { tryScreen } from "./try.js";

const SCREENS = new Map([
  ["#try", tryScreen],
  ["#review", reviewScreen],
  ["#topics", topicsScreen],
  ["#memory", memoryScreen],
  ["#history", historyScreen],
]);
const STATUS_EVERY_MS = 15_000;
const main = document.getElementById("screen");
let screen;

async function show() {
  screen = null;
  fill(main, busy("Loading…"));
  try {
    await readStatus();
  } catch (error) {
    return fill(main, failed(error, show));
  }
  const name = SCREENS.has(location.hash) ? location.hash : model.inbox ? "#review" : "#try";
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === name ? "page" : null;
  screen = SCREENS.get(name)();
  fill(main, screen.element);
  (screen.focus ?? main).focus({ preventScroll: true });
  screen.refresh();
}

// The pressed button is replaced with the rest, so the keyboard goes on from the one that takes its place.
async function refreshInPlace() {
  const buttons = () => [...main.querySelectorAll("button")];
  const place = buttons().indexOf(document.activeElement);
  await screen?.refresh();
  if (document.activeElement === document.body) (buttons()[place] ?? main).focus({ preventScroll: true });
}

function pressShortcut(event) {
  const isTyping = event.target.closest("input, textarea, select") || document.querySelector("dialog");
  const isWaiting = main.querySelector("[aria-busy=true]");
  if (isTyping || isWaiting || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const target = main.querySelector(`[aria-keyshortcuts="${CSS.escape(event.key.toUpperCase())}"]`);
  if (!target) return;
  event.preventDefault();
  target.click();
}

addEventListener("hashchange", show);
addEventListener("keydown", pressShortcut);
changes.addEventListener("edited", refreshInPlace);
// Others may edit too. A failure here shows with the next thing that the user does.
setInterval(() => {
  const isInUse = document.querySelector("dialog, #figures :focus");
  if (screen && !document.hidden && !isInUse) readStatus().catch(() => {});
}, STATUS_EVERY_MS);
show();
