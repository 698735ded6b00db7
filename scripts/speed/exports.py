"""The accuracy of exported models, with `quality="instant"` and all-MiniLM-L6-v2."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from hf_retrieval_cls import fit, load

from ..harness import SMALL, accuracy, predicted_labels, run_benchmark
from ..records import Record, spread, table
from ..tasks import SEEDS, load_splits

SHOTS = {"banking77": 5, "clinc150": 5, "ag_news": 16}


def measure(data_dir: Path | None, task: str, seed: int) -> Record:
    splits = load_splits(task, data_dir, SHOTS[task], seed, test_rows=2000)
    model, texts = fit(splits.train, encoder=SMALL, quality="instant"), [row["text"] for row in splits.test]
    with TemporaryDirectory() as folder:
        model.export(Path(folder, "float32"))
        model.export(Path(folder, "int8"), int8=True)
        full, small = load(Path(folder, "float32")), load(Path(folder, "int8"))
    original, labels = model.predict(texts), predicted_labels(small, splits.test)
    scores = [[list(one.scores.values()) for one in found] for found in (original[:300], full.predict(texts[:300]))]
    return {
        "torch": accuracy([one.best_label for one in original], splits.test),
        "int8": accuracy(labels, splits.test),
        "changed": float(np.mean([one.best_label != label for one, label in zip(original, labels, strict=True)])),
        "float32_difference": float(np.abs(np.subtract(scores[0], scores[1])).max()),
        "other_alone": sum(small.predict(texts[row])[0].best_label != labels[row] for row in range(300)),
        "test_rows": len(texts),
    }


def report(records: list[Record]) -> str:
    rows = [
        [
            run["task"],
            f"{run['float32_difference']:.0e}",
            *(spread([run[name]]) for name in ("torch", "int8", "changed")),
            run["other_alone"],
        ]
        for run in records
    ]
    header = [
        "Task",
        "float32, largest difference",
        "Accuracy, torch",
        "int8",
        "Labels changed, %",
        "Other label alone",
    ]
    return table(header, rows)


if __name__ == "__main__":
    run_benchmark("exports", __doc__, [{"task": task, "seed": SEEDS[0]} for task in SHOTS], measure, report)
