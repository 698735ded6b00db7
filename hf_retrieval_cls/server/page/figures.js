// The model's figures, in the words of someone who leads a support team. Each says what it was measured on.

import { card, counted, el, percent } from "./dom.js";
import { model } from "./model.js";

const SOURCES = { inbox: "the inbox", traffic: "the latest traffic" };
const KINDS = { abstained: "are left to a person", unfamiliar: "are unlike the examples" };

/** What the checks say of the routed tickets, or undefined before there are enough. */
const measured = () => (model.estimate?.on === "checks" ? model.estimate.answers : undefined);

export function checksAge() {
  const days = model.checks.age_days;
  return days < 1 ? "today" : days === 1 ? "yesterday" : `${days} days ago`;
}

/** The texts that the figures are shown for, with their `name`: any that differ from the checks come first. */
function shownStanding() {
  const all = Object.entries(model.standings).filter(([, standing]) => standing);
  const [source, standing] = all.find(([, one]) => one.is_withdrawn) ?? all[0] ?? [];
  return standing && { ...standing, name: SOURCES[source] };
}

/** One line, for the top of every screen. */
export function summary() {
  const found = measured();
  const standing = shownStanding();
  if (model.promise === "pending") return "Not compared with the checks yet";
  const routes = standing && `Routes ${percent(standing.routed)} of ${standing.name}`;
  if (!found && model.needs_measuring) return "Measuring…";
  if (!found) return routes ? `${routes}, unchecked` : "Not checked on real tickets yet";
  if (model.promise === "withdrawn") return `${routes}, with no promise`;
  const right = found.precision === null ? "" : `, about ${percent(found.precision)} of that right`;
  return `${routes ?? `Routes ${percent(found.coverage)} of the checks`}${right}`;
}

const tile = (title, value, about) =>
  el("div.tile", el("span.muted", title), el("b", value), el("span.muted.small", about));

export function figuresCard({ checks }) {
  const found = measured();
  const standing = shownStanding();
  let content;
  if (model.promise === "withdrawn") content = withdrawnFigures(standing, checks);
  else if (model.promise === "pending") content = el("p", model.about);
  else content = found ? measuredFigures(found, standing, checks) : unmeasuredFigures(standing, checks);
  return card("How it is doing", content);
}

function routedTile({ routed, name }) {
  return tile("Routed", percent(routed), `Of ${name}. ${routed < 1 ? "The rest" : "None"} is left to a person.`);
}

function withdrawnFigures(standing, checks) {
  const shares = standing.differences.slice(0, 3).map(({ kind, label, texts, checks: before }) => {
    if (kind === "topics") return el("li", "They have another mix of topics than the checks.");
    const what = KINDS[kind] ?? `go to ${label}`;
    return el("li.text", `${percent(texts)} ${what}, against ${percent(before)} of the checks.`);
  });
  return [
    el("div.tiles", routedTile(standing), tile("Right, of those", "Not known", "No promise for these tickets")),
    el(
      "div.note",
      el("p", `The tickets of ${standing.name} differ from those that were checked, by more than chance.`),
      shares.length > 0 && [
        el("p.small", "Judged as new tickets, without any answers that they have been given:"),
        el("ul.small", { "aria-label": "Judged as new tickets" }, shares),
      ],
      el("p", `The figures come back once they are from ${checks.least} checks of such tickets.`),
    ),
  ];
}

function measuredFigures(answers, standing, checks) {
  const { coverage, precision, precision_lower_bound: least, missed_precision: missed } = answers;
  const { rows } = model.estimate;
  // The estimate learns of a skip only with the next answer, and the inbox knows only its own.
  const skipped = Math.max(model.estimate.skipped_checks, checks.skipped ?? 0);
  // Rounding up would claim too much.
  const bound = `${model.target_precision ? "Promised: at" : "At"} least ${Math.floor(100 * least + 1e-6)}%, with 90% confidence`;
  return [
    el(
      "div.tiles",
      routedTile(standing ?? { routed: coverage, name: "the checks" }),
      tile(
        "Right, of those",
        precision === null ? "–" : percent(precision),
        precision === null ? "None of the checks was routed" : bound,
      ),
      tile("Measured on", counted(rows, "check"), `The newest is from ${checksAge()}`),
    ),
    model.multi_label && el("p.muted.small", "A ticket counts as right when it gets no wrong tag."),
    checks.in_inbox === 0 &&
      el(
        "p.note",
        "None of these checks is from this inbox. The figures hold for it only if its tickets are like them, and few checks cannot show every difference. ",
        !model.read_only && el("a", { href: "#checks" }, "Check some of its tickets"),
      ),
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

function unmeasuredFigures(standing, checks) {
  const lacking = checks.least - checks.usable;
  const { estimate } = model;
  const onExamples =
    estimate?.on === "examples" &&
    `It got ${percent(estimate.accuracy)} ${model.multi_label ? "right in every tag" : "right"} on texts like its examples${estimate.stale ? ", before the latest edits" : ""}. Real tickets are usually harder.`;
  const waiting = model.read_only ? "The checks have not been counted." : "The checks are being counted…";
  return [
    standing && el("div.tiles", routedTile(standing)),
    el(
      "p",
      lacking > 0
        ? `How much it routes rightly is not known yet. That takes ${checks.least} random checks of real tickets, and it has ${checks.usable}.`
        : waiting,
    ),
    onExamples && el("p.muted", onExamples),
  ];
}
