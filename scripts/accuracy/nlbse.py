"""NLBSE'24 issue classification by its own protocol: one classifier per project, and F1 averaged over the classes."""

import time
from pathlib import Path
from statistics import fmean

from hf_retrieval_cls import evaluate_model, fit

from ..harness import column, run_benchmark, select, timed
from ..records import Record, table
from ..tasks import local_rows

PROJECTS = ("facebook/react", "tensorflow/tensorflow", "microsoft/vscode", "bitcoin/bitcoin", "opencv/opencv")
QUALITIES = {None: "No options", "best": '`quality="best"`'}


def measure(data_dir: Path | None, quality: str | None, project: str) -> Record:
    train, test = (
        [row for row in local_rows(data_dir, "nlbse24", name) if row["group"] == project] for name in ("train", "test")
    )
    model, seconds = timed(lambda: fit(train, quality=quality, disable_tqdm=True), time.process_time)
    return {
        "encoder": model.config.encoder_name,
        "f1": evaluate_model(model, test)["macro_f1"],
        "estimate": (model.estimate or {})["macro_f1"],
        "long_texts": model.config.long_texts,
        "cpu_seconds": round(seconds, 1),
    }


def report(records: list[Record]) -> str:
    def row(title: str, runs: list[Record]) -> list[str]:
        scores = [column(runs, "f1", project=project)[0] for project in PROJECTS]
        slowest = max(column(runs, "cpu_seconds"))
        return [title, *(f"{score:.3f}" for score in (*scores, fmean(scores))), f"{slowest:.0f}"]

    rows = [row(title, select(records, quality=quality)) for quality, title in QUALITIES.items()]
    return table(["F1", *(name.partition("/")[2] for name in PROJECTS), "Mean", "Slowest `fit`, CPU s"], rows)


if __name__ == "__main__":
    cases = [{"quality": quality, "project": project} for quality in QUALITIES for project in PROJECTS]
    run_benchmark("nlbse", __doc__, cases, measure, report)
