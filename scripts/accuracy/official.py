"""The official few-shot splits of Banking77 and CLINC150, scored on the whole test sets."""

import random
import time
from pathlib import Path

from hf_retrieval_cls import fit

from ..harness import Benchmark, accuracy, column, predicted_labels, run_benchmarks, select, timed
from ..key_cache import KeyCache, reusing_keys
from ..records import Record, spread, table
from ..tasks import Rows, local_rows

SPLITS = [(task, shots) for task in ("banking77", "clinc150") for shots in (5, 10)]
METHODS = {
    "instant": '`quality="instant"`',
    "unlabelled": "The same, with 3,000 unlabelled texts",
    "default": "`fit` with no options",
}
# From the README of jianguoz/Few-Shot-Intent-Detection, in the order of SPLITS.
PUBLISHED = {
    "Published: ICDA, the best listed": (84.0, 89.8, 92.6, 94.8),
}
UNTRAINED_KEYS: KeyCache = {}


def unlabelled_texts(pool: Rows, test: Rows) -> list[str]:
    """Draw 3,000 texts from the pool, and drop those that are in the test set too."""
    tested = {row["text"].casefold() for row in test}
    texts = [row["text"] for row in random.Random(0).sample(pool, 3000)]
    return [text for text in texts if text.casefold() not in tested]


def measure(data_dir: Path | None, method: str, task: str, shots: int) -> Record:
    train, pool, test = (local_rows(data_dir, task, name) for name in (f"official-{shots}", "train", "test"))
    if method == "unlabelled":
        with reusing_keys(UNTRAINED_KEYS):
            model = fit(train, quality="instant", unlabelled=unlabelled_texts(pool, test), disable_tqdm=True)
            return {"accuracy": accuracy(predicted_labels(model, test), test)}
    quality = "instant" if method == "instant" else None
    model, seconds = timed(lambda: fit(train, quality=quality, disable_tqdm=True), time.process_time)
    with reusing_keys(UNTRAINED_KEYS if method == "instant" else {}):
        score = accuracy(predicted_labels(model, test), test)
    return {
        "encoder": model.config.encoder_name,
        "accuracy": score,
        "estimate": (model.estimate or {})["accuracy"],
        "cpu_seconds": round(seconds, 1),
    }


def report(records: list[Record]) -> str:
    def cell(method: str, task: str, shots: int) -> str:
        wanted = {"method": method, "task": task, "shots": shots}
        seconds = "".join(f" ({value:.0f} s)" for value in column(records, "cpu_seconds", **wanted))
        return spread(column(records, "accuracy", **wanted)) + seconds

    rows = [
        [title, *(cell(method, *split) for split in SPLITS)]
        for method, title in METHODS.items()
        if select(records, method=method)
    ]
    rows += [[title, *map(str, figures)] for title, figures in PUBLISHED.items()]
    header = ["Accuracy", *(f"{task}, {shots} shots" for task, shots in SPLITS)]
    return table(header, rows)


CASES = [{"method": method, "task": task, "shots": shots} for method in METHODS for task, shots in SPLITS]
BENCHMARKS = [Benchmark("official", CASES, measure, report)]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
