// Making a model from a table, or from what its classes mean: in an empty folder, or to start again.

import { button } from "./actions.js";
import { send } from "./api.js";
import { ask } from "./dialogs.js";
import { card, el, empty } from "./dom.js";
import { editorHeader } from "./edits.js";
import { model, origin } from "./model.js";
import { jobProblem, jobProgress, orderJob, showJob } from "./training.js";
import { askForFile } from "./upload.js";
import { screenOf, view } from "./views.js";

const FIRST_ROWS = 3;
const REPLACING =
  "The new model takes the place of the present one, for everyone, without its examples, checks or history. The present one is kept on the server, where whoever runs that can bring it back.";

export function startScreen() {
  const present = origin();
  const replacing = model.is_empty ? {} : { replaces: model.version };
  // The forms are built once, so that what was typed outlasts a failed attempt.
  const forms = el("div.stack", tableCard(replacing), descriptionCard(replacing));

  async function readStart() {
    if (present && origin() !== present) location.hash = "#overview";
    return { job: model.job?.kind === "start" ? model.job : null };
  }

  function draw({ job }) {
    if (job?.state === "running" || (job?.state === "done" && model.is_empty))
      return card("Making your model", job.state === "running" && jobProgress(job));
    const heading = model.is_empty ? el("h2", "Start a new model") : [el("h2", "Start again"), el("p.note", REPLACING)];
    if (model.can_train) return [heading, jobProblem(job), forms];
    const reason = model.read_only ?? "This server lacks the full package, which making a model takes.";
    const title = model.is_empty ? "There is no model here yet" : "This server cannot start again";
    return empty(title, el("p", `${reason} Ask whoever started it.`));
  }

  const start = view("Loading…", readStart, draw);
  return screenOf(start.element, [start]);
}

function tableCard(replacing) {
  const about =
    "A table with a column of texts and a column of their classes. Five or more for each class is a good start.";
  const order = {
    title: "Upload labelled tickets",
    about: replacing.replaces ? REPLACING : about,
    path: "uploads/examples",
    submit: replacing.replaces ? "Replace the model" : "Make the model",
    hasLabels: true,
    fixed: replacing,
  };
  async function make({ path, content }) {
    await send("PUT", path, content, { headers: await editorHeader() });
    await showJob();
  }
  const upload = button("button.primary", "Upload a table", () => askForFile(order, make));
  return card("From tickets that have a class", el("p", about), el("div", upload));
}

function descriptionCard(replacing) {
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
    const order = () => orderJob("POST", "jobs/describe", { classes, ...replacing });
    return replacing.replaces ? ask("Replace the model?", el("p", REPLACING), "Replace the model", order) : order();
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
