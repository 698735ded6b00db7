// What is known of the model, and following the changes that anyone makes to it.

import { read, send } from "./api.js";
import { showMessage } from "./messages.js";

const EVERY_MS = 2000;
const PATIENCE_SECONDS = 20;
const FOLLOWED = ["version", "last_mark", "inbox_stamp", "job", "read_only", "promise", "standings"];

/** The answer of GET /status. */
export const model = {};
/** How an example is marked, by its source. */
export const SOURCE_MARKS = { check: "check", machine: "labelled by a machine" };
/** Says "status" after each reading of it, "others" when that shows a change, and "own" after this person's action. */
export const changes = new EventTarget();

let latest = 0;
let lastStamp;

/** What an edit's version starts with. It differs where the server has been given another model. */
export const origin = () => model.version?.split(".")[0];

export async function readStatus({ isBackground = false } = {}) {
  const own = ++latest;
  const status = await read("status", { patience: PATIENCE_SECONDS, isBrief: true, isBackground }).catch((error) => {
    lastStamp = null; // whatever failed meanwhile is tried again once the server is back
    throw error;
  });
  if (own !== latest && model.name) return;
  if (model.inbox && status.inbox_stamp !== model.inbox_stamp)
    showMessage(status.inbox_by ? `${status.inbox_by} has uploaded another inbox.` : "The inbox has been replaced.");
  if (model.version && status.version && !status.version.startsWith(origin())) showMessage(replacement(status.job));
  Object.assign(model, status);
  changes.dispatchEvent(new Event("status"));
  const stamp = JSON.stringify(FOLLOWED.map((name) => status[name]));
  const hasChanged = stamp !== lastStamp;
  lastStamp = stamp;
  if (hasChanged && isBackground) changes.dispatchEvent(new Event("others"));
  // After edits from elsewhere too, the figures catch up by themselves.
  if (status.needs_measuring && !status.read_only)
    send("POST", "estimate/soon", undefined, { isBackground }).catch(() => {});
}

function replacement(job) {
  const who = job?.kind === "start" && job.by;
  return who ? `${who} has started again, with a new model.` : "The server has been given another model.";
}

/** A failure here is said by the connection's own line, and is none of the action's. */
export function afterAction() {
  changes.dispatchEvent(new Event("own"));
  readStatus({ isBackground: true }).catch(() => {});
}

export async function follow() {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, EVERY_MS));
    if (!document.hidden) await readStatus({ isBackground: true }).catch(() => {});
  }
}
