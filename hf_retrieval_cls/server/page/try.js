// Try: type a text, see why it gets its label, and correct it.

import { button } from "./actions.js";
import { explain } from "./api.js";
import { el, empty, fill, named, quoted } from "./dom.js";
import { edit } from "./edits.js";
import { evidence, proposed, verdict, wholeText } from "./evidence.js";
import { model } from "./model.js";
import { pickLabels } from "./picker.js";
import { screenOf, view } from "./views.js";

export function tryScreen() {
  const [first, second] = ["Text", "Second text"].map(textBox);
  let asked = typed();

  function textBox(name) {
    const box = el("textarea", { rows: 3, dir: "auto", placeholder: `${name} to classify`, "aria-label": name });
    box.value = sessionStorage.getItem(name) ?? "";
    // The result goes at once, so that no button is left which would save the text that was there before.
    box.oninput = () => {
      sessionStorage.setItem(name, box.value.slice(0, 100_000));
      asked = {};
      result.stop();
      result.show(asked);
    };
    box.onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      classify();
    };
    return box;
  }

  function typed() {
    return { text: first.value.trim().normalize(), pair: model.pairs ? second.value.trim() : "" };
  }

  function classify() {
    asked = typed();
    return result.refresh();
  }

  async function fetchPrediction(signal) {
    const { text, pair } = asked;
    return text ? { text, pair, ...(await explain(text, pair, { signal })) } : {};
  }

  const result = view("Classifying…", fetchPrediction, draw, { restMs: () => 5000 });
  result.element.setAttribute("aria-live", "polite");
  const hint = el("span.muted.keys", "Enter classifies, and Shift+Enter starts a line.");
  const actions = el("div.actions", el("button.primary", { onclick: classify }, "Classify"), hint);
  const form = el("section.card.stack", first, model.pairs && second, actions);
  return screenOf(el("div.stack", form, result.element), [result], { focus: first });
}

/** Finding the words that mattered takes many times as long as the label, so their marks follow. */
function markedText(text, pair, prediction) {
  const waiting = el("p.muted.small", { "aria-busy": "true" }, "Finding the words that mattered…");
  const area = el("div.stack", wholeText(text, pair, prediction.read), waiting);
  explain(text, pair, { words: true }).then(
    (found) => fill(area, wholeText(text, pair, prediction.read, found.prediction)),
    () => waiting.remove(),
  );
  return area;
}

function draw({ text, pair, prediction, seen }) {
  if (!prediction || prediction.blank)
    return empty("Try a text", el("p", "Classify it to see its class, and the examples behind that."));

  function remember(labels) {
    const body = { texts: [text], text_pairs: [pair], labels: [labels] };
    return edit("POST", "corrections", body, { seen, words: `Saved ${quoted(text)} as ${named(labels)}` });
  }

  const pick = () => pickLabels("The right class", remember, { scores: prediction.scores, current: prediction.labels });
  const actions = el(
    "div.actions",
    button("button.primary", "Correct it", pick),
    button("button", "It is right: remember it", () => remember(proposed(prediction))),
  );
  return [
    el("section.card.stack", !model.read_only && actions, verdict(prediction), markedText(text, pair, prediction)),
    evidence(prediction),
  ];
}
