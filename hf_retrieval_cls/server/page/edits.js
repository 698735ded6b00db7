// Every edit goes through here. They are sent in turn, each is made once, and all outlast a reload.

import { attempt, button } from "./actions.js";
import { send } from "./api.js";
import { askText } from "./dialogs.js";
import { randomName } from "./dom.js";
import { clearQuotes, refuse, showMessage } from "./messages.js";
import { afterAction, changes, model, origin } from "./model.js";

const RETRY_DELAYS_MS = [400, 1200];
const PATIENCE_SECONDS = 30;
const MOST_REMEMBERED = 50;

// By request, the key of each edit that got no answer. Sending it again under that key cannot make it twice.
const unanswered = new Map();
let lastTurn = Promise.resolve();
let failures = 0;

const stored = (name) => JSON.parse(sessionStorage.getItem(name) ?? "[]").filter((one) => one.origin === origin());
const store = (name, items) => sessionStorage.setItem(name, JSON.stringify(items));

/** What this person has done in this tab and not taken back, the latest last. */
export const ownActions = () => stored("actions");
/** The edits that the server has not answered yet. */
export const waitingEdits = () => stored("waiting");

export const editorName = () => localStorage.getItem("name");

export function askForName() {
  function keep(name) {
    if (!name.trim()) throw new Error("Type a name.");
    localStorage.setItem("name", name.trim().replace(/\p{C}/gu, "").replace(/\s+/g, " "));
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

/**
 * Makes an edit that is based on the version `seen`, and offers to undo it. `words` say what it does, and `report`
 * may say that better from the answer. One that `isFinal` cannot be taken back, and the browser keeps nothing of it.
 */
export async function edit(method, path, body, details) {
  await editorHeader();
  const order = placed({ method, path, body, ...details });
  return inTurn(() => carryOut(order));
}

/** Takes back one action, by its `id` and its `words`. */
export function revert(target) {
  if (target.origin && target.origin !== origin()) throw new Error("That was done to another model than this one.");
  return edit("POST", revertPath(target.id), undefined, { words: target.words, undoes: String(target.id) });
}

/** Takes back this person's last action, which may still be waiting for its turn. */
export function revertLast() {
  const failuresBefore = failures;
  return inTurn(() => {
    if (failures > failuresBefore) return refuse("Undo", "the change before it was not saved");
    const last = ownActions().at(-1);
    if (!last) return showMessage("You have nothing to undo.");
    return carryOut(placed({ method: "POST", path: revertPath(last.id), words: last.words, undoes: last.id }));
  });
}

/** Sends what a reload has cut short. The server knows by their keys which of them it has made already. */
export function resumeEdits() {
  for (const order of waitingEdits()) attempt(() => inTurn(() => carryOut(order)));
}

/** Once anyone has erased a text, drops what this tab has noted of its actions, since that quotes their texts. */
export function forgetErased() {
  if (sessionStorage.getItem("erased") === String(model.erased)) return;
  sessionStorage.setItem("erased", model.erased);
  store(
    "actions",
    ownActions().map((own) => ({ ...own, words: "an earlier change of yours" })),
  );
  clearQuotes();
  changes.dispatchEvent(new Event("waiting"));
}

const revertPath = (id) => `history/${id}/revert`;
const requestOf = ({ method, path, body, seen }) => JSON.stringify([method, path, body, seen]);

function inTurn(work) {
  const done = lastTurn.then(work);
  lastTurn = done.catch(() => {});
  return done;
}

function placed(wanted) {
  const order = { ...wanted, key: unanswered.get(requestOf(wanted)) ?? randomName(), origin: origin() };
  if (!(order.isFinal || order.body instanceof Blob)) store("waiting", [...waitingEdits(), order]);
  changes.dispatchEvent(new Event("waiting"));
  return order;
}

async function carryOut(order) {
  const others = () => ownActions().filter((own) => own.id !== order.undoes);
  try {
    const { data, action } = await sendOnce(order);
    const done = { id: action, words: order.report?.(data) ?? order.words, origin: order.origin };
    const isOwnAction = action && !order.undoes && !order.isFinal;
    store("actions", [...others(), ...(isOwnAction ? [done] : [])].slice(-MOST_REMEMBERED));
    announce(order, done);
    afterAction();
  } catch (error) {
    failures++;
    if (error.kind === "conflict" || error.status === 422) store("actions", others());
    throw error;
  } finally {
    store(
      "waiting",
      waitingEdits().filter((one) => one.key !== order.key),
    );
    changes.dispatchEvent(new Event("waiting"));
  }
}

function announce({ undoes, isFinal }, done) {
  const redo = () => edit("POST", revertPath(done.id), undefined, { words: done.words });
  if (undoes) {
    showMessage(`Taken back: ${done.words}.`, button("button.quiet", "Redo", redo));
    changes.dispatchEvent(new Event("reverted"));
  } else if (isFinal) showMessage(`${done.words}.`);
  else if (done.id)
    showMessage(
      `${done.words}.`,
      button("button.quiet", "Undo", () => revert(done)),
    );
  else showMessage("That was so already, and nothing was changed.");
}

async function sendOnce(order) {
  const { method, path, body, key, seen } = order;
  const headers = { ...(await editorHeader()), "Idempotency-Key": key, "X-Based-On": seen ?? model.version };
  const limits = body instanceof Blob ? {} : { patience: PATIENCE_SECONDS, isBrief: true };
  for (const delay of [...RETRY_DELAYS_MS, null]) {
    try {
      const answer = await send(method, path, body, { headers, ...limits });
      unanswered.clear(); // after this edit, repeating an earlier one is meant anew
      return answer;
    } catch (error) {
      if (error.kind !== "unanswered") {
        unanswered.delete(requestOf(order));
        throw error;
      }
      if (delay === null) {
        unanswered.set(requestOf(order), key);
        error.message += " This may not have been saved. Trying again is safe.";
        throw error;
      }
      await new Promise((resolve) => setTimeout(resolve, delay));
    }
  }
}
