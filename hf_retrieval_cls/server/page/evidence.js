// One prediction: its answer, the words that mattered, the scores, and the examples for and against.

import { chips, el, listedText, percent, userText } from "./dom.js";
import { SOURCE_MARKS, model } from "./model.js";

const SCORES_SHOWN = 5;
// A word is marked if leaving it out moves the score by this much, and by a fifth of the most that any word does.
const LEAST_EFFECT = 0.01;

/** What accepting a prediction means. Under the threshold, a single label is still the best guess. */
export const proposed = (found) => (model.multi_label ? found.labels : [found.best_label]);

export function verdict(found) {
  const flag = (text) => el("span.chip.warning", text);
  const isLeft = found.abstained && !model.multi_label && found.abstain_reason !== "none of these";
  return el(
    "div.verdict",
    el("span.muted", "The model says"),
    chips(proposed(found)),
    !model.multi_label && el("b", percent(found.score)),
    isLeft && flag("not sure enough to route"),
    found.abstained && found.parent && flag(`likely ${found.parent}`),
    found.unfamiliar && flag("unlike the examples"),
    found.truncated && flag("too long to read in full"),
  );
}

/** A text in full. Of a mail, the part that the model read stands first, with any words that mattered marked. */
export function wholeText(whole, pair, read, found) {
  const { parts, hasMarks } = marked(read ?? whole, found);
  const legend = hasMarks && [el("mark.for", "For"), " and ", el("mark.against", "against"), ` ${found.best_label}`];
  const isMail = Boolean(read) && read !== whole;
  return [
    isMail && el("h2.minor", "What the model reads"),
    el("blockquote", userText(parts, pair)),
    legend && el("p.small.text", legend),
    !hasMarks && found?.words.length > 0 && el("p.muted.small", "No word moves the score much by itself."),
    isMail && [el("h2.minor", "The whole text"), el("div.mail", userText(whole))],
  ];
}

function marked(text, found) {
  if (!found?.words.length) return { parts: text, hasMarks: false };
  const strongest = Math.max(...found.words.map(([, effect]) => Math.abs(effect)));
  const parts = [];
  let done = 0;
  let next = found.passage ? Math.max(0, text.indexOf(found.passage)) : 0;
  for (const [word, effect] of found.words) {
    const start = text.indexOf(word, next);
    if (start < 0) continue;
    next = start + word.length;
    if (Math.abs(effect) < Math.max(LEAST_EFFECT, strongest / 5)) continue;
    const title = `Without it, ${found.best_label} scores ${percent(Math.abs(effect))} ${effect > 0 ? "less" : "more"}`;
    const mark = el(effect > 0 ? "mark.for" : "mark.against", { title }, word);
    mark.style.setProperty("--strength", `${Math.round(15 + (25 * Math.abs(effect)) / strongest)}%`);
    parts.push(text.slice(done, start), mark);
    done = next;
  }
  return { parts: [...parts, text.slice(done)], hasMarks: parts.length > 0 };
}

export function evidence(found) {
  const tags = Object.entries(found.tag_neighbors);
  const reasons = tags.length ? tags : [[found.best_label, found.neighbors]];
  const hasRival = !reasons.some(([label]) => String(label) === String(found.runner_up));
  const rival = model.multi_label ? "Not given" : "Against";
  return el(
    "div.columns",
    scores(found),
    el(
      "section.card",
      reasons.map(([label, neighbors]) => examples(`For: ${label}`, neighbors)),
      hasRival && examples(`${rival}: ${found.runner_up}`, found.runner_up_neighbors),
    ),
  );
}

function scores(found) {
  const ranked = Object.entries(found.scores).sort((a, b) => b[1] - a[1]);
  const rows = ranked.slice(0, Math.max(SCORES_SHOWN, found.labels.length + 2)).map(([label, score]) => {
    const bar = el("progress", { value: score, "aria-label": label });
    return el("li", el("span.text", label), el("span.muted", percent(score)), bar);
  });
  return el("section.card", el("h2.minor", "Scores"), el("ul.scores", rows));
}

function examples(title, neighbors) {
  const rows = neighbors.slice(0, 3).map((one) => {
    const source = one.kind === "example" ? `id ${one.id}` : "the class's description";
    const mark = SOURCE_MARKS[one.source] ? ` · ${SOURCE_MARKS[one.source]}` : "";
    const about = `${source}${mark} · similarity ${one.similarity.toFixed(2)}`;
    return el("li", listedText(one.text, one.text_pair), el("div.muted.small.text", about));
  });
  return [el("h2.minor.text", title), rows.length ? el("ul.rows", rows) : el("p.muted", "It has no example to show.")];
}
