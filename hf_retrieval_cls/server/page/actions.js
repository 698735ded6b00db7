// What a person does. Every screen's buttons and edits go through here, so each happens once, to what was seen.

import { send } from "./api.js";
import { askText } from "./dialogs.js";
import { el, randomName } from "./dom.js";
import { clearError, showMessage } from "./messages.js";
import { afterAction, changes, model, origin } from "./model.js";

const RETRY_DELAYS_MS = [400, 1200];
const PATIENCE_SECONDS = 30;
const MOST_REMEMBERED = 50;

// By request, the key of each edit that got no answer. Sending it again under that key cannot make it twice.
const unanswered = new Map();
let isActing = false;

/** Whether a press of this button would come too early: during an action, or while its part is being redrawn. */
export const isBusy = (element) => isActing || Boolean(element.closest("[aria-busy=true]"));

/** A button that changes something. Only one such works at a time, and a double click counts once. */
export function button(kind, label, work, properties = {}) {
  const element = el(kind, { type: "button", ...properties }, label);
  element.onclick = async (event) => {
    if (isBusy(element) || event.detail > 1) return;
    isActing = true;
    await attempt(element, work);
    isActing = false;
  };
  return element;
}

/** A button that only fetches something, and holds up nothing else. */
export function fetchButton(kind, label, work, properties = {}) {
  const element = el(kind, { type: "button", ...properties }, label);
  element.onclick = (event) => element.ariaBusy || event.detail > 1 || attempt(element, work);
  return element;
}

/** An error may have a `retry` that repeats less than the whole work. */
async function attempt(element, work) {
  clearError();
  element.ariaBusy = "true";
  try {
    await work();
  } catch (error) {
    const again = error.kind === "unanswered" && button("button.quiet", "Try again", error.retry ?? work);
    showMessage(error.message, { isError: true, action: again });
    if (error.kind === "conflict") afterAction();
  } finally {
    element.ariaBusy = null;
  }
}

export const editorName = () => localStorage.getItem("name");

export function askForName() {
  function keep(name) {
    if (!name.trim()) throw new Error("Type a name.");
    localStorage.setItem("name", name.trim().replace(/\p{C}/gu, ""));
    changes.dispatchEvent(new Event("status"));
  }
  const about = "The history shows it beside what you change.";
  return askText("Your name", about, "Continue", keep, { value: editorName() ?? "", maxLength: 80 });
}

/** The header that says who acts. The name is asked for once. */
export async function editorHeader() {
  if (!editorName() && !(await askForName())) throw new Error("Nothing was saved, since the history needs your name.");
  return { "X-Editor": encodeURIComponent(editorName()) };
}

/** An edit that is based on what is shown is a new one once that has been drawn anew. A revert has only its id. */
async function sendOnce(method, path, body, seen) {
  const request = JSON.stringify([method, path, body, seen]);
  if (!unanswered.has(request)) unanswered.set(request, randomName());
  const headers = {
    ...(await editorHeader()),
    "Idempotency-Key": unanswered.get(request),
    "X-Based-On": seen ?? model.version,
  };
  for (const delay of [...RETRY_DELAYS_MS, null]) {
    try {
      const answer = await send(method, path, body, { headers, patience: PATIENCE_SECONDS, isBrief: true });
      unanswered.clear(); // after this edit, repeating an earlier one is meant anew
      return answer;
    } catch (error) {
      if (error.kind !== "unanswered") unanswered.delete(request);
      else if (delay === null) error.message += " This may not have been saved. Trying again is safe.";
      if (error.kind !== "unanswered" || delay === null) throw error;
      await new Promise((resolve) => setTimeout(resolve, delay));
    }
  }
}

/**
 * Makes an edit that is based on the version `seen`, and offers to undo it. `words` say what was done, or are a
 * function that gets the answer and says so.
 */
export async function edit(method, path, body, { seen, words }) {
  const { data, action } = await sendOnce(method, path, body, seen);
  const done = { id: action, words: typeof words === "function" ? words(data) : words, origin: origin() };
  if (action) remember([...ownActions(), done]);
  if (action) showMessage(`${done.words}.`, { action: button("button.quiet", "Undo", () => revert(done)) });
  else showMessage("That was so already, and nothing was changed.");
  afterAction();
}

/** Takes back one action, by its `id` and its `words`. */
export async function revert(target) {
  const forget = () => remember(ownActions().filter((own) => own.id !== String(target.id)));
  if (target.origin && target.origin !== origin()) throw new Error("That was done to another model than this one.");
  const path = `history/${target.id}/revert`;
  const { action } = await sendOnce("POST", path).catch((error) => {
    if (error.kind === "conflict" || error.status === 422) forget();
    throw error;
  });
  forget();
  const redo = () => redone(action, target.words);
  showMessage(`Taken back: ${target.words}.`, { action: button("button.quiet", "Redo", redo) });
  changes.dispatchEvent(new Event("reverted"));
  afterAction();
}

const redone = (id, words) => edit("POST", `history/${id}/revert`, undefined, { words });

/** What this person has done in this tab and not taken back, the latest last. It outlasts a reload. */
export function ownActions() {
  return JSON.parse(sessionStorage.getItem("actions") ?? "[]").filter((own) => own.origin === origin());
}

function remember(actions) {
  sessionStorage.setItem("actions", JSON.stringify(actions.slice(-MOST_REMEMBERED)));
}
