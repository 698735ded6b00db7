"""`quality="instant"`: its accuracy, how near its own estimate comes, and what unlabelled texts add."""

import random
from pathlib import Path

from hf_retrieval_cls import evaluate_model, fit

from .harness import column, run_benchmark, select
from .key_cache import KeyCache, reusing_keys
from .records import Record, spread, table
from .tasks import SEEDS, Rows, load_splits

SHOTS = {"banking77": 5, "clinc150": 5, "trec": 16, "ag_news": 16, "sst2": 16, "cr": 16}
UNLABELLED = {"banking77": 3000, "clinc150": 3000, "trec": 1500, "ag_news": 1500}
UNTRAINED_KEYS: KeyCache = {}


def unlabelled_texts(task: str, pool: Rows, test: Rows) -> list[str]:
    tested = {row["text"].casefold() for row in test}
    texts = [row["text"] for row in random.Random(0).sample(pool, UNLABELLED[task])]
    return [text for text in texts if text.casefold() not in tested]


def measure(data_dir: Path | None, task: str, seed: int) -> Record:
    splits = load_splits(task, data_dir, SHOTS[task], seed, test_rows=1000)
    with reusing_keys(UNTRAINED_KEYS):
        model = fit(splits.train, quality="instant", disable_tqdm=True)
        result = evaluate_model(model, splits.test)
        record = {"accuracy": result["accuracy"], "ece": result["ece"], "estimate": (model.estimate or {})["accuracy"]}
        if task in UNLABELLED:
            texts = unlabelled_texts(task, splits.pool, splits.test)
            more = evaluate_model(
                fit(splits.train, quality="instant", unlabelled=texts, disable_tqdm=True), splits.test
            )
            record |= {"gain": more["accuracy"] - result["accuracy"], "unlabelled_ece": more["ece"]}
    return record


def report(records: list[Record]) -> str:
    rows = []
    for task, shots in SHOTS.items():
        runs = select(records, task=task)
        errors = [run["estimate"] - run["accuracy"] for run in runs]
        gain = spread(column(runs, "gain"), signed=True) if task in UNLABELLED else ""
        rows.append(
            [
                task,
                shots,
                spread(column(runs, "accuracy")),
                spread(errors, signed=True),
                spread(column(runs, "ece")),
                gain,
            ]
        )
    return table(
        ["Task", "Shots", "Accuracy", "Estimate less accuracy", "Calibration error", "With `unlabelled`"], rows
    )


if __name__ == "__main__":
    run_benchmark("instant", __doc__, [{"task": t, "seed": s} for t in SHOTS for s in SEEDS[:3]], measure, report)
