// Review: one ticket at a time. Doubtful ones teach the model, and random checks between them measure it.

import { button, edit, editorHeader, ownActions } from "./actions.js";
import { read } from "./api.js";
import { counted, el, empty, fill, randomName } from "./dom.js";
import { proposed } from "./evidence.js";
import { downloadButtons, noInbox, progressLine, stillReading } from "./inbox.js";
import { changes, model } from "./model.js";
import { answerBar, ticketCards } from "./ticket.js";
import { SETTLING_MS, view } from "./views.js";

// Asking again keeps the tickets reserved for this tab.
const RENEW_MS = 30_000;
const READING_MS = 500;
const WAITING_MS = 5000;

if (!sessionStorage.getItem("reviewer")) sessionStorage.setItem("reviewer", randomName());

export function reviewScreen({ onlyChecks = false } = {}) {
  const query = new URLSearchParams({ reviewer: sessionStorage.getItem("reviewer"), only_checks: onlyChecks });
  const progress = el("section.progress");
  const undoing = el("p.muted.small.one-line");
  let inbox; // the last answer, with the ticket in view first
  let isAhead = false; // the next ticket is shown already, so reading again need not hold the person up
  let acceptsFrom = 0;
  let keepsTicket = true;
  let isSaving = false;

  async function fetchTickets(signal) {
    if (!model.inbox) return {};
    const found = await read(`inbox/tickets?${query}`, { signal });
    if (isSaving) return inbox; // it is read again once that is saved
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
    const bar =
      !model.read_only &&
      answerBar(
        ticket,
        (given, words) => answer(ticket, found.seen, given, words),
        undoing,
        () => Date.now() >= acceptsFrom,
      );
    if (ticket) return [bar, ticketCards(ticket)];
    if (!found.is_ready)
      return stillReading(found, !onlyChecks && el("a", { href: "#checks" }, "Check random tickets meanwhile"));
    return [bar, finished(found, onlyChecks)];
  }

  /** Shows the ticket that was fetched ahead while the answer is saved. If that fails, the answered one comes back. */
  async function answer(ticket, seen, given, words) {
    await editorHeader();
    const rest = inbox.tickets.filter((one) => one.ticket !== ticket.ticket);
    isSaving = true;
    element.ariaBusy = "true";
    if (rest.length) showFirst(rest);
    try {
      isAhead = rest.length > 0;
      await edit("POST", "inbox/answers", { ticket: ticket.ticket, row: ticket.row, ...given }, { seen, words });
    } catch (error) {
      isAhead = false;
      showFirst([ticket, ...rest], true);
      throw Object.assign(error, { retry: () => answer(ticket, seen, given, words) });
    } finally {
      isSaving = false;
      element.ariaBusy = null;
    }
  }

  function showFirst(held, isSettling) {
    inbox = { ...inbox, tickets: held };
    tickets.stop(); // what is on its way has them in the old order
    tickets.show(inbox, isSettling);
    tickets.later(RENEW_MS);
    document.getElementById("screen").scrollTo(0, 0);
  }

  function refresh(cause) {
    const last = ownActions().at(-1);
    fill(undoing, last ? `Undo takes back: ${last.words}` : "You have nothing to undo.");
    const follows = isAhead;
    if (cause !== "others") isAhead = false;
    if (cause === "own") tickets.stop(); // what is on its way may be from before the action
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
  const element = el("div.stack", tickets.element, progress);
  return { element, refresh, stop };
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
