// The keyboard. A key presses the button that has its letter, but only where the person can have meant that.

import { isBusy } from "./actions.js";
import { showMessage } from "./messages.js";

// Once a key has been passed over, the next ones are the rest of a word, until there is such a pause.
const PAUSE_MS = 800;

let pause;
let hasMissedAnswer = false;

function swallow(event) {
  event.preventDefault();
  event.stopPropagation();
}

function passOver(event, isAnswer) {
  swallow(event);
  hasMissedAnswer ||= isAnswer;
  clearTimeout(pause);
  pause = setTimeout(() => {
    if (hasMissedAnswer) showMessage("Some keys came too early, and did nothing. Answer again.", { isError: true });
    pause = undefined;
    hasMissedAnswer = false;
  }, PAUSE_MS);
}

/** Holding Enter or the space bar would press whatever gets the focus next. */
function isHeld(event) {
  const presses = event.key === "Enter" || (event.key === " " && event.target.closest("button"));
  return event.repeat && presses && !(event.shiftKey && event.target.closest("textarea"));
}

export function handleKey(event) {
  if (isHeld(event)) return swallow(event);
  const isLetter = /^\p{L}$/u.test(event.key);
  if (event.ctrlKey || event.metaKey || event.altKey || !(isLetter || event.key === "Enter")) return;
  const target = document.querySelector(`main [aria-keyshortcuts="${CSS.escape(event.key.toUpperCase())}"]`);
  const dialog = [...document.querySelectorAll("dialog")].at(-1);
  if (dialog?.querySelector("form[aria-busy]")) return passOver(event, Boolean(target));
  if (dialog || event.target.closest("input, textarea, select") || event.repeat) return;
  const isStray = isLetter && !target && document.querySelector("main [aria-keyshortcuts]");
  if (pause || isStray || (target && isBusy(target))) return passOver(event, Boolean(target));
  if (!target) return;
  event.preventDefault();
  if (target.disabled && target.title) showMessage(target.title);
  target.click();
}
