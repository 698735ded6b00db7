"""Tasks with few classes, with and without training, beside the release before views.

For that release's rows, copy this file into a checkout of it, and run it there with this checkout's `--results-dir`.
"""

import random
import time
from collections import Counter
from itertools import starmap
from pathlib import Path
from statistics import fmean

import numpy as np

from hf_retrieval_cls import fit

from .harness import column, run_benchmark, select
from .key_cache import KeyCache, reusing_keys
from .records import Record, current_commit, spread, table
from .tasks import SEEDS, TASKS, Rows, load_splits, local_rows, sample

RELEASE = "2cca345"
HEADLINE = ("amazon_counterfactual", "complaints", "requirements", "cr", "subj", "tweet_offensive", "fomc", "cfpb")
IN_FLAN = ("sst2", "trec", "qqp")
METHODS = {
    (RELEASE, "instant"): f"`instant`, {RELEASE}",
    ("current", "instant"): "`instant`",
    (RELEASE, None): f"Default, {RELEASE}",
    ("current", None): "Default",
}
UNTRAINED_KEYS: KeyCache = {}


def rows_of(data_dir: Path | None, task: str, shots: int, seed: int) -> tuple[Rows, Rows]:
    if task in TASKS:
        splits = load_splits(task, data_dir, shots, seed, test_rows=1000)
        return splits.train, [row for row in splits.test if row["text"].strip()]
    test = local_rows(data_dir, task, "test")
    return sample(local_rows(data_dir, task, "train"), shots, seed), random.Random(0).sample(test, min(1000, len(test)))


def measure(data_dir: Path | None, version: str, quality: str | None, task: str, shots: int, seed: int) -> Record:
    train, test = rows_of(data_dir, task, shots, seed)
    started = time.process_time()
    model = fit(train, quality=quality, disable_tqdm=True)
    seconds = time.process_time() - started
    is_trained = quality is None and (version == RELEASE or bool(model.parts.store.memory.report["training"]["steps"]))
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


def cases(version: str) -> list[Record]:
    def of(quality: str | None, tasks: tuple[str, ...], shots: int, seeds: tuple[int, ...]) -> list[Record]:
        common = {"version": version, "quality": quality, "shots": shots}
        return [{**common, "task": task, "seed": seed} for task in tasks for seed in seeds]

    if version == RELEASE:
        return of("instant", HEADLINE, 16, SEEDS[:3]) + of(None, HEADLINE + IN_FLAN, 16, SEEDS[:1])
    return [
        *of("instant", HEADLINE + IN_FLAN, 16, SEEDS[:3]),
        *of(None, HEADLINE + IN_FLAN, 16, SEEDS[:3]),
        *of("instant", (*HEADLINE, "massive_es"), 5, SEEDS[:3]),
        *of(None, (*HEADLINE, "massive_es"), 5, SEEDS[:3]),
    ]


def report(records: list[Record]) -> str:
    def runs(version: str, quality: str | None, task: str, shots: int = 16) -> list[Record]:
        return select(records, version=version, quality=quality, task=task, shots=shots)

    def means(name: str, version: str, quality: str | None, shots: int = 16) -> list[float]:
        return [fmean(column(own, name)) for task in HEADLINE if (own := runs(version, quality, task, shots))]

    def scores(task: str) -> list[object]:
        default = runs("current", None, task)
        choices = Counter(
            ("flan" if "flan" in run["encoder"] else run["encoder"].split("/")[1].removeprefix("all-").split("-")[0])
            + ", trained" * run["trained"]
            for run in default
        )
        cells = [spread(column(runs(*method, task), "balanced")) for method in METHODS]
        return [_title(task), *cells, "; ".join(f"{name} ({count})" for name, count in choices.items())]

    def trust(task: str) -> list[object]:
        own = [runs("current", quality, task, shots) for shots in (16, 5) for quality in ("instant", None)]
        errors = [spread([run["estimate"] - run["balanced"] for run in each], signed=True) for each in own]
        both = zip(errors, own, strict=True)
        return [task, *(f"{error}; {100 * fmean(column(each, 'ece')):.1f}" if each else error for error, each in both)]

    def mean_error(quality: str | None, shots: int) -> str:
        estimates, scores = (means(name, "current", quality, shots) for name in ("estimate", "balanced"))
        return f"{100 * (fmean(estimates) - fmean(scores)):+.1f}" if len(scores) == len(HEADLINE) else "not run"

    def overall(name: str, factor: int, digits: int) -> list[str]:
        values = [means(name, *method) for method in METHODS]
        return [f"{factor * fmean(own):.{digits}f}" if len(own) == len(HEADLINE) else "not run" for own in values]

    first = table(
        ["Balanced accuracy", *METHODS.values(), "What the default chose"],
        [
            *map(scores, HEADLINE),
            ["**Mean of these eight**", *overall("balanced", 100, 1), ""],
            ["Mean CPU seconds of `fit`", *overall("cpu_seconds", 1, 0), ""],
            *map(scores, IN_FLAN),
        ],
    )
    settings = [(quality, shots) for shots in (16, 5) for quality in ("instant", None)]
    second = table(
        ["Estimate less score; calibration error", *(f"{quality or 'default'}, {n} shots" for quality, n in settings)],
        [*map(trust, HEADLINE), ["**Mean of these eight**", *starmap(mean_error, settings)], trust("massive_es")],
    )
    return f"{first}\n\n{second}"


def _title(task: str) -> str:
    return f"{task}\\*" if task in IN_FLAN else task


if __name__ == "__main__":
    version = RELEASE if current_commit().startswith(RELEASE) else "current"
    run_benchmark("few-classes", __doc__, cases(version), measure, report)
