// Try: type a text, see why it gets its label, and correct it.

import { explain } from "./api.js";
import { button, el, empty, loader, named } from "./dom.js";
import { evidence, markedText, proposed, verdict } from "./evidence.js";
import { edit, model } from "./model.js";
import { pickLabels } from "./picker.js";

export function tryScreen() {
  const [first, second] = ["Text", "Second text"].map((name) => {
    const box = el("textarea", { rows: 3, dir: "auto", placeholder: `${name} to classify`, "aria-label": name });
    box.value = sessionStorage.getItem(name) ?? "";
    box.oninput = () => sessionStorage.setItem(name, box.value.slice(0, 100_000));
    box.onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      refresh();
    };
    return box;
  });
  const result = el("div.stack", { "aria-live": "polite" });

  const refresh = loader(result, "Classifying…", async () => {
    const [text, pair] = [first.value.trim().normalize(), model.pairs ? second.value.trim() : ""];
    const found = text && (await explain(text, pair));
    if (!found || found.blank)
      return empty("Try a text", el("p", "You will see its label, and the examples behind it."));

    async function remember(labels) {
      if (!labels) return;
      const body = { texts: [text], text_pairs: [pair], labels: [labels] };
      await edit("POST", "corrections", body, `Saved as ${named(labels)}.`);
    }

    const pick = () => pickLabels("The right label", { scores: found.scores, current: found.labels });
    const actions = el(
      "div.actions",
      button("button.primary", "Correct it", () => pick().then(remember)),
      button("button", "It is right: remember it", () => remember(proposed(found))),
    );
    return [
      el("section.card.stack", verdict(found), markedText(text, pair, found), !model.read_only && actions),
      evidence(found),
    ];
  });

  const hint = el("span.muted.keys", "Enter classifies, and Shift+Enter starts a line.");
  const form = el(
    "section.card.stack",
    first,
    model.pairs && second,
    el("div.actions", button("button.primary", "Classify", refresh), hint),
  );
  return { element: el("div.stack", form, result), refresh, focus: first };
}
