"""Training time beside SetFit's, on MiniLM. Needs the `benchmark` extra."""

import time
from functools import partial
from pathlib import Path

from transformers import set_seed

from ..harness import run_benchmark, timed
from ..records import Record, table
from ..tasks import SEEDS
from .rivals import METHODS, train_and_test

TASKS = ("sst2", "trec")
TIMED = ("Ours, instant", "Ours", "SetFit")


def measure(data_dir: Path | None, task: str, seed: int) -> Record:
    train, _ = train_and_test(data_dir, task, seed)
    # Imports and downloads are no part of anyone's training time.
    one_row_per_class = list({row["label"]: row for row in train}.values())
    for method in ("Ours, instant", "SetFit"):
        METHODS[method](one_row_per_class, seed)
    seconds = {}
    for method in TIMED:
        set_seed(seed)
        seconds[method] = round(timed(partial(METHODS[method], train, seed), time.process_time)[1], 1)
    return {"seconds": seconds}


def report(records: list[Record]) -> str:
    rows = [[method, *(f"{record['seconds'][method]:.1f}" for record in records)] for method in TIMED]
    ratios = [record["seconds"]["SetFit"] / record["seconds"]["Ours"] for record in records]
    rows.append(["SetFit / ours", *(f"{ratio:.1f}" for ratio in ratios)])
    return table(["CPU seconds to train", *(record["task"] for record in records)], rows)


if __name__ == "__main__":
    run_benchmark("training-time", __doc__, [{"task": task, "seed": SEEDS[0]} for task in TASKS], measure, report)
