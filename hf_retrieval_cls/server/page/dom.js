// Building elements. A string becomes a text node and is never parsed, so users' text stays text.

const EXCERPT_LENGTH = 220;
const EXCERPT_LINES = 3;

/** `el("p.muted", {title: "…"}, "text", child)`. The properties may be left out, and empty children are. */
export function el(kind, ...rest) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const properties = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("aria-") || name === "role") element.setAttribute(name, value);
    else element[name] = value;
  }
  return fill(element, ...rest);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export const percent = (share) => `${Math.round(100 * share)}%`;
export const number = (value) => value.toLocaleString("en");
export const counted = (count, noun, plural = `${noun}s`) => `${number(count)} ${count === 1 ? noun : plural}`;
export const named = (labels) => labels.join(", ") || "no tag";
export const dateAndTime = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

/** The start of a text on one line, in quotation marks. */
export function quoted(text, length = 40) {
  const characters = [
    ...(text ?? "")
      .slice(0, 10 * length)
      .replace(/\s+/g, " ")
      .trim(),
  ];
  return `“${characters.slice(0, length).join("")}${characters.length > length ? "…" : ""}”`;
}

export function chips(labels) {
  const each = labels.map((label) => el("span.chip", { dir: "auto" }, String(label)));
  return el("span.chips", each.length ? each : el("span.chip.none", "no tag"));
}

export function userText(text, pair) {
  if (text === null) return el("span.muted", "This copy was saved without its texts.");
  return el("span.text.lines", { dir: "auto" }, text, pair && el("span.pair", pair));
}

/** A text in a list. A long one shows its start, and a button that opens all of it. */
export function listedText(text, pair) {
  const start = (whole) => whole?.slice(0, EXCERPT_LENGTH).split(/\n+/).slice(0, EXCERPT_LINES).join("\n");
  const isCut = (whole) => Boolean(whole) && start(whole) !== whole.replace(/\n+/g, "\n");
  if (!isCut(text) && !isCut(pair)) return el("div", userText(text, pair));
  const excerpt = (whole) => (isCut(whole) ? `${start(whole)}…` : whole);
  const shown = el("span");
  const toggle = el("button.link", { type: "button", onclick: () => show(toggle.ariaExpanded === "false") });

  function show(isOpen) {
    fill(shown, isOpen ? userText(text, pair) : userText(excerpt(text), excerpt(pair)));
    toggle.textContent = isOpen ? "Show less" : "Show all";
    toggle.ariaExpanded = isOpen;
  }

  show(false);
  return el("div", shown, " ", toggle);
}

export const busy = (message) => el("div.state", { role: "status" }, el("span.spinner"), el("p", message));
export const empty = (title, ...more) => el("div.state", el("h2", title), more);
export const failed = (error, retry) =>
  el(
    "div.state.failed",
    { role: "alert" },
    el("h2", "That did not load"),
    el("p", error.message),
    el("button", { onclick: () => retry() }, "Try again"),
  );
export const card = (title, ...content) => el("section.card.stack", { "aria-label": title }, el("h2", title), content);
export const field = (title, input) => el("label.field", title, input);

/** Enough to tell one browser tab, or one attempt at an edit, from all others. */
export const randomName = () =>
  [...crypto.getRandomValues(new Uint32Array(4))].map((part) => part.toString(36)).join("");
