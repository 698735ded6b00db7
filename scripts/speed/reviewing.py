"""The review page at full size: how soon the next ticket comes, and how suspects and topics grow. Needs Chromium."""

import json
import random
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from playwright.sync_api import Page, sync_playwright

from hf_retrieval_cls import fit, load
from hf_retrieval_cls.data.sources import Row
from hf_retrieval_cls.memory.history import MAX_ENTRIES
from hf_retrieval_cls.review.pool import encoded_pool
from hf_retrieval_cls.review.suspects import suspects_of
from hf_retrieval_cls.review.topics import topics

from ..harness import SMALL, Benchmark, median_seconds, run_benchmarks, select
from ..records import Record, table
from ..server import served
from ..tasks import SEEDS, Rows, load_splits

EXAMPLES = 10_000
INBOX_ROWS = 50_000
ANSWERS = 100
# A quick reviewer reads a short ticket for so long. The longer pauses let the server measure meanwhile.
_READING_SECONDS = (1.0, 3.0)
# Clicks a class in the open dialog or else Accept. It gives the milliseconds until another ticket is drawn, and until
# the page says that the answer is saved.
_TIMED_ANSWER = """() => {
  const started = performance.now();
  const untilChanged = (shown, before = shown()) => new Promise((resolve) => {
    const look = () => requestAnimationFrame(shown() && shown() !== before ? stop : look);
    const stop = () => resolve(performance.now() - started);
    look();
  });
  const drawn = untilChanged(() => document.querySelector("blockquote")?.textContent);
  const saved = untilChanged(() => document.querySelector("#message .message:not(.failed)"));
  (document.querySelector("[role=option]") ?? document.querySelector("[aria-keyshortcuts=A]")).click();
  return Promise.all([drawn, saved]);
}"""


def data(data_dir: Path | None) -> tuple[Rows, list[str]]:
    """CLINC150 has too few texts, so each row joins two of one class. Examples and inbox draw on different ones."""
    by_class: dict[str, list[str]] = {}
    for row in load_splits("clinc150", data_dir, 5, SEEDS[0]).pool:
        by_class.setdefault(row["label"], []).append(row["text"])
    generator = random.Random(0)

    def joined(count: int, half: int) -> Rows:
        labels = generator.choices(list(by_class), k=count)
        return [{"text": ". ".join(generator.sample(by_class[own][half::2], 2)), "label": own} for own in labels]

    return joined(EXAMPLES, 0), [row["text"] for row in joined(INBOX_ROWS, 1)]


@contextmanager
def reviewing(folder: Path, inbox: Path) -> Iterator[Page]:
    with served(folder, "--inbox", str(inbox)) as port, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.add_init_script("localStorage.setItem('name', 'benchmark')")
        page.goto(f"http://127.0.0.1:{port}/#review")
        page.locator("blockquote").wait_for(timeout=3_600_000)
        yield page


def answering(data_dir: Path | None) -> Record:
    examples, texts = data(data_dir)
    generator = random.Random(0)
    with TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        inbox = Path(scratch, "inbox.jsonl")
        inbox.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts), encoding="utf-8")
        fit(examples, encoder=SMALL, quality="instant", disable_tqdm=True).export(folder)
        model = load(folder)
        for row in range(MAX_ENTRIES):  # every save also writes the history
            model.relabel(row, examples[row]["label"])
        model.save_pretrained(folder)
        times = []
        with reviewing(folder, inbox) as page:
            for _ in range(ANSWERS):
                time.sleep(generator.uniform(*_READING_SECONDS))
                if page.get_by_role("button", name="Accept").is_disabled():
                    page.keyboard.press("c")
                    page.get_by_role("option").first.wait_for()
                else:
                    page.wait_for_timeout(500)  # Accept waits so long after its guess has changed
                times.append(page.evaluate(_TIMED_ANSWER))
        if load(folder).history()[-1]["id"] != MAX_ENTRIES + ANSWERS:
            raise RuntimeError("Not every answer was saved.")
    return {"drawn": [round(drawn) for drawn, _ in times], "saved": [round(saved) for _, saved in times]}


def growth(data_dir: Path | None) -> Record:
    examples, texts = data(data_dir)
    parts = fit(examples, encoder=SMALL, quality="instant", disable_tqdm=True)._parts
    large = parts.store.memory.only_examples()
    small = large.with_rows(range(EXAMPLES // 10))
    pool = encoded_pool(parts.encoder, [Row(0, text, None, (), None) for text in texts], False)
    tenth = range(INBOX_ROWS // 10)
    small_pool = pool.of(pool.rows[: len(tenth)], pool.encoded.take(tenth))
    work = {
        "suspects_small": lambda: suspects_of(small, most=100),
        "suspects_large": lambda: suspects_of(large, most=100),
        "topics_small": lambda: topics(large, small_pool),
        "topics_large": lambda: topics(large, pool),
    }
    return dict(median_seconds(work, 2))


PARTS = {"answering": answering, "growth": growth}


def measure(data_dir: Path | None, part: str) -> Record:
    return PARTS[part](data_dir)


def report(records: list[Record]) -> str:
    parts = []
    for run in select(records, part="answering"):
        rows = []
        for name, title in {"drawn": "The next ticket is drawn", "saved": "The answer is on disk"}.items():
            times = run[name]
            figures = [f"{value:.0f}" for value in (median(times), np.percentile(times, 95), max(times))]
            rows.append([title, *figures, f"{sum(value <= 300 for value in times)} of {len(times)}"])
        parts.append(table(["From an answer until", "Median, ms", "95th percentile", "Slowest", "Within 300 ms"], rows))
    for run in select(records, part="growth"):
        titles = {"suspects": f"Suspects, {EXAMPLES:,} examples", "topics": f"Topics, {INBOX_ROWS:,} rows"}
        rows = []
        for name, title in titles.items():
            small = run[f"{name}_small"]
            large = run[f"{name}_large"]
            rows.append([title, f"{large:.2f}", f"{small:.2f}", f"{large / small:.1f}"])
        parts.append(table(["", "Seconds", "With a tenth as many", "Ratio"], rows))
    return "\n\n".join(parts)


CASES = [{"part": name} for name in PARTS]
BENCHMARKS = [Benchmark("reviewing", CASES, measure, report)]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
