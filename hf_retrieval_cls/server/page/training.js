// The trainings that the page starts: their progress, and what came of them.

import { button } from "./actions.js";
import { read, send } from "./api.js";
import { card, counted, dateAndTime, el, number } from "./dom.js";
import { editorHeader } from "./edits.js";
import { afterAction, model, readStatus } from "./model.js";

// Nothing is said where the history no longer has the swap.
const SINCE = new Map([
  [true, "History can take that back."],
  [false, "That has since been taken back."],
]);

const KEPT = {
  unchanged: "There was nothing to change, since the model in use was made from these very answers.",
  worse: "The old model was kept, since the new one was worse.",
  unproven: "The old model was kept, since there are too few checks to tell whether the new one is as good.",
  threshold: "The old model was kept, since the new one could not route as much at the percentage that you chose.",
};

const points = (share) => `${(100 * share).toFixed(1)}%`;

/** Sends a request about a job, and then shows how that stands. */
export async function orderJob(method, path, body) {
  await send(method, path, body, { headers: await editorHeader(), patience: 30, isBrief: true });
  await showJob();
}

export async function showJob() {
  await readStatus().catch(() => {});
  afterAction();
}

export const improveButton = (kind) => button(kind, "Improve", () => orderJob("POST", "jobs/improve"));

export function jobProgress(job) {
  const round = job.total > 0 && job.round > 1 ? `, round ${job.round}` : "";
  const steps = job.total > 0 ? `${round}: step ${number(job.done)} of ${number(job.total)}` : "…";
  const bar = el("progress", { "aria-label": "Progress", ...(job.total > 0 && { value: job.done, max: job.total }) });
  const stop = model.can_train && button("button.quiet", "Stop", () => orderJob("DELETE", `jobs/${job.id}`));
  return [
    el("div.actions.apart", el("p", { role: "status" }, `${job.stage}${steps}`), stop),
    bar,
    el(
      "p.muted.small.text",
      `Started ${job.by ? `by ${job.by}, ` : ""}${dateAndTime(job.started)}. You can close this page meanwhile.`,
    ),
  ];
}

/** Why a job gave no model, if it did not. */
export function jobProblem(job) {
  if (job?.state === "failed") return el("p.problem.text", `That did not work. ${job.error}`);
  return job?.state === "stopped" && el("p.note", "The last training was stopped before it had a result.");
}

/** The last job, and whether a model that it put in use has been taken back. */
export async function readJob(signal) {
  const { job } = model;
  if (!job?.result?.entry) return { job };
  const { actions } = await read(`actions?id=${job.result.entry}&texts=0`, { signal });
  return { job, isInForce: actions.length ? !actions[0].taken_back_by : undefined };
}

export function improveCard({ isInForce }) {
  const job = model.job?.kind === "improve" ? model.job : null;
  const title = "Improve the model";
  if (job?.state === "running") return card(title, jobProgress(job));
  if (!model.can_train && !job) return null;
  const about =
    "Every answer counts at once. Improving also makes the model anew from all of them, with training where that helps, which takes minutes. Work goes on meanwhile, and the new model is not used if it measures clearly worse.";
  return card(
    title,
    el("p", about),
    jobProblem(job),
    job?.state === "done" && verdict(job, isInForce),
    model.can_train && el("div", improveButton("button")),
  );
}

function verdict({ result, started }, isInForce) {
  const figure = model.multi_label ? "micro_f1" : "accuracy";
  const [before, after] = [result.old[figure], result.new[figure]];
  const isMeasured = before !== undefined && after !== undefined && result.outcome !== "unchanged";
  const outcome = result.swapped
    ? `The new model was put in use. ${SINCE.get(isInForce) ?? ""}`
    : (KEPT[result.outcome] ?? "The old model was kept.");
  const scored = model.multi_label ? "had an F1 of" : "got";
  const checks = result.checks ?? (result.on_checks ? result.rows : 0);
  const kinds = [checks && counted(checks, "check"), result.rows > checks && counted(result.rows - checks, "example")];
  const rows = result.rows ? `On the same ${kinds.filter(Boolean).join(" and ")}` : "On different examples";
  const figures =
    isMeasured &&
    `${rows}, the new one ${scored} ${points(after)}${model.multi_label ? "" : " right"}, and the old one ${points(before)}.`;
  const [low, high] = result.difference_interval ?? [0, 0];
  const mayBeLuck = isMeasured && after !== before && low <= 0 && high >= 0 && " That difference may be luck.";
  const caution = isMeasured && !result.on_checks && " Only checks can say how they do on real tickets.";
  return el(
    "div.verdict-box",
    { role: "status" },
    el("b", outcome),
    el("p", figures, mayBeLuck, caution),
    el("p.muted.small", `Started ${dateAndTime(started)}`),
  );
}
