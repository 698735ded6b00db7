"""NLBSE'24 issue classification by its own protocol: one classifier per project, and F1 averaged over the classes."""

import time
from pathlib import Path
from statistics import fmean

from hf_retrieval_cls import evaluate_model, fit

from .harness import column, run_benchmark, timed
from .records import Record, table
from .tasks import local_rows

PROJECTS = ("facebook/react", "tensorflow/tensorflow", "microsoft/vscode", "bitcoin/bitcoin", "opencv/opencv")


def measure(data_dir: Path | None, project: str) -> Record:
    train, test = (
        [row for row in local_rows(data_dir, "nlbse24", name) if row["group"] == project] for name in ("train", "test")
    )
    started = time.process_time()
    model, seconds = timed(lambda: fit(train, disable_tqdm=True))
    cpu_seconds = time.process_time() - started
    return {
        "encoder": model.config.encoder_name,
        "f1": evaluate_model(model, test)["macro_f1"],
        "estimate": (model.estimate or {})["macro_f1"],
        "long_texts": model.config.long_texts,
        "seconds": round(seconds, 1),
        "cpu_seconds": round(cpu_seconds, 1),
    }


def report(records: list[Record]) -> str:
    scores = {record["project"]: record["f1"] for record in records}
    cells = [f"{scores[project]:.3f}" for project in PROJECTS]
    slowest = max(column(records, "cpu_seconds"))
    row = ["No options", *cells, f"{fmean(scores.values()):.3f}", f"{slowest:.0f}"]
    return table(["F1", *(name.partition("/")[2] for name in PROJECTS), "Mean", "Slowest `fit`, CPU s"], [row])


if __name__ == "__main__":
    run_benchmark("nlbse", __doc__, [{"project": project} for project in PROJECTS], measure, report)
