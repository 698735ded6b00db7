// The bar at the foot of the page. It has room of its own, so a message never covers a button or moves one.

import { el, fill } from "./dom.js";

/** Says what has just happened, until the next message. `action` is a button to go with it. */
export function showMessage(text, { isError = false, action } = {}) {
  const box = document.getElementById("message");
  const close = el("button.quiet", { onclick: () => fill(box), "aria-label": "Dismiss" }, "✕");
  fill(box, el(isError ? "div.message.failed" : "div.message", el("span", text), action, close));
}

/** Says what is wrong with the connection, or with null that nothing is. */
export function showConnection(text) {
  const box = document.getElementById("connection");
  if (box.textContent !== (text ?? "")) fill(box, text);
}
