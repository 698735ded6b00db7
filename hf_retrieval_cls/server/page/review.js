// Review: one ticket at a time. Doubtful ones teach the model, and random checks between them measure it.

import { button, edit, fetchButton, ownActions, revert } from "./actions.js";
import { explain, read } from "./api.js";
import { counted, el, empty, fill, named, quoted, randomName } from "./dom.js";
import { evidence, proposed, verdict, wholeText } from "./evidence.js";
import { downloadButtons, noInbox, progressLine, stillReading } from "./inbox.js";
import { changes, model } from "./model.js";
import { pickLabels } from "./picker.js";
import { SETTLING_MS, view } from "./views.js";

// Asking again keeps the tickets reserved for this tab.
const RENEW_MS = 30_000;
const READING_MS = 500;
const WAITING_MS = 5000;

let acceptsFrom = 0;

if (!sessionStorage.getItem("reviewer")) sessionStorage.setItem("reviewer", randomName());

export function reviewScreen({ onlyChecks = false } = {}) {
  const query = new URLSearchParams({ reviewer: sessionStorage.getItem("reviewer"), only_checks: onlyChecks });
  const progress = el("section.progress");
  const undoing = el("p.muted.small.one-line");
  let inbox; // the last answer, with the ticket in view first
  let isAhead = false; // the next ticket is shown already, so reading again need not hold the person up
  let keepsTicket = true;

  async function fetchTickets(signal) {
    if (!model.inbox) return {};
    const found = await read(`inbox/tickets?${query}`, { signal });
    const inView = keepsTicket && inbox?.tickets?.[0]?.ticket;
    found.tickets.sort((a, b) => (b.ticket === inView) - (a.ticket === inView));
    keepsTicket = true;
    inbox = found;
    drawProgress();
    tickets.later(found.tickets.length ? RENEW_MS : found.is_ready ? WAITING_MS : READING_MS);
    return found;
  }

  function drawProgress() {
    const bringBack = () =>
      edit("DELETE", "inbox/skips", undefined, { seen: inbox.seen, words: "Brought back the skipped tickets" });
    const mode = el(
      "a.small",
      { href: onlyChecks ? "#review" : "#checks" },
      onlyChecks ? "All tickets" : "Only checks",
    );
    const canBringBack = inbox.skipped > 0 && !model.read_only;
    fill(
      progress,
      progressLine(inbox),
      el(
        "div.actions",
        mode,
        canBringBack && button("button.quiet", "Bring back skipped", bringBack),
        downloadButtons(inbox),
      ),
    );
  }

  /** Only another ticket or another guess is worth moving the page under its reader. */
  function signature(found) {
    const [ticket] = found.tickets ?? [];
    if (ticket) return JSON.stringify([ticket.ticket, ticket.prediction && proposed(ticket.prediction)]);
    return JSON.stringify({ ...found, seen: null });
  }

  /** Another guess for the same ticket changes only what Accept would save, so the other buttons go on working. */
  function settles(old, found) {
    if (old.tickets?.[0]?.ticket !== found.tickets?.[0]?.ticket || !found.tickets?.length) return true;
    acceptsFrom = Date.now() + SETTLING_MS;
    return false;
  }

  function draw(found) {
    if (!found.tickets) return (fill(progress), noInbox());
    const [ticket] = found.tickets;
    const bar = !model.read_only && answerBar(ticket, found.seen, showNext, undoing);
    if (ticket) return [bar, ticketCards(ticket)];
    if (!found.is_ready)
      return stillReading(found, !onlyChecks && el("a", { href: "#checks" }, "Check random tickets meanwhile"));
    return [bar, finished(found, onlyChecks)];
  }

  /** Shows the ticket that was fetched ahead, as soon as the answer to this one is saved. */
  function showNext(answered) {
    const rest = inbox.tickets?.filter((one) => one.ticket !== answered.ticket) ?? [];
    inbox = { ...inbox, tickets: rest };
    isAhead = rest.length > 0;
    tickets.stop(); // what is on its way still has the answered ticket
    if (isAhead) tickets.show(inbox);
    document.getElementById("screen").scrollTo(0, 0);
  }

  function refresh(cause) {
    const last = ownActions().at(-1);
    fill(undoing, last ? `Undo takes back: ${last.words}` : "You have nothing to undo.");
    const follows = isAhead;
    isAhead = false;
    return tickets.refresh(follows ? "others" : cause);
  }

  // A ticket that comes back by an undo goes in front of the one in view.
  const letGo = () => (keepsTicket = false);
  changes.addEventListener("reverted", letGo);

  function stop() {
    changes.removeEventListener("reverted", letGo);
    tickets.stop();
  }

  const tickets = view("Choosing the next ticket…", fetchTickets, draw, { signature, settles });
  return { element: el("div.stack", tickets.element, progress), refresh, stop };
}

