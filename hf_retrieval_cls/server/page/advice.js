// The one thing that is most worth doing now.

import { counted, el } from "./dom.js";
import { checksAge } from "./figures.js";
import { downloadButtons, uploadButton } from "./inbox.js";
import { model } from "./model.js";
import { improveButton } from "./training.js";

const LEAST_TO_IMPROVE = 50;

const link = (href, words) => el("a.button.primary", { href }, words);

/** The first of these that applies, as a title, a reason and a control. */
function advice({ checks, inbox, mayChoose, labelled_since_training: labelled }, showChoices) {
  if (!inbox)
    return [
      "Upload your tickets",
      "The model is measured on real tickets, and learns from them.",
      uploadButton("button.primary"),
    ];
  const canCheck = inbox.checks_left > 0;
  const check = link("#checks", "Check tickets");
  if (model.promise === "withdrawn") return adviceOnNewTraffic(checks, inbox, canCheck && check);
  if (checks.usable < checks.least && canCheck)
    return [
      `Check ${counted(checks.least - checks.usable, "ticket")}`,
      "They are picked at random, and your answers show how good the model really is.",
      check,
    ];
  if (checks.usable < checks.least && inbox.id === "collected")
    return [
      "Wait for traffic, or upload tickets",
      `It takes ${checks.least} checks to measure the model, and the collected traffic has none to give yet.`,
      uploadButton("button.primary"),
    ];
  if (checks.usable < checks.least)
    return [
      "Upload more tickets",
      `It takes ${checks.least} checks to measure the model, and this inbox has none left.`,
      uploadButton("button.primary"),
    ];
  if (model.checks?.age_days > checks.fresh_days)
    return [
      "Check recent tickets",
      `The newest check is from ${checksAge()}, and tickets change. Upload recent ones, and check some.`,
      [uploadButton("button.primary"), canCheck && link("#checks", "Check tickets")],
    ];
  if (mayChoose)
    return [
      "Choose how careful it should be",
      "It now routes a ticket however unsure it is. It can leave the unsure ones to a person.",
      el("button.primary", { onclick: showChoices }, "See the choices"),
    ];
  if (labelled >= LEAST_TO_IMPROVE && model.can_train && model.job?.state !== "running")
    return [
      "Let it learn more deeply",
      `${counted(labelled, "ticket has", "tickets have")} been labelled since it was last trained.`,
      improveButton("button.primary"),
    ];
  if (inbox.labelled + inbox.skipped < inbox.rows - inbox.blank) {
    const checksToo = checks.fresh < checks.enough ? " The random checks among them make the figures surer." : "";
    return [
      "Review tickets",
      `The ones that the model doubts teach it most.${checksToo}`,
      link("#review", "Review tickets"),
    ];
  }
  return ["Download the table", "Every ticket of this inbox has been seen.", downloadButtons(inbox, "button.primary")];
}

function adviceOnNewTraffic(checks, inbox, check) {
  const isInInbox = inbox.id === "collected" || model.standings.inbox?.is_withdrawn;
  const { lacking } = checks;
  if (lacking <= 0) return ["Wait a moment", "The new checks are being counted."];
  if (isInInbox && inbox.checks_left >= lacking)
    return [`Check ${counted(lacking, "ticket")}`, "These tickets differ from those that were checked.", check];
  const reason = isInInbox
    ? `These tickets need ${counted(lacking, "more check")}, and this inbox has too few.`
    : "The latest traffic differs from the tickets that were checked, and this inbox is not like it. To check that traffic itself, delete any uploaded inbox.";
  return ["Upload recent tickets", reason, uploadButton("button.primary")];
}

export function adviceCard(overview, showChoices) {
  const [title, reason, control] = advice(overview, showChoices);
  return el(
    "section.card.advice",
    { "aria-label": "Most worth doing now" },
    el("div", el("p.muted.small", "Most worth doing now"), el("h2", title), el("p", reason)),
    el("div.actions", control),
  );
}
