// One ticket under review, and the buttons that answer it.

import { attempt, fetchButton, hindrance } from "./actions.js";
import { explain } from "./api.js";
import { el, fill, named, quoted } from "./dom.js";
import { eraseButton } from "./erase.js";
import { evidence, proposed, verdict, wholeText } from "./evidence.js";
import { refuse } from "./messages.js";
import { knownName, pickLabels } from "./picker.js";

/** The buttons are the same for every ticket, and stand above it, so they never move. None waits for a save. */
export function answerBar(ticket, { answer, undo, isUndoing }, undoing) {
  const guess = ticket?.prediction;
  const text = ticket && quoted(ticket.read ?? ticket.text);
  const label = (labels) => answer({ labels }, `Saved ${text} as ${named(labels)}`);
  const none = () => answer({ instead: "none of these" }, `Saved ${text} as none of these`);
  const skip = () => answer({ instead: "skip" }, `Skipped ${text}`);

  /** The dialog closes at once for known classes. A new name may be refused, and then must still be there. */
  async function pick() {
    let saving;
    const save = (labels) => (labels.every(knownName) ? void (saving = label(labels)) : label(labels));
    await pickLabels(`The class of ${text}`, save, { scores: guess?.scores, current: guess?.labels });
    await saving;
  }

  /** `lack` says why the button is not offered, if so. */
  function key(kind, name, letter, work, lack) {
    const properties = { type: "button", "aria-keyshortcuts": letter, disabled: Boolean(lack) };
    const element = el(kind, properties, name, el("kbd", { "aria-hidden": "true" }, letter));
    const changing = () => (isUndoing() ? "a ticket is being taken back" : hindrance(element));
    element.whyNot = () => lack || (work !== undo && changing());
    element.onclick = (event) => {
      const why = event.detail > 1 ? "a double click counts once" : element.whyNot();
      if (why) refuse(`A click on ${name}`, why);
      else attempt(work);
    };
    return element;
  }

  const noTicket = !ticket && "no ticket is in view";
  const noGuess = noTicket || (!guess && "this ticket shows no guess to accept");
  const choose = key(guess ? "button" : "button.primary", "Choose", "C", pick, noTicket);
  choose.ariaHasPopup = "dialog";
  return el(
    "div.answers",
    el(
      "div.keys-row",
      { role: "group", "aria-label": "Your answer" },
      key("button.primary", "Accept", "A", () => label(proposed(guess)), noGuess),
      choose,
      key("button", "None of these", "N", none, noTicket),
      key("button", "Skip", "S", skip, noTicket),
      key("button", "Undo", "U", undo),
    ),
    undoing,
  );
}

export function ticketCards(ticket) {
  const guess = ticket.prediction;
  const text = el("div.stack", wholeText(ticket.text, ticket.text_pair, ticket.read));

  async function markWords() {
    const { prediction } = await explain(ticket.text, ticket.text_pair, { words: true });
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
      el(
        "div.actions.apart",
        el("span", guess && fetchButton("button.link", "Mark the words that mattered", markWords)),
        eraseButton("button.link.danger", "Erase this text", ticket.text),
      ),
    ),
    guess && evidence(guess),
  ];
}
