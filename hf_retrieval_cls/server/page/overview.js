// Overview: how the model is doing, and what is worth doing about it.

import { adviceCard } from "./advice.js";
import { read } from "./api.js";
import { countsView } from "./counts.js";
import { card, counted, el, number } from "./dom.js";
import { eraseButton } from "./erase.js";
import { figuresCard } from "./figures.js";
import { deleteButton, downloadButtons, progressLine, uploadButton } from "./inbox.js";
import { addTableButton } from "./labels.js";
import { model } from "./model.js";
import { hasChoice, precisionView } from "./precision.js";
import { improveCard, readJob } from "./training.js";
import { screenOf, view } from "./views.js";

const READING_MS = 1000;

export function overviewScreen() {
  const counts = countsView();
  const choices = precisionView();

  function showChoices() {
    choices.element.scrollIntoView({ block: "start" });
    choices.element.querySelector("button")?.focus({ preventScroll: true });
  }

  async function fetchStanding(signal) {
    const overview = await read("overview", { signal });
    overview.mayChoose = !overview.has_chosen_threshold && model.promise === "holds" && (await hasChoice(signal));
    if (overview.inbox && !overview.inbox.is_ready) standing.later(READING_MS);
    return {
      ...overview,
      estimate: model.estimate,
      state: [model.needs_measuring, model.job?.state, model.inbox_stamp, model.promise, model.standings],
    };
  }

  const drawStanding = (overview) => [
    !model.read_only && adviceCard(overview, showChoices),
    figuresCard(overview),
    overview.inbox && inboxCard(overview.inbox),
  ];
  const standing = view("Loading…", fetchStanding, drawStanding);
  const training = view("Loading…", readJob, (job) => [improveCard(job), !model.read_only && examplesCard()]);
  const views = [standing, counts, choices, training];
  return screenOf(
    el(
      "div.stack",
      views.map((one) => one.element),
    ),
    views,
  );
}

function examplesCard() {
  const again = model.can_train && el("a.button", { href: "#start" }, "Start again");
  return card(
    "Change what it knows",
    model.job?.kind === "start" && model.job.state === "running" && el("p.note", "A new model is being made."),
    el("div.actions", addTableButton("button"), eraseButton("button", "Erase a text"), again),
  );
}

function inboxCard(inbox) {
  const reading =
    !inbox.is_ready && el("p.muted", `Reading it: ${number(inbox.encoded)} of ${counted(inbox.rows, "ticket")}…`);
  return card(
    "The inbox",
    progressLine(inbox),
    reading,
    el("div.actions", uploadButton(), downloadButtons(inbox), deleteButton()),
  );
}
