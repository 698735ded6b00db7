"""Whether the estimate and the thresholds that checks give are true of the rest of the traffic."""

import random
from functools import cache
from pathlib import Path
from statistics import fmean

import numpy as np

from hf_retrieval_cls import UsageError, fit, reestimate

from ..accuracy.rivals import logistic_head
from ..harness import MPNET, Benchmark, accuracy, column, run_benchmarks, select
from ..key_cache import KeyCache, reusing_keys
from ..records import Record, spread, table
from ..tasks import Rows, load_splits, local_rows

# The bot has only 397 queries.
CHECKS = {"hint3_sofmattress": (0, 50, 150), "clinc150": (0, 50, 150, 500)}
TARGETS = (70, 80, 90)
DRAWS = 20
OUT_OF_SCOPE = 0.3
KEYS: KeyCache = {}


def examples_and_traffic(data_dir: Path | None, task: str) -> tuple[Rows, Rows]:
    if task != "clinc150":
        return local_rows(data_dir, task, "train"), local_rows(data_dir, task, "test")
    outside = local_rows(data_dir, task, "test_oos")
    inside = round(len(outside) * (1 - OUT_OF_SCOPE) / OUT_OF_SCOPE)
    splits = load_splits(task, data_dir, 5, 13, test_rows=inside)
    return splits.train, splits.test + outside


@cache
def sentence_vectors(data_dir: Path | None, task: str) -> dict[str, np.ndarray]:
    from sentence_transformers import SentenceTransformer

    texts = [row["text"] for rows in examples_and_traffic(data_dir, task) for row in rows]
    return dict(zip(texts, SentenceTransformer(MPNET).encode(texts), strict=True))


def peer_accuracy(vectors: dict[str, np.ndarray], train: Rows, test: Rows) -> float:
    """Score a logistic regression on the same encoder. To it, checks are more training rows and `oos` is a class."""
    head = logistic_head([vectors[row["text"]] for row in train], train)
    return accuracy(head.predict([vectors[row["text"]] for row in test]), test)


def measure(data_dir: Path | None, task: str, checks: int, draw: int) -> Record:
    examples, traffic = examples_and_traffic(data_dir, task)
    shuffled = random.Random(draw).sample(traffic, len(traffic))
    rest = shuffled[checks:]
    with reusing_keys(KEYS):
        model = fit(examples, encoder=MPNET, quality="instant", checks=shuffled[:checks] or None, none_label="oos")
        found = model.predict([row["text"] for row in rest])
    assert model.estimate is not None
    record: Record = {
        "accuracy": accuracy([one.best_label for one in found], rest),
        "estimate": model.estimate["accuracy"],
        "peer": peer_accuracy(sentence_vectors(data_dir, task), examples + shuffled[:checks], rest),
    }
    for target in TARGETS:
        try:
            threshold = reestimate(model, target_precision=target / 100)["target"]["threshold"] or 0.0
        except UsageError:
            record[f"coverage_{target}"] = 0.0
            continue
        # The same rows give the same calibration, so the scores stand.
        abstains = model._parts.store.memory.abstains_on_unfamiliar
        pairs = [(one, row) for one, row in zip(found, rest, strict=True) if not (abstains and one.unfamiliar)]
        right = [one.label == row["label"] for one, row in pairs if one.label is not None and one.score >= threshold]
        record[f"coverage_{target}"] = len(right) / len(rest)
        record[f"precision_{target}"] = fmean(right) if right else None
    return record


def report(records: list[Record]) -> str:
    rows = []
    for task, sizes in CHECKS.items():
        for checks in sizes:
            runs = select(records, task=task, checks=checks)
            kept = [(target, value) for target in TARGETS for value in column(runs, f"precision_{target}")]
            missed = sum(value < target / 100 for target, value in kept)
            figures = [spread(column(runs, name)) for name in ("peer", "accuracy", "estimate")]
            coverages = [spread(column(runs, f"coverage_{target}")) for target in TARGETS]
            rows.append([task, checks or "None", *figures, *coverages, f"{missed} of {len(kept)}"])
    accuracies = ["Logistic regression", "Our accuracy", "Our estimate"]
    titles = [f"Coverage at {target}" for target in TARGETS]
    return table(["Task", "Checks", *accuracies, *titles, "Thresholds that miss"], rows)


CASES = [
    {"task": task, "checks": checks, "draw": draw}
    for task, sizes in CHECKS.items()
    for checks in sizes
    for draw in range(DRAWS if checks else 1)
]
BENCHMARKS = [Benchmark("traffic", CASES, measure, report)]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
