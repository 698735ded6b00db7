// The buttons that do something. Each press is taken once, or the page says at once why not.

import { el } from "./dom.js";
import { clearProblems, refuse, showProblem } from "./messages.js";
import { afterAction } from "./model.js";

let isActing = false;

/** Why a press of this button cannot be taken just now, if so. */
export const hindrance = (element) => element.closest("div[aria-busy=true]") && "the page was just changing";

/** A button that changes something. Only one such works at a time, and a double click counts once. */
export function button(kind, label, work, properties = {}) {
  const element = el(kind, { type: "button", ...properties }, label);
  element.onclick = async (event) => {
    if (event.detail > 1) return;
    const why = isActing ? "the last change is still being saved" : hindrance(element);
    if (why) return refuse(`“${element.textContent}”`, why);
    isActing = true;
    await attempt(work, element);
    isActing = false;
  };
  return element;
}

/** A button that only fetches something, and holds up nothing else. */
export function fetchButton(kind, label, work, properties = {}) {
  const element = el(kind, { type: "button", ...properties }, label);
  element.onclick = (event) => element.ariaBusy || event.detail > 1 || attempt(work, element);
  return element;
}

/** Does some work, and says so if it fails. An error may have a `retry` that repeats less than the whole work. */
export async function attempt(work, pressed) {
  clearProblems({ onlyRead: true });
  if (pressed) pressed.ariaBusy = "true";
  try {
    await work();
  } catch (error) {
    const retry = () => (again.closest(".message").remove(), (error.retry ?? work)());
    const again = error.kind === "unanswered" && button("button.quiet", "Try again", retry);
    showProblem(error.message, again);
    if (error.kind === "conflict") afterAction();
  } finally {
    if (pressed) pressed.ariaBusy = null;
  }
}
