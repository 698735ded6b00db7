"""`fit` with no options on tasks with few classes, and how near the estimate comes."""

import random
import time
from pathlib import Path
from statistics import fmean

import numpy as np

from hf_retrieval_cls import fit

from ..harness import Benchmark, column, run_benchmarks, select, timed
from ..key_cache import KeyCache, reusing_keys
from ..records import Record, spread, table
from ..tasks import SEEDS, TASKS, Rows, load_splits, local_rows, sample

NAMES = ("amazon_counterfactual", "complaints", "requirements", "cr", "subj", "tweet_offensive", "fomc", "cfpb")
SEEDS_BY_SHOTS = {16: SEEDS[:3], 5: SEEDS[:1]}
UNTRAINED_KEYS: KeyCache = {}


def rows_of(data_dir: Path | None, task: str, shots: int, seed: int) -> tuple[Rows, Rows]:
    if task in TASKS:
        splits = load_splits(task, data_dir, shots, seed, test_rows=1000)
        return splits.train, [row for row in splits.test if row["text"].strip()]
    test = local_rows(data_dir, task, "test")
    return sample(local_rows(data_dir, task, "train"), shots, seed), random.Random(0).sample(test, min(1000, len(test)))


def measure(data_dir: Path | None, task: str, shots: int, seed: int) -> Record:
    train, test = rows_of(data_dir, task, shots, seed)
    model, seconds = timed(lambda: fit(train, disable_tqdm=True), time.process_time)
    is_trained = bool(model._parts.store.memory.report["training"]["steps"])
    with reusing_keys({} if is_trained else UNTRAINED_KEYS):
        found = model.predict([row["text"] for row in test], [row.get("text_pair") for row in test])
    gold = np.array([row["label"] for row in test])
    is_right = gold == [prediction.best_label for prediction in found]
    scores = np.array([prediction.score for prediction in found])
    bins = np.minimum(10 * scores, 9).astype(int)
    return {
        "encoder": model.config.encoder_name,
        "trained": is_trained,
        "balanced": fmean(is_right[gold == label].mean() for label in set(gold)),
        "accuracy": is_right.mean(),
        "ece": np.abs(np.bincount(bins, scores - is_right)).sum() / len(test),
        "estimate": (model.estimate or {})["accuracy"],
        "cpu_seconds": round(seconds, 1),
    }


def report(records: list[Record]) -> str:
    def errors(task: str, shots: int) -> list[float]:
        return [run["estimate"] - run["balanced"] for run in select(records, task=task, shots=shots)]

    scores = {task: column(records, "balanced", task=task, shots=16) for task in NAMES}
    rows = [
        [task, spread(scores[task]), *(spread(errors(task, shots), signed=True) for shots in SEEDS_BY_SHOTS)]
        for task in NAMES
    ]
    mean_errors = [
        fmean(fmean(errors(task, shots)) for task in NAMES if errors(task, shots)) for shots in SEEDS_BY_SHOTS
    ]
    mean_score = fmean(map(fmean, scores.values()))
    rows.append(["Mean", spread([mean_score]), *(spread([error], signed=True) for error in mean_errors)])
    header = ["Task", "Balanced accuracy", "Estimate less accuracy", "The same at 5 shots"]
    many, few = (spread([max(column(records, "ece", shots=shots))]) for shots in SEEDS_BY_SHOTS)
    note = f"The worst calibration error of a run is {many} points at 16 shots, and {few} at 5."
    return f"{table(header, rows)}\n\n{note}"


CASES = [
    {"shots": shots, "task": task, "seed": seed}
    for shots, seeds in SEEDS_BY_SHOTS.items()
    for task in NAMES
    for seed in seeds
    if (task, shots) != ("cfpb", 5)  # its long texts are slow to score
]
BENCHMARKS = [Benchmark("few-classes", CASES, measure, report)]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
