// The keyboard. A key presses the button that has its letter, or the page says at once why it did not.

import { refuse } from "./messages.js";

// A letter that follows another so soon is part of a word, which was meant for a field that is not there.
const WORD_MS = 250;
// After a letter that answers nothing, a word is likelier still.
const STRAY_MS = 500;

let wordEndsAt = 0;

function swallow(event) {
  event.preventDefault();
  event.stopPropagation();
}

/** Holding Enter or the space bar would press whatever gets the focus next. */
function isHeld(event) {
  const presses = event.key === "Enter" || (event.key === " " && event.target.closest("button"));
  return event.repeat && presses && !(event.shiftKey && event.target.closest("textarea"));
}

/** On a keyboard of another script, a key has the Latin letter of its place. */
function letterOf(event) {
  if (/^[a-z]$/i.test(event.key)) return event.key.toUpperCase();
  return /^[\p{L}\p{M}]$/u.test(event.key) ? (event.code.match(/^Key(.)$/)?.[1] ?? event.key.toUpperCase()) : null;
}

export function handleKey(event) {
  if (isHeld(event)) return swallow(event);
  const hasKeys = document.querySelector("main [aria-keyshortcuts]");
  if (!hasKeys || event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  const dialog = [...document.querySelectorAll("dialog")].at(-1);
  const isSaving = dialog?.querySelector("form[aria-busy]");
  if (!isSaving && (dialog || event.target.closest("input, textarea, select"))) return;

  const isInWord = event.timeStamp < wordEndsAt;
  const letter = letterOf(event) ?? (isInWord && event.key === "Enter" && "Enter");
  if (!letter) return;
  swallow(event);
  const target = document.querySelector(`main [aria-keyshortcuts="${CSS.escape(letter)}"]`);
  let why = target ? target.whyNot() : "only A, C, N, S and U answer here";
  if (isSaving) why = "the last change is still being saved";
  else if (target && isInWord) why = "it came right after another key, as in typing";

  // Choose opens a field, which takes the letters that follow. If it does not open, they must not answer.
  const opensField = target?.ariaHasPopup === "dialog";
  if (!why && opensField) wordEndsAt = 0;
  else wordEndsAt = Math.max(wordEndsAt, event.timeStamp + (target && !opensField ? WORD_MS : STRAY_MS));
  if (why) refuse(letter, why);
  else target.click();
}
