"""Tasks with few classes, with and without training, and how near the estimate comes."""

import random
import time
from collections import Counter
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import fmean

import numpy as np

from hf_retrieval_cls import fit

from ..harness import Benchmark, Case, column, run_benchmarks, select, timed
from ..key_cache import KeyCache, reusing_keys
from ..records import Record, spread, table
from ..tasks import SEEDS, TASKS, Rows, load_splits, local_rows, sample

IN_MEAN = ("amazon_counterfactual", "complaints", "requirements", "cr", "subj", "tweet_offensive", "fomc", "cfpb")
IN_FLAN = ("sst2", "trec", "qqp")
QUALITIES = {"instant": "`instant`", None: "Default"}
SETTINGS = [(quality, shots) for shots in (16, 5) for quality in QUALITIES]
UNTRAINED_KEYS: KeyCache = {}


def rows_of(data_dir: Path | None, task: str, shots: int, seed: int) -> tuple[Rows, Rows]:
    if task in TASKS:
        splits = load_splits(task, data_dir, shots, seed, test_rows=1000)
        return splits.train, [row for row in splits.test if row["text"].strip()]
    test = local_rows(data_dir, task, "test")
    return sample(local_rows(data_dir, task, "train"), shots, seed), random.Random(0).sample(test, min(1000, len(test)))


def measure(data_dir: Path | None, quality: str | None, task: str, shots: int, seed: int) -> Record:
    train, test = rows_of(data_dir, task, shots, seed)
    model, seconds = timed(lambda: fit(train, quality=quality, disable_tqdm=True), time.process_time)
    is_trained = quality is None and bool(model._parts.store.memory.report["training"]["steps"])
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


def cases() -> Iterator[Case]:
    for (quality, shots), task in product(SETTINGS, IN_MEAN + IN_FLAN):
        if task in IN_FLAN and shots == 5:
            continue
        has_one_seed = task in IN_FLAN or (quality, shots) == (None, 5)
        for seed in SEEDS[: 1 if has_one_seed else 3]:
            yield {"quality": quality, "shots": shots, "task": task, "seed": seed}


def mean_of_tasks(records: list[Record], name: str, quality: str | None, shots: int) -> float:
    return fmean(fmean(column(records, name, quality=quality, task=task, shots=shots)) for task in IN_MEAN)


def choices(runs: list[Record]) -> str:
    """Count the encoders that `fit` chose in these runs."""
    names = [
        next(name for name in ("flan", "mpnet", "nli", "MiniLM") if name in run["encoder"])
        + ", trained" * run["trained"]
        for run in runs
    ]
    return "; ".join(f"{name} ({count})" for name, count in Counter(names).items())


def score_table(records: list[Record]) -> str:
    def row(task: str, title: str) -> list[str]:
        runs = select(records, task=task, shots=16)
        scores = [spread(column(runs, "balanced", quality=quality)) for quality in QUALITIES]
        return [title, *scores, choices(select(runs, quality=None))]

    mean_scores = [spread([mean_of_tasks(records, "balanced", quality, 16)]) for quality in QUALITIES]
    mean_seconds = mean_of_tasks(records, "cpu_seconds", None, 16)
    rows = [
        *(row(task, task) for task in IN_MEAN),
        ["**Mean of these eight**", *mean_scores, ""],
        ["Mean CPU seconds of `fit`", "", f"{mean_seconds:.0f}", ""],
        *(row(task, f"{task}\\*") for task in IN_FLAN),
    ]
    return table(["Balanced accuracy", *QUALITIES.values(), "What the default chose"], rows)


def estimate_table(records: list[Record]) -> str:
    def cell(task: str, quality: str | None, shots: int) -> str:
        runs = select(records, quality=quality, task=task, shots=shots)
        error = spread([run["estimate"] - run["balanced"] for run in runs], signed=True)
        return f"{error} ({100 * fmean(column(runs, 'ece')):.1f})"

    def mean_error(quality: str | None, shots: int) -> str:
        estimate, score = (mean_of_tasks(records, name, quality, shots) for name in ("estimate", "balanced"))
        return spread([estimate - score], signed=True)

    rows = [[task, *(cell(task, *setting) for setting in SETTINGS)] for task in IN_MEAN]
    rows.append(["**Mean of these eight**", *(mean_error(*setting) for setting in SETTINGS)])
    titles = [f"{QUALITIES[quality]}, {shots} shots" for quality, shots in SETTINGS]
    return table(["Estimate less score (calibration error)", *titles], rows)


def report(records: list[Record]) -> str:
    return f"{score_table(records)}\n\n{estimate_table(records)}"


BENCHMARKS = [Benchmark("few-classes", list(cases()), measure, report)]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
