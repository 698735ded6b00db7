"""Large memories: what an answer and an edit cost with up to 100,000 examples."""

import random
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

from hf_retrieval_cls import fit, load
from hf_retrieval_cls.inference.classifier import Classifier
from hf_retrieval_cls.inference.scorer import Scorer
from hf_retrieval_cls.training import weighing
from hf_retrieval_cls.training.plan import k_shot

from ..harness import SMALL, Benchmark, accuracy, run_benchmarks, timed
from ..passes import seconds_in_and_beside_passes
from ..records import Record, table
from ..tasks import SEEDS, Rows, load_splits
from .exports import task_rows

LARGE = 100_000
# Their pools make the largest memory. The tasks that are left out repeat these texts, or have pairs or tags.
JOINED_TASKS = ("banking77", "clinc150", "ag_news", "trec", "sst5", "subj", "cola", "mpqa", "tweet_offensive", "cr")
EVEN_WEIGHTS = dict.fromkeys(("vector", "upper", "middle", "words"), 0.25)


def large_rows(data_dir: Path | None) -> tuple[Rows, Rows]:
    """Return examples and test rows of several tasks. Past their own number, an example joins two of one class."""
    pool: Rows = []
    test: Rows = []
    for task in JOINED_TASKS:
        splits = load_splits(task, data_dir, 5, SEEDS[0], test_rows=500)
        for rows, own in ((pool, splits.pool), (test, splits.test)):
            rows += [{"text": row["text"], "label": f"{task}: {row['label']}"} for row in own if row["text"].strip()]
    pool.sort(key=lambda row: row["label"])
    pairs = [(first, second) for first, second in pairwise(pool) if first["label"] == second["label"]]
    chosen = random.Random(0).sample(pairs, LARGE - len(pool))
    return pool + [first | {"text": f"{first['text']} {second['text']}"} for first, second in chosen], test


def filled_export(rows: Rows, views: str, folder: str) -> Classifier:
    """Fit on a few rows of each class, and add the others to the int8 export, which is quicker."""
    few = k_shot([row["label"] for row in rows], 5, SEEDS[0])
    with patch.object(weighing, "weighed", return_value=(EVEN_WEIGHTS, 0.0)) if views == "even" else nullcontext():
        fit([rows[row] for row in few], encoder=SMALL, quality="instant").export(folder, int8=True)
    model = load(folder)
    if others := [rows[row] for row in np.delete(np.arange(len(rows)), few)]:
        model.add_examples(others)
    return model


def measure(data_dir: Path | None, examples: int, views: str) -> Record:
    few, short = task_rows(data_dir, "banking77", 1000)
    test: Rows = []
    if examples == LARGE:
        rows, test = large_rows(data_dir)
    else:
        pool = [row for row in load_splits("banking77", data_dir, 5, SEEDS[0]).pool if row not in few]
        rows = few + random.Random(0).sample(pool, examples - len(few))
    with TemporaryDirectory() as folder:
        model = filled_export(rows, views, folder)
    texts = [row["text"] for row in short]
    record: Record = {"weights": dict(model._parts.store.memory.kernel.views.weights)}
    for name, calls in {"short": [texts], "single": [[text] for text in texts[:100]]}.items():
        rounds = [seconds_in_and_beside_passes(model, partial(predict_each, model, calls)) for _ in range(4)][1:]
        record[name] = (np.median(rounds, 0) / sum(map(len, calls))).tolist()
    if test:
        record |= beside_an_exact_search(model, test)
    return record | {"edits": edit_seconds(model)}


def predict_each(model: Classifier, calls: list[list[str]]) -> None:
    for texts in calls:
        model.predict(texts)


def beside_an_exact_search(model: Classifier, test: Rows) -> Record:
    parts = model._parts
    encoded = parts.encoder.encode([row["text"] for row in test], [None] * len(test))
    listed = [one.best_label for one in parts.scorer().predictions(encoded)]
    with patch("hf_retrieval_cls.memory.memory.MOST_EXACT_ROWS", 2 * LARGE):
        exact = [one.best_label for one in Scorer(parts.readout, replace(parts.store.memory)).predictions(encoded)]
    changed = float(np.mean(np.array(listed) != np.array(exact)))
    return {"accuracy": accuracy(listed, test), "exact": accuracy(exact, test), "changed": changed, "rows": len(test)}


def edit_seconds(model: Classifier) -> list[float]:
    """Add, relabel, remove and undo, five times over. Each time is that of the edit and of the next answer."""
    seconds = []
    for name in map("new {}".format, range(5)):
        edits: list[Callable[[], object]] = [
            partial(model.add_examples, f"Where is my {name} card?", model.labels[0], ids=name),
            partial(model.relabel, name, model.labels[1]),
            partial(model.remove_examples, name),
            model.undo,
        ]
        seconds += [timed(edit)[1] + timed(lambda: model.predict("Has my card been sent?"))[1] for edit in edits]
    return seconds


def report(records: list[Record]) -> str:
    rows = [
        [
            f"{run['examples']:,}" + (", four views alike" if run["views"] == "even" else ""),
            *(f"{1000 * run[name][1]:.1f}" for name in ("short", "single")),
            f"{np.median(run['edits']):.2f} ({max(run['edits']):.2f})",
            f"{100 * run['changed']:.1f}" if "changed" in run else "",
        ]
        for run in records
    ]
    return table(["Examples", "In batches, ms", "Alone, ms", "An edit, seconds (slowest)", "Labels changed, %"], rows)


CASES = [{"examples": examples, "views": "default"} for examples in (385, 9_900, LARGE)]
BENCHMARKS = [Benchmark("memory-cost", [*CASES, {"examples": LARGE, "views": "even"}], measure, report)]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
