// Choosing how much of what is routed must be right. Each choice shows how much it would route.

import { button } from "./actions.js";
import { read } from "./api.js";
import { askText } from "./dialogs.js";
import { card, counted, el, percent } from "./dom.js";
import { edit } from "./edits.js";
import { model } from "./model.js";
import { view } from "./views.js";

const TITLE = "How careful it is";
const exactPercent = (share) => `${Number((100 * share).toFixed(2))}%`;

/** Whether the checks can show any precision that would change what is routed. */
export async function hasChoice(signal) {
  const { choices } = await read("precisions", { signal });
  return Boolean(choices?.targets.some((one) => one.coverage < choices.without_threshold.coverage));
}

export function precisionView() {
  async function fetchChoices(signal) {
    const [found, status] = await Promise.all([read("precisions", { signal }), read("status", { signal })]);
    return {
      ...found,
      target: status.target_precision,
      score: status.has_threshold && status.threshold,
      promise: status.promise,
    };
  }

  return view("Working out the choices…", fetchChoices, draw, {
    restMs: (found) => (found.choices?.rows > 200 && found.promise === "holds" ? 10_000 : 0),
  });
}

function draw({ choices, target, score, promise, seen }) {
  if (promise === "withdrawn" || promise === "pending") {
    const limit = score ? `It still routes only tickets of which it is at least ${percent(score)} sure. ` : "";
    return card(
      TITLE,
      el("p.muted", `${limit}You can choose here once the checks are known to speak for these tickets.`),
    );
  }
  if (!choices)
    return card(
      TITLE,
      el("p.muted", "Once there are checks, you can choose here how much of what it routes must be right."),
    );
  const isOnChecks = choices.on === "checks";
  const { coverage, precision } = choices.without_threshold;
  const routeAll = () => edit("DELETE", "threshold", undefined, { seen, words: "Chose to route however unsure it is" });
  const anyhow = row(
    `No limit${precision === null ? "" : `: ${percent(precision)} were right`}`,
    routes(coverage),
    !score,
    routeAll,
    "no limit",
  );
  // What is beyond the model is said once, and not for every higher precision again.
  const beyond = choices.targets.findIndex((one) => one.needs_better_model);
  const rows = choices.targets.slice(0, beyond + 1 || undefined).map((one) => {
    const title = `${isOnChecks ? "At least" : "Aim for"} ${exactPercent(one.target_precision)} right`;
    if (one.threshold === null) return row(title, el("span.muted", lacking(one, isOnChecks)));
    return row(
      title,
      routes(one.coverage),
      one.target_precision === target,
      () => choose(one.target_precision, seen, isOnChecks),
      title,
    );
  });
  const other = () =>
    askText(
      "Another percentage",
      `Of the routed tickets, ${isOnChecks ? "at least this many in 100 must" : "this many in 100 should"} be right`,
      "Choose",
      (value) => choose(value / 100, seen, isOnChecks),
      { type: "number", min: 1, max: 99.9, step: "any" },
    );
  return card(
    TITLE,
    el("p", "The more must be right, the more tickets it leaves to a person."),
    model.multi_label && el("p.muted.small", "Here a ticket counts as right when it gets no wrong tag."),
    !isOnChecks &&
      el(
        "p.note",
        "These figures are for texts like the examples. Real tickets usually do worse, so check some first.",
      ),
    score &&
      !target &&
      el("p.muted", `It now routes a ticket when it is at least ${percent(score)} sure, which promises nothing.`),
    el("ul.rows", anyhow, rows),
    el(
      "div.actions.apart",
      el(
        "span.muted.small",
        isOnChecks
          ? `From ${counted(choices.rows, "check")}, with 90% confidence. A promise takes a few more of them than the figure above, since many limits are tried.`
          : `From ${counted(choices.rows, "example")}. Only checks can make a promise of it.`,
      ),
      !model.read_only && button("button.quiet", "Another percentage", other),
    ),
  );
}

const routes = (share) => el("span", "Routes ", el("b", percent(share)), " of those measured");

function lacking({ needs_better_model: isOutOfReach, more_rows: more }, isOnChecks) {
  if (isOutOfReach) return "The model is not that good yet";
  return isOnChecks ? `Needs roughly ${counted(more, "more check")}` : "Needs checks";
}

function row(title, effect, isInUse, take, name) {
  const canTake = take && !isInUse && !model.read_only;
  const control = isInUse
    ? el("span.chip", "In use")
    : canTake && button("button", "Choose", take, { "aria-label": `Choose ${name.toLowerCase()}` });
  return el("li.choice", el("span", title), effect, el("span", control));
}

function choose(precision, seen, isOnChecks) {
  const share = exactPercent(precision);
  const words = isOnChecks ? `Chose that at least ${share} must be right` : `Chose to aim for ${share} right`;
  return edit("POST", "estimate", { target_precision: precision }, { seen, words });
}
