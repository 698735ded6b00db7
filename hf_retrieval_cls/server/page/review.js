// Review: one ticket at a time. Doubtful ones teach the model, and random checks between them measure it.

import { button } from "./actions.js";
import { read } from "./api.js";
import { busy, counted, el, empty, fill, quoted, randomName } from "./dom.js";
import { edit, editorHeader, ownActions, revertLast, waitingEdits } from "./edits.js";
import { proposed } from "./evidence.js";
import { downloadButtons, noInbox, progressLine, stillReading } from "./inbox.js";
import { changes, model } from "./model.js";
import { knownName } from "./picker.js";
import { answerBar, ticketCards } from "./ticket.js";
import { view } from "./views.js";

// With so many tickets in hand, a reviewer does not wait for a slow save. Fewer let each answer guide the next ones.
const IN_HAND = 4;
const IN_QUICK_HAND = 10;
const QUICK_MS = 1000;
// Asking again keeps the tickets reserved for this tab.
const RENEW_MS = 30_000;
const READING_MS = 500;
const WAITING_MS = 5000;
const CHOOSING = "Choosing the next ticket…";

if (!sessionStorage.getItem("reviewer")) sessionStorage.setItem("reviewer", randomName());

export function reviewScreen({ onlyChecks = false } = {}) {
  const reviewer = sessionStorage.getItem("reviewer");
  const progress = el("section.progress");
  const undoing = el("p.muted.small.one-line");
  const listening = new AbortController();
  let inbox; // the last answer, with the ticket in view first
  let isReturning = false; // a ticket that comes back by an undo goes in front of the one in view
  let undos = 0;
  let answeredAt = 0;
  let count = IN_HAND;

  const beingSaved = () => waitingEdits().map((order) => order.body?.ticket);
  // Those that were answered since the last request for tickets was sent, which may therefore still list them.
  let answered = new Set();

  async function fetchTickets(signal) {
    if (!model.inbox) return {};
    answered = new Set(beingSaved());
    const { erased } = model;
    const query = new URLSearchParams({ reviewer, only_checks: onlyChecks, count });
    const found = await read(`inbox/tickets?${query}`, { signal });
    const all = found.tickets.map((ticket) => ({ ...ticket, seen: found.seen, erased }));
    const open = all.filter((ticket) => !answered.has(ticket.ticket));
    inbox = { ...found, tickets: isReturning ? open : inViewFirst(open), isWaiting: !open.length && all.length > 0 };
    isReturning = false;
    drawProgress();
    tickets.later(open.length ? RENEW_MS : found.is_ready && !inbox.isWaiting ? WAITING_MS : READING_MS);
    return inbox;
  }

  /** The ticket in view keeps the guess that was seen, unless it was refused, or shows a class or a text that is gone. */
  function inViewFirst(open) {
    const [inView] = inbox?.tickets ?? [];
    const same = open.find((ticket) => ticket.ticket === inView?.ticket);
    if (!same) return open;
    const guess = inView.prediction ? proposed(inView.prediction) : [];
    const isStillGood =
      !inView.wasRefused && inView.erased === same.erased && guess.every((label) => knownName(String(label)));
    return [isStillGood ? inView : same, ...open.filter((ticket) => ticket !== same)];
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

  function drawUndoing() {
    const last = waitingEdits().findLast((order) => !order.undoes) ?? ownActions().at(-1);
    fill(undoing, last ? `Undo takes back: ${last.words}` : "You have nothing to undo.");
    undoing.ariaBusy = waitingEdits().length ? "true" : null;
  }

  /** Only another ticket, or one that was fetched anew, is worth moving the page under its reader. */
  function signature(found) {
    const [ticket] = found.tickets ?? [];
    return JSON.stringify(ticket ? [ticket.ticket, ticket.seen] : { ...found, seen: null });
  }

  function draw(found) {
    if (!found.tickets) return (fill(progress), noInbox());
    const [ticket] = found.tickets;
    const actions = { answer: (given, words) => answer(ticket, given, words), undo, isUndoing: () => undos > 0 };
    const bar = !model.read_only && answerBar(ticket, actions, undoing);
    if (ticket) return [bar, ticketCards(ticket)];
    if (found.isWaiting) return [bar, busy(CHOOSING)];
    if (!found.is_ready)
      return stillReading(found, !onlyChecks && el("a", { href: "#checks" }, "Check random tickets meanwhile"));
    return [bar, finished(found, onlyChecks)];
  }

  /** Shows the next ticket at once, and saves the answer in its turn. If that fails, the answered one comes back. */
  async function answer(ticket, given, words) {
    await editorHeader();
    const others = () => inbox.tickets.filter((one) => one.ticket !== ticket.ticket);
    answered.add(ticket.ticket);
    count = Date.now() - answeredAt < QUICK_MS ? IN_QUICK_HAND : IN_HAND;
    answeredAt = Date.now();
    showFirst(others());
    try {
      const body = { ticket: ticket.ticket, row: ticket.row, ...given };
      await edit("POST", "inbox/answers", body, { seen: ticket.seen, words });
    } catch (error) {
      answered.delete(ticket.ticket);
      showFirst([{ ...ticket, wasRefused: true }, ...others()], true);
      // Several answers may be on their way, and each needs a message with its own "Try again".
      if (error.kind === "unanswered") error.message += ` It was your answer to ${quoted(ticket.text)}.`;
      throw Object.assign(error, { retry: () => answer(ticket, given, words) });
    }
  }

  async function undo() {
    undos++;
    await revertLast().finally(() => undos--);
  }

  function showFirst(held, isUnasked) {
    inbox = { ...inbox, tickets: held, isWaiting: !held.length };
    tickets.show(inbox, { isUnasked });
    document.getElementById("screen").scrollTo(0, 0);
  }

  function refresh() {
    drawUndoing();
    return tickets.refresh(isReturning || !inbox ? "own" : "others");
  }

  function stop() {
    listening.abort();
    tickets.stop();
  }

  changes.addEventListener("reverted", () => (isReturning = true), { signal: listening.signal });
  changes.addEventListener("waiting", drawUndoing, { signal: listening.signal });
  // The buttons are the same for every ticket, so one that comes unasked must not get a key meant for the last.
  const tickets = view(CHOOSING, fetchTickets, draw, { signature, alwaysSettles: true });
  return { element: el("div.stack", tickets.element, progress), refresh, stop };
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
