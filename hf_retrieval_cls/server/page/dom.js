// Building elements. A string becomes a text node and is never parsed, so users' text stays text.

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

export function chips(labels) {
  const each = labels.map((label) => el("span.chip", { dir: "auto" }, String(label)));
  return el("span.chips", each.length ? each : el("span.chip.none", "no tag"));
}

export function userText(text, pair) {
  if (text === null) return el("span.muted", "This copy was saved without its texts.");
  return el("span.text", { dir: "auto" }, text, pair && el("span.pair", pair));
}

export const busy = (message) => el("div.state", { role: "status" }, el("span.spinner"), el("p", message));
export const empty = (title, ...more) => el("div.state", el("h2", title), more);

export function failed(error, retry) {
  const again = el("button", { onclick: retry }, "Try again");
  return el("div.state.failed", { role: "alert" }, el("h2", "That did not work"), el("p", error.message), again);
}

let toastTimer;

export function toast(message, { isError = false, action } = {}) {
  const box = document.getElementById("toast");
  const close = el("button.quiet", { onclick: () => fill(box), "aria-label": "Dismiss" }, "✕");
  fill(box, el(isError ? "div.toast.failed" : "div.toast", el("span", message), action, close));
  clearTimeout(toastTimer);
  if (!isError) toastTimer = setTimeout(() => fill(box), 7000);
}

/** While its work runs it shows that, and takes no second press. A failure becomes a message. */
export function button(kind, label, work, properties = {}) {
  const element = el(kind, { type: "button", ...properties }, label);
  element.onclick = async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await work();
    } catch (error) {
      toast(error.message, { isError: true });
    } finally {
      element.ariaBusy = null;
    }
  };
  return element;
}

/** A function that fills `area` with what `build` gives. Of calls that overlap, the last one counts. */
export function loader(area, waiting, build) {
  let latest = 0;
  return async function load() {
    const own = ++latest;
    if (!area.firstChild) fill(area, busy(waiting));
    area.ariaBusy = "true";
    const content = await build().catch((error) => failed(error, load));
    if (own !== latest) return;
    area.ariaBusy = null;
    fill(area, content);
  };
}

/** A modal form. It gives what `read` gives on submitting, or null. */
export function ask(title, fields, submit, read) {
  const cancel = el("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const actions = el("div.actions.end", cancel, el("button.primary", { value: "yes" }, submit));
  const form = el("form.stack", { method: "dialog" }, el("h2", title), fields, actions);
  const dialog = el("dialog", { "aria-label": title }, form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes" ? read() : null);
    };
  });
}

export function askText(title, about, submit, properties = {}) {
  const input = el("input", { required: true, autocomplete: "off", ...properties });
  const answer = ask(title, el("label.field", about, input), submit, () => input.value);
  input.select();
  return answer;
}
