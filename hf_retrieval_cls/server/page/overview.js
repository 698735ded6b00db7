// Overview: how the model is doing, and what is worth doing about it.

import { adviceCard } from "./advice.js";
import { read } from "./api.js";
import { countsView } from "./counts.js";
import { card, counted, el, number } from "./dom.js";
import { figuresCard, measured } from "./figures.js";
import { deleteButton, downloadButtons, progressLine, uploadButton } from "./inbox.js";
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
    overview.mayChoose = !overview.has_chosen_threshold && measured() && (await hasChoice(signal));
    if (overview.inbox && !overview.inbox.is_ready) standing.later(READING_MS);
    return {
      ...overview,
      estimate: model.estimate,
      state: [model.needs_measuring, model.job?.state, model.inbox_stamp],
    };
  }

  const drawStanding = (overview) => [
    !model.read_only && adviceCard(overview, showChoices),
    figuresCard(overview),
    overview.inbox && inboxCard(overview.inbox),
  ];
  const standing = view("Loading…", fetchStanding, drawStanding);
  // Only the state counts as a change here, so that a step of progress does not hold up the Stop button.
  const training = view("Loading…", readJob, improveCard, {
    settles: (old, now) => old?.job?.state !== now.job?.state,
  });
  const views = [standing, counts, choices, training];
  return screenOf(
    el(
      "div.stack",
      views.map((one) => one.element),
    ),
    views,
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
