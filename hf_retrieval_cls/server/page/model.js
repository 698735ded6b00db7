// What is known of the model, the figures that are always in view, and making an edit.

import { api } from "./api.js";
import { ask, button, counted, el, fill, percent, toast } from "./dom.js";
import { worded } from "./entries.js";

const MISSED = "The precision that was asked for could not be shown.";
const ON_CHECKS = "The model is tested on its checks, which are a random sample of your real texts.";
const ON_EXAMPLES = "The model is tested on its own examples. Real texts are usually harder.";

/** The answer of GET /status. */
export const model = {};
/** How an example is marked, by its source. */
export const SOURCE_MARKS = { check: "check", machine: "labelled by a machine" };
/** Says "edited" once the memory has changed. */
export const changes = new EventTarget();

export async function readStatus() {
  Object.assign(model, await api("GET", "status"));
  document.getElementById("name").textContent = document.title = model.name;
  const isStale = model.estimate?.stale || model.threshold_is_stale;
  const measure = !model.read_only && button("button.quiet", isStale ? "Measure again" : "Set threshold", measureAgain);
  fill(document.getElementById("figures"), estimate(), threshold(), model.read_only && readOnly(), measure);
  const missed = model.missed_precision && el("details", el("summary", MISSED), model.missed_precision);
  fill(document.getElementById("about"), model.about, missed);
}

/** `message` is shown once the edit is saved. */
export async function edit(method, path, body, message) {
  const answer = await api(method, path, body);
  await afterEdit();
  const isUnchanged = answer?.added === 0 && answer.relabelled === 0;
  if (isUnchanged) toast("The memory has that already.");
  else toast(message, { action: button("button.quiet", "Undo", undo) });
}

export async function undo() {
  const entry = await api("POST", "undo");
  await afterEdit();
  toast(`Taken back: ${worded(entry)}`);
}

async function afterEdit() {
  await readStatus();
  changes.dispatchEvent(new Event("edited"));
}

function figure(name, value, detail, isStale) {
  const stale = isStale && el("span.chip.warning", { title: "The memory has been edited since." }, "stale");
  return el("div.figure", el("span.muted", name), el("span", el("b", value), detail && el("small", detail), stale));
}

function estimate() {
  const [key, name] = model.multi_label ? ["micro_f1", "Expected F1"] : ["accuracy", "Expected accuracy"];
  if (!model.estimate) return figure(name, "not measured");
  const interval = model.estimate[`${key}_interval`].map(percent).join("–");
  const shown = figure(name, percent(model.estimate[key]), interval, model.estimate.stale);
  shown.title = `With its 95% interval, from ${counted(model.estimate.rows, "row")}, by ${model.estimate.method}.`;
  return shown;
}

function threshold() {
  const target = model.target_precision && `for ${percent(model.target_precision)} precision`;
  return figure("Threshold", model.threshold ? percent(model.threshold) : "none", target, model.threshold_is_stale);
}

const readOnly = () => el("span.chip.none", { title: model.read_only }, "read-only");

async function measureAgain() {
  const value = model.target_precision ? +(100 * model.target_precision).toFixed(2) : "";
  const input = el("input", { type: "number", min: 1, max: 99.9, step: "any", value, required: Boolean(value) });
  const fields = [
    el("p", model.estimate?.on === "checks" ? ON_CHECKS : ON_EXAMPLES),
    el("label.field", "Answer only where this percentage is right" + (value ? "" : " (optional)"), input),
  ];
  const body = await ask("Measure the model", fields, "Measure", () => ({
    target_precision: input.value / 100 || null,
  }));
  if (!body) return;
  const { target } = await api("POST", "estimate", body);
  await afterEdit();
  if (!target) toast("The estimate is up to date.");
  else if (target.threshold === null) toast("The estimate is up to date, and that precision no longer holds.");
  else toast(`The new threshold answers ${percent(target.coverage)} of such texts.`);
}
