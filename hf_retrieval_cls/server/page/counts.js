// The chart of what the inbox's tickets are about.

import { read } from "./api.js";
import { card, counted, el, number, percent } from "./dom.js";
import { model } from "./model.js";
import { view } from "./views.js";

const FIRST_SHOWN = 12;
const REST_MS = 10_000;
const READING_MS = 1000;

export function countsView() {
  async function fetchCounts(signal) {
    if (!model.inbox) return {};
    if (!(await read("inbox", { signal })).is_ready) return (counts.later(READING_MS), { isReading: true });
    return read("inbox/counts", { signal });
  }

  const counts = view("Counting the tickets…", fetchCounts, draw, { restMs: (found) => (found.counts ? REST_MS : 0) });
  return counts;
}

function draw({ counts, texts, counted: sample, isReading }) {
  const title = "What the tickets are about";
  if (isReading) return card(title, el("p.muted", "The chart follows once the inbox has been read."));
  if (!counts?.length) return null;
  const widest = Math.max(0.01, ...counts.map((one) => one.interval?.[1] ?? one.share));
  const bars = counts.map((one) => bar(one, widest, sample === texts));
  const rest = bars.slice(FIRST_SHOWN);
  const which =
    sample === texts
      ? `all ${counted(texts, "ticket")}`
      : `a random ${number(sample)} of the ${counted(texts, "ticket")}`;
  const how = counts[0].corrected
    ? `The model's count of ${which}, corrected by ${counted(counts[0].checks, "check")}. The thin line shows where their true share very likely lies.`
    : `The model's own count of ${which}. It may be far off until this inbox has 20 checks of its own.`;
  return card(
    title,
    el("ul.chart", bars.slice(0, FIRST_SHOWN)),
    rest.length > 0 &&
      el("details", el("summary", counted(rest.length, "more class", "more classes")), el("ul.chart", rest)),
    el("p.muted.small", how),
  );
}

function bar({ label, share, interval, texts }, widest, isWhole) {
  const track = el("span.track", { "aria-hidden": "true" }, el("span.bar"), interval && el("span.interval"));
  const [low, high] = interval ?? [];
  for (const [name, value] of Object.entries({ share, low, high }))
    track.style.setProperty(`--${name}`, `${(100 * value) / widest}%`);
  const title = interval ? `Between ${percent(low)} and ${percent(high)}` : "";
  return el(
    "li",
    { title },
    el("span.text", String(label)),
    track,
    el("span.muted", isWhole && `${number(texts)} · `, percent(share)),
  );
}
