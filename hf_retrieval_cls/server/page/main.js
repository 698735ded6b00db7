// Shows the screen that the address names, and keeps it up to date.

import { busy, failed, fill } from "./dom.js";
import { askForName, editorName, forgetErased, resumeEdits, waitingEdits } from "./edits.js";
import { summary } from "./figures.js";
import { historyScreen } from "./history.js";
import { handleKey } from "./keys.js";
import { memoryScreen } from "./memory.js";
import { clearProblems } from "./messages.js";
import { changes, follow, model, readStatus } from "./model.js";
import { overviewScreen } from "./overview.js";
import { reviewScreen } from "./review.js";
import { startScreen } from "./start.js";
import { topicsScreen } from "./topics.js";
import { tryScreen } from "./try.js";

const SCREENS = new Map([
  ["#overview", overviewScreen],
  ["#review", reviewScreen],
  ["#checks", () => reviewScreen({ onlyChecks: true })],
  ["#try", tryScreen],
  ["#topics", topicsScreen],
  ["#memory", memoryScreen],
  ["#history", historyScreen],
  ["#start", startScreen],
]);
const main = document.getElementById("screen");
const who = document.getElementById("who");
let screen;
let shownName;

/** Opens the screen that is wanted, unless it is open. It waits for the first status. */
function show() {
  if (!model.name) return;
  const address = SCREENS.has(location.hash) ? location.hash : "#overview";
  const name = model.is_empty ? "#start" : address;
  if (name === shownName) return;
  shownName = name;
  const tab = name === "#checks" ? "#review" : name;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === tab ? "page" : null;
  clearProblems();
  screen?.stop();
  screen = SCREENS.get(name)();
  fill(main, screen.element).scrollTo(0, 0);
  (screen.focus ?? main).focus({ preventScroll: true });
  screen.refresh();
}

function drawHeader() {
  document.getElementById("name").textContent = document.title = model.name;
  document.getElementById("figures").textContent = model.is_empty ? "" : summary();
  document.querySelector("nav").hidden = model.is_empty;
  who.textContent = model.read_only ? "Read-only" : (editorName() ?? "Your name");
  Object.assign(who, {
    hidden: false,
    disabled: Boolean(model.read_only),
    title: model.read_only ?? "Change your name",
  });
}

async function start() {
  fill(main, busy("Loading…"));
  try {
    await readStatus();
  } catch (error) {
    if (!screen) fill(main, failed(error, start));
  }
}

who.onclick = askForName;
addEventListener("hashchange", show);
addEventListener("keydown", handleKey, { capture: true });
// The first of them is on its way. The others would be lost with the tab.
addEventListener("beforeunload", (event) => waitingEdits().length > 1 && event.preventDefault());
changes.addEventListener("status", resumeEdits, { once: true });
changes.addEventListener("status", forgetErased);
changes.addEventListener("status", drawHeader);
changes.addEventListener("status", show);
for (const cause of ["own", "others"]) changes.addEventListener(cause, () => screen?.refresh(cause));
start().then(follow);
