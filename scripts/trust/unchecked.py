"""What abstaining on unfamiliar texts gains and costs, where a threshold for a precision was set without checks."""

from pathlib import Path
from statistics import fmean

from hf_retrieval_cls import fit

from ..harness import column, run_benchmark, select
from ..key_cache import KeyCache, reusing_keys
from ..records import Record, spread, table
from ..tasks import SEEDS, load_splits, local_rows

ENCODER = "sentence-transformers/all-mpnet-base-v2"
TARGET = 0.9
# The bot's author wrote one set of examples.
RUNS = {"hint3_sofmattress": SEEDS[:1], "banking77": SEEDS}
SETTINGS = {"without": False, "default": None}
KEYS: KeyCache = {}


def measure(data_dir: Path | None, task: str, seed: int) -> Record:
    if task == "banking77":
        splits = load_splits(task, data_dir, 5, seed)
        examples, traffic = splits.train, splits.test
    else:
        examples, traffic = local_rows(data_dir, task, "train"), local_rows(data_dir, task, "test")
    record: Record = {}
    for name, abstains in SETTINGS.items():
        with reusing_keys(KEYS):
            model = fit(
                examples, encoder=ENCODER, quality="instant", target_precision=TARGET, abstain_unfamiliar=abstains
            )
            found = model.predict([row["text"] for row in traffic])
        right = [one.label == row["label"] for one, row in zip(found, traffic, strict=True) if not one.abstained]
        record |= {f"coverage_{name}": len(right) / len(traffic), f"precision_{name}": fmean(right)}
    return record


def report(records: list[Record]) -> str:
    figures = [f"{figure}_{name}" for name in SETTINGS for figure in ("coverage", "precision")]
    rows = [[task, *(spread(column(select(records, task=task), figure)) for figure in figures)] for task in RUNS]
    return table(["Task", "The threshold alone: coverage", "Precision", "By default: coverage", "Precision"], rows)


if __name__ == "__main__":
    cases = [{"task": task, "seed": seed} for task, seeds in RUNS.items() for seed in seeds]
    run_benchmark("unchecked", __doc__, cases, measure, report)
