// The server's public routes.

import { askText } from "./dom.js";

let tokenPrompt;

async function askForToken() {
  const about = "This server needs its token. Whoever started it has that.";
  tokenPrompt ??= askText("Sign in", about, "Continue", { type: "password", pattern: "[ -~]+" });
  const token = await tokenPrompt;
  tokenPrompt = null;
  if (token === null) throw new Error("The server needs its token.");
  sessionStorage.setItem("token", token);
}

async function request(method, path, body) {
  const token = sessionStorage.getItem("token");
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(path, { method, headers, body: body && JSON.stringify(body) }).catch(() => {
    throw new Error("The server does not answer. Check that it is running.");
  });
  if (response.status === 401) return askForToken().then(() => request(method, path, body));
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({}));
  throw new Error(refusal.error ?? `The server answered with status ${response.status}.`);
}

// An id may have more digits than JavaScript's numbers hold.
function exact(_, value, context) {
  return Number.isInteger(value) && !Number.isSafeInteger(value) ? (context?.source ?? value) : value;
}

export async function api(method, path, body) {
  return JSON.parse((await (await request(method, path, body)).text()) || "null", exact);
}

export async function download(path, name) {
  const href = URL.createObjectURL(await (await request("GET", path)).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export async function explain(text, pair) {
  const body = { texts: [text], text_pairs: [pair || null], words: true };
  return (await api("POST", "predict", body)).predictions[0];
}
