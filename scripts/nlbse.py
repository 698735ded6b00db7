"""NLBSE'24 issue classification by its own protocol: one classifier per project, and F1 averaged over the classes."""

import time
from pathlib import Path
from statistics import fmean

from hf_retrieval_cls import evaluate_model, fit

from .harness import column, run_benchmark, timed
from .records import Record, table
from .tasks import local_rows

PROJECTS = ("facebook/react", "tensorflow/tensorflow", "microsoft/vscode", "bitcoin/bitcoin", "opencv/opencv")
QUALITIES = {None: "No options", "best": '`quality="best"`'}


def measure(data_dir: Path | None, project: str, quality: str | None) -> Record:
    train, test = (
        [row for row in local_rows(data_dir, "nlbse24", name) if row["group"] == project] for name in ("train", "test")
    )
    started = time.process_time()
    model, seconds = timed(lambda: fit(train, quality=quality, disable_tqdm=True))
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
    rows = []
    for quality, title in QUALITIES.items():
        cells = [
            "".join(f"{value:.3f}" for value in column(records, "f1", quality=quality, project=name))
            for name in PROJECTS
        ]
        if scores := column(records, "f1", quality=quality):
            slowest = max(column(records, "cpu_seconds", quality=quality))
            rows.append(
                [
                    title,
                    *(cell or "not run" for cell in cells),
                    f"{fmean(scores):.3f}" if all(cells) else "",
                    f"{slowest:.0f}",
                ]
            )
    return table(["F1", *(name.partition("/")[2] for name in PROJECTS), "Mean", "Slowest `fit`, CPU s"], rows)


if __name__ == "__main__":
    run_benchmark(
        "nlbse", __doc__, [{"project": p, "quality": q} for q in QUALITIES for p in PROJECTS], measure, report
    )
