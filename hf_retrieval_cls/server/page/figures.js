// The model's figures, in the words of someone who leads a support team. Each says what it was measured on.

import { card, counted, el, percent } from "./dom.js";
import { model } from "./model.js";

/** What the checks say of the routed tickets, or undefined before there are enough. */
export const measured = () => (model.estimate?.on === "checks" ? model.estimate.answers : undefined);

export function checksAge() {
  const days = model.checks.age_days;
  return days < 1 ? "today" : days === 1 ? "yesterday" : `${days} days ago`;
}

/** One line, for the top of every screen. */
export function summary() {
  const found = measured();
  if (!found) return model.needs_measuring ? "Measuring…" : "Not checked on real tickets yet";
  const right = found.precision === null ? "" : `, ${percent(found.precision)} of them right`;
  return `Routes ${percent(found.coverage)} of tickets${right}`;
}

const tile = (title, value, about) =>
  el("div.tile", el("span.muted", title), el("b", value), el("span.muted.small", about));

export function figuresCard({ checks }) {
  const found = measured();
  return card("How it is doing", found ? measuredFigures(found, checks) : unmeasuredFigures(checks));
}

function measuredFigures({ coverage, precision, precision_lower_bound: least, missed_precision: missed }, checks) {
  const { rows } = model.estimate;
  // The estimate learns of a skip only with the next answer, and the inbox knows only its own.
  const skipped = Math.max(model.estimate.skipped_checks, checks.skipped ?? 0);
  // Rounding up would claim too much.
  const bound = `${model.target_precision ? "Promised: at" : "At"} least ${Math.floor(100 * least + 1e-6)}%, with 90% confidence`;
  return [
    el(
      "div.tiles",
      tile("Routed", percent(coverage), coverage < 1 ? "The rest is left to a person" : "None is left to a person"),
      tile(
        "Right, of those",
        precision === null ? "–" : percent(precision),
        precision === null ? "None of the checks was routed" : bound,
      ),
      tile("Measured on", counted(rows, "check"), `The newest is from ${checksAge()}`),
    ),
    model.multi_label && el("p.muted.small", "A ticket counts as right when it gets no wrong tag."),
    missed && el("p.note", `The checks cannot show the ${percent(missed)} that you chose, so that is not promised.`),
    skipped > 0 &&
      el(
        "p.note",
        `${counted(skipped, "check was", "checks were")} skipped. If those were the hard ones, these figures are too good.`,
      ),
    model.needs_measuring &&
      el(
        "p.muted.small",
        model.read_only ? "The latest answers are not in these figures." : "The latest answers are being counted in…",
      ),
  ];
}

function unmeasuredFigures(checks) {
  const lacking = checks.least - checks.usable;
  const { estimate } = model;
  const onExamples =
    estimate?.on === "examples" &&
    `It got ${percent(estimate.accuracy)} right on texts like its examples${estimate.stale ? ", before the latest edits" : ""}. Real tickets are usually harder.`;
  const waiting = model.read_only ? "The checks have not been counted." : "The checks are being counted…";
  return [
    el(
      "p",
      lacking > 0
        ? `How much it routes rightly is not known yet. That takes ${checks.least} random checks of real tickets, and it has ${checks.usable}.`
        : waiting,
    ),
    onExamples && el("p.muted", onExamples),
  ];
}
