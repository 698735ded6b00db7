// Modal forms. One stays open, with what was typed, until its work has succeeded.

import { el, field, fill } from "./dom.js";

/**
 * Runs `work` on submitting, and gives whether that succeeded. If `work` gives false, the form stays as it is.
 * A conflict closes it and is thrown on, since the form is then about something that has changed.
 */
export function ask(title, fields, submit, work) {
  const problem = el("p.problem", { role: "alert" });
  const cancel = el("button", { type: "button", onclick: () => form.ariaBusy || dialog.close() }, "Cancel");
  const actions = el("div.actions.end", cancel, el("button.primary", { type: "submit" }, submit));
  const form = el("form.stack", el("h2", title), fields, problem, actions);
  const dialog = el(
    "dialog",
    { "aria-label": title, oncancel: (event) => form.ariaBusy && event.preventDefault() },
    form,
  );
  document.body.append(dialog);
  dialog.showModal();

  return new Promise((resolve, reject) => {
    function finish(settle, value) {
      dialog.close();
      dialog.remove();
      settle(value);
    }

    dialog.onclose = () => form.ariaBusy || finish(resolve, false);
    form.oninput = () => fill(problem);
    form.onsubmit = async (event) => {
      event.preventDefault();
      if (form.ariaBusy) return;
      form.ariaBusy = "true";
      fill(problem);
      try {
        if ((await work()) !== false) finish(resolve, true);
      } catch (error) {
        if (error.kind === "conflict" || !dialog.open) finish(reject, error);
        else fill(problem, error.message);
      } finally {
        form.ariaBusy = null;
      }
    };
  });
}

export function askText(title, about, submit, work, properties = {}) {
  const input = el("input", { required: true, autocomplete: "off", ...properties });
  const answer = ask(title, field(about, input), submit, () => work(input.value));
  input.select();
  return answer;
}
