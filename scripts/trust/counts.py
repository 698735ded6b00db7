"""How far `count` is from each class's true share, and how often its intervals cover that, with 150 checks."""

import random
from collections import Counter
from pathlib import Path
from statistics import fmean, stdev

from hf_retrieval_cls import count, fit

from ..harness import SMALL, Benchmark, run_benchmarks
from ..key_cache import KeyCache, reusing_keys
from ..records import Record, table
from ..tasks import Rows, load_splits, local_rows

TASKS = {
    "hint3_sofmattress": "hint3_sofmattress",
    "banking77": "banking77, 5 shots",
    "ag_news": "ag_news, class names alone",
    "go_emotions": "go_emotions, tags, 200 rows",
}
WAYS = {"predictions": "Predictions", "checks": "Checks alone", "count": "`count`"}
DRAWS = 40
CHECKS = 150
SMALL_SHARE = 0.05
KEYS: KeyCache = {}


def labels_of(row: Record) -> list[str]:
    return row["labels"] if "labels" in row else [row["label"]]


def in_draws(texts: Rows, **options: object) -> Record:
    """Count the same table after each of several draws of checks. `options` go to `fit`."""
    true = Counter(label for row in texts for label in labels_of(row))
    errors: dict[str, list[float]] = {way: [] for way in WAYS}
    covered: list[tuple[float, bool]] = []
    with reusing_keys(KEYS):
        model = fit(encoder=SMALL, quality="instant", **options)  # type: ignore[arg-type]
        for draw in range(DRAWS):
            checks = random.Random(draw).sample(texts, CHECKS)
            labels = [row["labels"] if "labels" in row else row["label"] for row in checks]
            model.add_examples([row["text"] for row in checks], labels, source="check")
            found = {str(item["label"]): item for item in count(model, [row["text"] for row in texts])}
            model.undo()
            checked = Counter(label for row in checks for label in labels_of(row))
            shares = {
                "predictions": {label: item["predicted"] / len(texts) for label, item in found.items()},
                "checks": {label: checked[label] / CHECKS for label in found},
                "count": {label: item["share"] for label, item in found.items()},
            }
            for way, own in shares.items():
                gaps = [abs(own.get(label, 0) - true[label] / len(texts)) for label in {*own, *true}]
                errors[way].append(sum(gaps) / 2)
            for label, item in found.items():
                low, high = item["interval"] or (1, 0)
                covered.append((true[label] / len(texts), low - 1e-9 <= true[label] / len(texts) <= high + 1e-9))
    small = [is_covered for share, is_covered in covered if share < SMALL_SHARE]
    return {
        **{way: [fmean(own), stdev(own)] for way, own in errors.items()},
        "covered": fmean(is_covered for _, is_covered in covered),
        "covered_small": fmean(small) if small else None,
        "texts": len(texts),
    }


def measure(data_dir: Path | None, task: str) -> Record:
    if task == "hint3_sofmattress":
        return in_draws(local_rows(data_dir, task, "test"), data=local_rows(data_dir, task, "train"), none_label="oos")
    if task == "go_emotions":
        examples = random.Random(13).sample(local_rows(data_dir, task, "train"), 200)
        return in_draws(local_rows(data_dir, task, "test")[:2000], data=examples)
    splits = load_splits(task, data_dir, 5 if task == "banking77" else 16, 13, test_rows=2000)
    if task == "ag_news":
        return in_draws(splits.test, label_descriptions={row["label"]: "" for row in splits.train})
    return in_draws(splits.test, data=splits.train)


def report(records: list[Record]) -> str:
    rows = []
    for run in records:
        miscounted = [f"{100 * run[way][0]:.1f} ± {100 * run[way][1]:.1f}" for way in WAYS]
        rows.append([TASKS[run["task"]], *miscounted, f"{100 * run['covered']:.1f}"])
    return table(["Miscounted, %", *WAYS.values(), "Intervals that cover, %"], rows)


CASES = [{"task": task} for task in TASKS]
BENCHMARKS = [Benchmark("counts", CASES, measure, report)]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
