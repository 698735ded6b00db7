// The bar at the foot of the page. It has room of its own, so a message never covers a button or moves one.

import { el, fill } from "./dom.js";

// A problem stays for at least so long, also while the person goes on pressing keys.
const READING_MS = 4000;
const MOST_PROBLEMS = 3;

const problems = document.getElementById("problems");
const news = document.getElementById("news");

function message(kind, text, action) {
  const close = el("button.quiet", { onclick: () => element.remove(), "aria-label": "Dismiss" }, "✕");
  const element = el(kind, { shownAt: Date.now() }, el("span", text), action, close);
  return element;
}

/** Says what has just happened, until the next such message. `action` is a button. */
export const showMessage = (text, action) => fill(news, message("div.message", text, action));

/** Says what has gone wrong. It stands above the other message, so that no later success hides it. */
export function showProblem(text, action, kind = "div.message.failed") {
  const others = [...problems.children].filter((old) => old.firstChild.textContent !== text);
  fill(problems, others.slice(1 - MOST_PROBLEMS), message(kind, text, action));
}

/** Says at once that a key or a click did nothing, and why. */
export function refuse(what, why) {
  problems.querySelector(".refused")?.remove();
  showProblem(`${what} was not taken, since ${why}.`, null, "div.message.refused");
}

export function clearProblems({ onlyRead = false } = {}) {
  for (const old of [...problems.children]) if (!onlyRead || Date.now() - old.shownAt > READING_MS) old.remove();
}

export function clearQuotes() {
  for (const old of [...news.children, ...problems.children]) if (old.textContent.includes("“")) old.remove();
}

/** Says what is wrong with the connection, or with null that nothing is. */
export function showConnection(text) {
  const box = document.getElementById("connection");
  if (box.textContent !== (text ?? "")) fill(box, text);
}
