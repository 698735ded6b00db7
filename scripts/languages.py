"""`fit` with no options at 5 shots, on texts that are not all English."""

import random
from pathlib import Path

from hf_retrieval_cls import fit

from .harness import accuracy, predicted_labels, run_benchmark
from .records import Record, spread, table
from .tasks import SEEDS, Rows, local_rows, sample

MIXED = "a fifth Spanish"


def rows_of(data_dir: Path | None, task: str, seed: int) -> tuple[Rows, Rows]:
    if task != MIXED:
        return sample(local_rows(data_dir, task, "train"), 5, seed), local_rows(data_dir, task, "test")
    # No set here has the same classes in both languages, so 8 Spanish classes stand beside 32 English ones.
    train, test = [], []
    for name, count in (("massive_es", 8), ("clinc150", 32)):
        pool, others = rows_of(data_dir, name, seed)
        classes = random.Random(seed).sample(sorted({row["label"] for row in pool}), count)
        train += [row for row in pool if row["label"] in classes]
        test += sample([row for row in others if row["label"] in classes], 15, seed)
    return train, test


def measure(data_dir: Path | None, task: str, seed: int) -> Record:
    train, test = rows_of(data_dir, task, seed)
    model = fit(train, disable_tqdm=True)
    return {"encoder": model.config.encoder_name, "accuracy": accuracy(predicted_labels(model, test), test)}


def report(records: list[Record]) -> str:
    rows = [[run["task"], run["encoder"].partition("/")[2], spread([run["accuracy"]])] for run in records]
    return table(["Task", "Encoder chosen", "Accuracy"], rows)


if __name__ == "__main__":
    cases = [{"task": task, "seed": SEEDS[0]} for task in ("massive_es", "massive_ja", MIXED)]
    run_benchmark("languages", __doc__, cases, measure, report)
