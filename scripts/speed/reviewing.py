"""The review page at full size: how soon an answer is on disk, and whether quick keys are lost. Needs Chromium."""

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
from hf_retrieval_cls.memory.history import MAX_ENTRIES

from ..harness import SMALL, Benchmark, run_benchmarks
from ..records import Record, table
from ..server import served
from ..tasks import SEEDS, Rows, load_splits

EXAMPLES = 10_000
INBOX_ROWS = 50_000
ANSWERS = 100
# A quick reviewer reads a short ticket for so long. The longer pauses let the server measure meanwhile.
_READING_SECONDS = (1.0, 3.0)
_KEY_MS = 400
# Clicks a class in the open dialog or else Accept. It gives the milliseconds until another ticket is drawn, and until
# the page says that the answer is saved.
_TIMED_ANSWER = """() => {
  const started = performance.now();
  const text = () => document.querySelector("blockquote")?.textContent;
  const before = text();
  const drawn = new Promise((resolve) => {
    const look = () => requestAnimationFrame(text() && text() !== before ? stop : look);
    const stop = () => resolve(performance.now() - started);
    look();
  });
  const saved = new Promise((resolve) => {
    const observer = new MutationObserver(() => (observer.disconnect(), resolve(performance.now() - started)));
    observer.observe(document.getElementById("news"), { childList: true });
  });
  (document.querySelector("[role=option]") ?? document.querySelector("[aria-keyshortcuts=A]")).click();
  return Promise.all([drawn, saved]);
}"""
# Presses a key on the beat, whatever the page is doing: Accept, or on a check "None of these". It gives the problems
# that the page has shown.
_QUICK_KEYS = """async ([count, milliseconds]) => {
  const started = performance.now();
  const problems = new Set();
  for (let beat = 0; beat < count; beat++) {
    await new Promise((resolve) => setTimeout(resolve, started + beat * milliseconds - performance.now()));
    const key = document.querySelector("[aria-keyshortcuts=A]:enabled") ? "a" : "n";
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key }));
    for (const problem of document.querySelectorAll("#problems span")) problems.add(problem.textContent);
  }
  return [...problems];
}"""


def data(data_dir: Path | None, examples: int) -> tuple[Rows, list[str]]:
    """CLINC150 has too few texts, so each row joins two of one class. Examples and inbox draw on different ones."""
    by_class: dict[str, list[str]] = {}
    for row in load_splits("clinc150", data_dir, 5, SEEDS[0]).pool:
        by_class.setdefault(row["label"], []).append(row["text"])
    generator = random.Random(0)

    def joined(count: int, half: int) -> Rows:
        labels = generator.choices(list(by_class), k=count)
        return [{"text": ". ".join(generator.sample(by_class[own][half::2], 2)), "label": own} for own in labels]

    return joined(examples, 0), [row["text"] for row in joined(INBOX_ROWS, 1)]


@contextmanager
def reviewing(folder: Path, inbox: Path) -> Iterator[Page]:
    with served(folder, "--inbox", str(inbox)) as port, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.add_init_script("localStorage.setItem('name', 'benchmark')")
        page.goto(f"http://127.0.0.1:{port}/#review")
        page.locator("blockquote").wait_for(timeout=3_600_000)
        yield page


def timed_answers(page: Page) -> list[list[float]]:
    generator = random.Random(0)
    times = []
    for _ in range(ANSWERS):
        time.sleep(generator.uniform(*_READING_SECONDS))
        if page.get_by_role("button", name="Accept").is_disabled():
            page.keyboard.press("c")
            page.get_by_role("option").first.wait_for()
        times.append(page.evaluate(_TIMED_ANSWER))
    return times


def measure(data_dir: Path | None, examples: int) -> Record:
    rows, texts = data(data_dir, examples)
    with TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        inbox = Path(scratch, "inbox.jsonl")
        inbox.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts), encoding="utf-8")
        fit(rows, encoder=SMALL, quality="instant", disable_tqdm=True).export(folder)
        model = load(folder)
        for row in range(MAX_ENTRIES):  # every save also writes the history
            model.relabel(row, rows[row]["label"])
        model.save_pretrained(folder)
        with reviewing(folder, inbox) as page:
            times = timed_answers(page)
            problems = page.evaluate(_QUICK_KEYS, [ANSWERS, _KEY_MS])
            page.locator("main [aria-busy=true]").wait_for(state="detached")
        quick_answers = load(folder).history()[-1]["id"] - MAX_ENTRIES - ANSWERS
    return {
        "drawn": [round(drawn) for drawn, _ in times],
        "saved": [round(saved) for _, saved in times],
        "quick_answers": quick_answers,
        "problems": problems,
    }


def report(records: list[Record]) -> str:
    (run,) = records
    rows = []
    for name, title in {"drawn": "The next ticket is drawn", "saved": "The answer is on disk"}.items():
        times = run[name]
        figures = [f"{value:.0f}" for value in (median(times), np.percentile(times, 95), max(times))]
        rows.append([title, *figures, f"{sum(value <= 150 for value in times)} of {len(times)}"])
    times_table = table(["From an answer until", "Median, ms", "95th percentile", "Slowest", "Within 150 ms"], rows)
    return (
        f"{times_table}\n\nOf {ANSWERS} keys pressed {_KEY_MS} ms apart, {run['quick_answers']} were saved as answers."
    )


BENCHMARKS = [Benchmark("reviewing", [{"examples": EXAMPLES}], measure, report)]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