/** The buttons are the same for every ticket, and stand above it, so they never move. */
function answerBar(ticket, seen, showNext, undoing) {
  const guess = ticket?.prediction;

  function answer(given, words) {
    const body = { ticket: ticket.ticket, row: ticket.row, ...given };
    return edit("POST", "inbox/answers", body, { seen, words, ifSaved: () => showNext(ticket) });
  }

  const text = ticket && quoted(ticket.read ?? ticket.text);
  const label = (labels) => answer({ labels }, `Saved ${text} as ${named(labels)}`);
  const accept = () => Date.now() >= acceptsFrom && label(proposed(guess));
  const pick = () => pickLabels(`The class of ${text}`, label, { scores: guess?.scores, current: guess?.labels });
  const none = () => answer({ instead: "none of these" }, `Saved ${text} as none of these`);
  const skip = () => answer({ instead: "skip" }, `Skipped ${text}`);
  const undo = () => ownActions().length > 0 && revert(ownActions().at(-1));
  const key = (kind, name, letter, work, isOffered) =>
    button(kind, [name, el("kbd", { "aria-hidden": "true" }, letter)], work, {
      "aria-keyshortcuts": letter,
      disabled: !isOffered,
    });
  const acceptButton = key("button.primary", "Accept", "A", accept, guess);
  if (ticket && !guess) acceptButton.title = "There is no guess to accept here. Choose the class.";
  return el(
    "div.answers",
    el(
      "div.keys-row",
      { role: "group", "aria-label": "Your answer" },
      acceptButton,
      key(guess ? "button" : "button.primary", "Choose", "C", pick, ticket),
      key("button", "None of these", "N", none, ticket),
      key("button", "Skip", "S", skip, ticket),
      key("button", "Undo", "U", undo, true),
    ),
    undoing,
  );
}

function ticketCards(ticket) {
  const guess = ticket.prediction;
  const text = el("div.stack", wholeText(ticket.text, ticket.text_pair, ticket.read));

  async function markWords() {
    const { prediction } = await explain(ticket.text, ticket.text_pair);
    fill(text, wholeText(ticket.text, ticket.text_pair, ticket.read, prediction));
  }

  const cells = [...(ticket.id === undefined ? [] : [["Id", String(ticket.id)]]), ...ticket.columns];
  const columns = cells.map(([name, value]) =>
    el("div", el("dt.text", name), el("dd.text.lines", { dir: "auto" }, value)),
  );
  const check = [
    el("span.chip.none", "Random check"),
    el("span.muted", "Choose the class yourself. The model's guess is hidden, so that your answer can measure it."),
  ];
  return [
    el(
      "section.card.stack",
      { "aria-label": "The ticket", "aria-live": "polite" },
      guess
        ? verdict(guess)
        : el("div.verdict", ticket.is_check ? check : el("span.muted", "The model has no examples to guess by yet.")),
      text,
      columns.length > 0 && el("dl.cells.small", columns),
      guess && el("div", fetchButton("button.link", "Mark the words that mattered", markWords)),
    ),
    guess && evidence(guess),
  ];
}

function finished(inbox, onlyChecks) {
  if (inbox.with_colleagues)
    return empty(
      "The rest is with your colleagues",
      el("p", `They have ${counted(inbox.with_colleagues, "ticket")} open. One that they leave comes to you.`),
    );
  const title = onlyChecks ? "Nothing is left to check" : "Nothing is left to review";
  return empty(
    title,
    el("p", "You can download the labelled table below."),
    el("a", { href: "#overview" }, "See how the model is doing"),
  );
}
