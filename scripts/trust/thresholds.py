"""How often a threshold promises a precision of 95% that is not there, in simulation."""

import numpy as np

from hf_retrieval_cls.inference.measuring.thresholds import find_threshold

from ..harness import run_benchmark
from ..records import Record, spread, table

TARGET = 0.95


def false_promises(rows: int, lowest: float, highest: float, trials: int = 4000) -> Record:
    """Scores are uniform, and the chance to be right rises in a line from `lowest` to `highest`."""
    generator, false, coverage = np.random.default_rng(0), 0, 0.0
    for _ in range(trials):
        scores = generator.random(rows)
        correct = generator.random(rows) < lowest + (highest - lowest) * scores
        if (threshold := find_threshold(scores, np.where(correct, -1, scores), TARGET)["threshold"]) is not None:
            false += lowest + (highest - lowest) * (1 + threshold) / 2 < TARGET
            coverage += 1 - threshold
    return {"false": false / trials, "coverage": coverage / trials}


def report(records: list[Record]) -> str:
    rows = [
        [run["rows"], f"{run['lowest']:.1%} to {run['highest']:.1%}", spread([run["false"]]), spread([run["coverage"]])]
        for run in records
    ]
    return table(["Rows", "Chance to be right, lowest to highest score", "False promises, %", "Mean coverage, %"], rows)


if __name__ == "__main__":
    chances = [(0.94, 0.94), (0.949, 0.949), (0.85, 1.0)]
    cases = [{"rows": rows, "lowest": low, "highest": high} for rows in (100, 500) for low, high in chances]
    run_benchmark("thresholds", __doc__, cases, lambda data_dir, **case: false_promises(**case), report)
