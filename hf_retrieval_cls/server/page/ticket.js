// One ticket under review, and the buttons that answer it.

import { button, fetchButton, ownActions, revert } from "./actions.js";
import { explain } from "./api.js";
import { el, fill, named, quoted } from "./dom.js";
import { evidence, proposed, verdict, wholeText } from "./evidence.js";
import { knownName, pickLabels } from "./picker.js";

/** The buttons are the same for every ticket, and stand above it, so they never move. */
export function answerBar(ticket, answer, undoing, mayAccept) {
  const guess = ticket?.prediction;
  const text = ticket && quoted(ticket.read ?? ticket.text);
  const label = (labels) => answer({ labels }, `Saved ${text} as ${named(labels)}`);
  const accept = () => mayAccept() && label(proposed(guess));
  const none = () => answer({ instead: "none of these" }, `Saved ${text} as none of these`);
  const skip = () => answer({ instead: "skip" }, `Skipped ${text}`);
  const undo = () => ownActions().length > 0 && revert(ownActions().at(-1));

  /** The dialog closes at once for known classes. A new name may be refused, and then must still be there. */
  async function pick() {
    let saving;
    const save = (labels) => (labels.every(knownName) ? void (saving = label(labels)) : label(labels));
    await pickLabels(`The class of ${text}`, save, { scores: guess?.scores, current: guess?.labels });
    await saving;
  }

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

export function ticketCards(ticket) {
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
