// The first screen of an empty folder: making a model from a table, or from what its classes mean.

import { button } from "./actions.js";
import { card, el, empty } from "./dom.js";
import { model } from "./model.js";
import { jobProblem, jobProgress, orderJob, showJob } from "./training.js";
import { askForFile } from "./upload.js";
import { screenOf, view } from "./views.js";

const FIRST_ROWS = 3;

export function startScreen() {
  // The forms are built once, so that what was typed outlasts a failed attempt.
  const forms = el("div.stack", tableCard(), descriptionCard());

  function draw({ job }) {
    if (job?.state === "running" || job?.state === "done")
      return card("Making your model", job.state === "running" && jobProgress(job));
    if (model.can_train) return [el("h2", "Start a new model"), jobProblem(job), forms];
    const reason = model.read_only ?? "This server lacks the full package, which making a model takes.";
    return empty("There is no model here yet", el("p", `${reason} Ask whoever started it.`));
  }

  const start = view("Loading…", async () => ({ job: model.job }), draw, { settles: () => false });
  return screenOf(start.element, [start]);
}

function tableCard() {
  const about =
    "A table with a column of texts and a column of their classes. Five or more for each class is a good start.";
  const order = {
    title: "Upload labelled tickets",
    about,
    path: "uploads/examples",
    submit: "Make the model",
    hasLabels: true,
  };
  const upload = button("button.primary", "Upload a table", () => askForFile(order, showJob));
  return card("From tickets that have a class", el("p", about), el("div", upload));
}

function descriptionCard() {
  const rows = el("div.stack");

  function addRow() {
    const place = rows.children.length + 1;
    const name = el("input", { placeholder: "Name, such as Billing", "aria-label": `Name of class ${place}` });
    const meaning = el("input", { placeholder: "What belongs there", "aria-label": `Description of class ${place}` });
    rows.append(el("div.described", name, meaning));
    return name;
  }

  function make() {
    const typed = [...rows.children].map((row) => [...row.children].map((input) => input.value.trim()));
    const classes = typed.filter((row) => row.some(Boolean)).map(([label, description]) => ({ label, description }));
    return orderJob("POST", "jobs/describe", { classes });
  }

  for (let row = 0; row < FIRST_ROWS; row++) addRow();
  const more = el("button", { onclick: () => addRow().focus() }, "Another class");
  const about =
    "Name at least two classes, and say in a few words what belongs to each. The model gets better as you review tickets.";
  return card(
    "From a description of each class",
    el("p", about),
    rows,
    el("div.actions", button("button.primary", "Make the model", make), more),
  );
}
