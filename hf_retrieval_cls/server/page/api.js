// Every request of the page goes through here: the token, the waiting, and what a failure is called.

import { askText } from "./dialogs.js";
import { showConnection } from "./messages.js";

const SLOW_MS = 5000;
const UNANSWERED = "The server does not answer.";
const TOO_LARGE = "That is more than the way to the server lets through. Whoever runs it can raise that limit.";

/** `kind` is "conflict", "unanswered" or "refused". Only after the second is it unknown whether an edit was made. */
export class Failure extends Error {
  constructor(message, kind = "refused", status) {
    super(message);
    Object.assign(this, { kind, status });
  }
}

let tokenPrompt;
let hasDeclinedToken = false;
let slowRequests = 0;

async function askForToken(refused) {
  if (sessionStorage.getItem("token") !== refused) return; // another request has asked meanwhile
  const about = refused
    ? "That token was not accepted. Try again, or ask whoever started the server."
    : "This server needs its token. Whoever started it has that.";
  const keep = (token) => sessionStorage.setItem("token", token.trim());
  tokenPrompt ??= askText("Sign in", about, "Continue", keep, { type: "password", pattern: "[ -~]+" });
  hasDeclinedToken = !(await tokenPrompt);
  tokenPrompt = null;
  if (hasDeclinedToken) throw new Failure("The server needs its token.");
}

/** Sends once. `patience` is how many seconds it may take, and a request that `isBrief` says so when it is slow. */
async function exchange(method, path, { body, headers, signal, patience, isBrief }) {
  const timeout = patience && AbortSignal.timeout(1000 * patience);
  let isSlow = false;
  const watch = setTimeout(() => {
    if (!isBrief) return;
    isSlow = true;
    slowRequests++;
    showConnection("The server is slow to answer. Still waiting…");
  }, SLOW_MS);
  try {
    const response = await fetch(path, {
      method,
      body,
      headers,
      signal: AbortSignal.any([signal, timeout].filter(Boolean)),
    });
    const content = await response.blob();
    if (slowRequests <= Number(isSlow)) showConnection(null);
    return { response, content };
  } catch (error) {
    if (signal?.aborted) throw error;
    showConnection(`${UNANSWERED} The page keeps trying.`);
    throw new Failure(UNANSWERED, "unanswered");
  } finally {
    clearTimeout(watch);
    if (isSlow) slowRequests--;
  }
}

/** Gives the answer's `content` as a Blob, the `version` that it is from, and the `action` that an edit has left. */
async function request(method, path, options) {
  const token = sessionStorage.getItem("token");
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  const { response, content } = await exchange(method, path, { ...options, headers });
  if (response.status === 401 && !(options.isBackground && hasDeclinedToken)) {
    await askForToken(token);
    return request(method, path, options);
  }
  const [version, action, notes] = ["X-Model-Version", "X-Action", "X-Notes"].map((name) => response.headers.get(name));
  if (response.ok) return { content, version, action, notes };
  const refusal = await parsed(content).catch(() => null);
  // Without our own words in it, the answer is a proxy's or a crash's, and the edit may have been made.
  if (!refusal?.error && response.status === 413) throw new Failure(TOO_LARGE);
  if (!refusal?.error) throw new Failure(`The server has failed, or is away (error ${response.status}).`, "unanswered");
  throw new Failure(refusal.error, "conflict" in refusal ? "conflict" : "refused", response.status);
}

// An id may have more digits than JavaScript's numbers hold.
function exact(_, value, context) {
  return Number.isInteger(value) && !Number.isSafeInteger(value) ? (context?.source ?? value) : value;
}

const parsed = async (content) => JSON.parse((await content.text()) || "null", exact);

/** Sends JSON or a file, and gives the answer's `data`, `version` and `action`. */
export async function send(method, path, body, options = {}) {
  const isJson = body !== undefined && !(body instanceof Blob);
  const headers = { ...options.headers, ...(isJson && { "Content-Type": "application/json" }) };
  const answer = await request(method, path, { ...options, headers, body: isJson ? JSON.stringify(body) : body });
  return { ...answer, data: await parsed(answer.content) };
}

/** Gives what a route says, with its version as `seen`. An edit that is based on it sends that back. */
export async function read(path, options) {
  const { data, version } = await send("GET", path, undefined, options);
  return { ...data, seen: version };
}

/** Saves a file, and gives what the server has noted on it. */
export async function download(path, name) {
  const { content, notes } = await request("GET", path, {});
  const href = URL.createObjectURL(content);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  return decodeURIComponent(notes ?? "");
}

/** Gives a text's `prediction`, with `words` also the effect of each, and the version as `seen`. */
export async function explain(text, pair, { words = false, signal }) {
  const body = { texts: [text], text_pairs: [pair || null], explain: true, trial: true, words };
  const { data, version } = await send("POST", "predict", body, { signal });
  return { prediction: data.predictions[0], seen: version };
}
