// The bar at the foot of the page. It has room of its own, so a message never covers a button or moves one.

import { el, fill } from "./dom.js";

/** Says what has just happened, until the next message. `action` is a button, and one that `yields` leaves an error. */
export function showMessage(text, { isError = false, action, yields = false } = {}) {
  if (yields && document.querySelector("#message .failed")) return;
  const box = document.getElementById("message");
  const close = el("button.quiet", { onclick: () => fill(box), "aria-label": "Dismiss" }, "✕");
  fill(box, el(isError ? "div.message.failed" : "div.message", el("span", text), action, close));
}

export const clearError = () => document.querySelector("#message .failed")?.remove();

/** Says what is wrong with the connection, or with null that nothing is. */
export function showConnection(text) {
  const box = document.getElementById("connection");
  if (box.textContent !== (text ?? "")) fill(box, text);
}
