"""Thresholds for a precision: how often their promise is false in simulation, and how they do without checks."""

from pathlib import Path
from statistics import fmean

import numpy as np

from hf_retrieval_cls import fit
from hf_retrieval_cls.evaluation.thresholds import find_threshold

from ..harness import MPNET, Benchmark, column, run_benchmarks, select
from ..key_cache import KeyCache, reusing_keys
from ..records import Record, spread, table
from ..tasks import SEEDS, load_splits, local_rows

SIMULATED_TARGET = 0.95
CHANCES = [(0.94, 0.94), (0.949, 0.949), (0.85, 1.0)]
UNCHECKED_TARGET = 0.9
# The bot's author wrote one set of examples.
RUNS = {"hint3_sofmattress": SEEDS[:1], "banking77": SEEDS}
SETTINGS = {"without": False, "default": None}
KEYS: KeyCache = {}


def false_promises(rows: int, lowest: float, highest: float, trials: int = 4000) -> Record:
    """Scores are uniform, and the chance to be right rises in a line from `lowest` to `highest`."""
    generator = np.random.default_rng(0)
    false = 0
    coverage = 0.0
    for _ in range(trials):
        scores = generator.random(rows)
        correct = generator.random(rows) < lowest + (highest - lowest) * scores
        threshold = find_threshold(scores, np.where(correct, -1, scores), SIMULATED_TARGET)["threshold"]
        if threshold is not None:
            false += lowest + (highest - lowest) * (1 + threshold) / 2 < SIMULATED_TARGET
            coverage += 1 - threshold
    return {"false": false / trials, "coverage": coverage / trials}


def report_simulation(records: list[Record]) -> str:
    shares = column(records, "false")
    return f"Between {min(shares):.1%} and {max(shares):.1%} of the requests end in a false promise."


def measure_unchecked(data_dir: Path | None, task: str, seed: int) -> Record:
    """Measure what abstaining on unfamiliar texts gains and costs, where the threshold was set without checks."""
    if task == "banking77":
        splits = load_splits(task, data_dir, 5, seed)
        examples = splits.train
        traffic = splits.test
    else:
        examples = local_rows(data_dir, task, "train")
        traffic = local_rows(data_dir, task, "test")
    record: Record = {}
    for name, abstains in SETTINGS.items():
        with reusing_keys(KEYS):
            model = fit(
                examples,
                encoder=MPNET,
                quality="instant",
                target_precision=UNCHECKED_TARGET,
                abstain_unfamiliar=abstains,
            )
            found = model.predict([row["text"] for row in traffic])
        right = [one.label == row["label"] for one, row in zip(found, traffic, strict=True) if not one.abstained]
        record |= {f"coverage_{name}": len(right) / len(traffic), f"precision_{name}": fmean(right)}
    return record


def report_unchecked(records: list[Record]) -> str:
    figures = [f"{figure}_{name}" for name in SETTINGS for figure in ("coverage", "precision")]
    rows = [[task, *(spread(column(select(records, task=task), figure)) for figure in figures)] for task in RUNS]
    return table(["Task", "The threshold alone: coverage", "Precision", "By default: coverage", "Precision"], rows)


SIMULATION_CASES = [
    {"rows": rows, "lowest": lowest, "highest": highest} for rows in (100, 500) for lowest, highest in CHANCES
]
UNCHECKED_CASES = [{"task": task, "seed": seed} for task, seeds in RUNS.items() for seed in seeds]
BENCHMARKS = [
    Benchmark("thresholds", SIMULATION_CASES, lambda data_dir, **case: false_promises(**case), report_simulation),
    Benchmark("unchecked", UNCHECKED_CASES, measure_unchecked, report_unchecked),
]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
