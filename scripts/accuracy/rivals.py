"""Accuracy and training time beside other few-shot classifiers, on MiniLM. The others need the `benchmark` extra."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from datasets import Dataset
from numpy.typing import ArrayLike
from sklearn.linear_model import LogisticRegression
from transformers import set_seed

from hf_retrieval_cls import fit

from ..harness import SMALL, Benchmark, accuracy, column, run_benchmarks, select, timed
from ..records import Record, spread, table
from ..tasks import SEEDS, Rows, load_splits

SHOTS = {"sst2": 16, "cr": 16, "trec": 16, "ag_news": 16, "banking77": 5, "clinc150": 5}
# SetFit takes over twenty minutes on these, and runs once.
_SLOW = ("banking77", "clinc150")
# Only these have the class names that stand for built-in phrases.
_SENTIMENT = ("sst2", "cr")
_WITHOUT_NAMES = "Ours, no label names"
Predictor = Callable[[list[str]], list[Any]]
TIMED_TASKS = ("sst2", "trec")
TIMED_METHODS = ("Ours, instant", "Ours", "SetFit")


def ours(rows: Rows, seed: int, **options: Any) -> Predictor:
    model = fit(rows, encoder=SMALL, seed=seed, disable_tqdm=True, **options)
    return lambda texts: [prediction.best_label for prediction in model.predict(texts)]


def setfit(rows: Rows, seed: int) -> Predictor:
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(SMALL)
    with TemporaryDirectory() as folder:
        quiet: dict[str, Any] = {"save_strategy": "no", "report_to": "none", "show_progress_bar": False}
        args = TrainingArguments(folder, batch_size=16, num_iterations=20, seed=seed, **quiet)
        Trainer(model=model, args=args, train_dataset=Dataset.from_list(rows)).train()
    return lambda texts: [str(label) for label in model.predict(texts)]


def adaptive(rows: Rows, seed: int) -> Predictor:
    from adaptive_classifier import AdaptiveClassifier

    model = AdaptiveClassifier(SMALL, seed=seed, use_onnx=False)
    model.add_examples([row["text"] for row in rows], [row["label"] for row in rows])
    return lambda texts: [ranking[0][0] for ranking in model.predict_batch(texts, k=len(model.label_to_id))]


def logistic_head(vectors: ArrayLike, rows: Rows) -> LogisticRegression:
    # Unit-length vectors need far less regularisation than scikit-learn's default.
    return LogisticRegression(C=100, max_iter=1000).fit(vectors, [row["label"] for row in rows])


def logistic(rows: Rows, seed: int) -> Predictor:
    from sentence_transformers import SentenceTransformer

    encoder = SentenceTransformer(SMALL)
    head = logistic_head(encoder.encode([row["text"] for row in rows]), rows)
    return lambda texts: list(head.predict(encoder.encode(texts)))


METHODS: dict[str, Callable[[Rows, int], Predictor]] = {
    "Ours": ours,
    "Ours, instant": partial(ours, quality="instant"),
    _WITHOUT_NAMES: partial(ours, use_label_names=False),
    "SetFit": setfit,
    "Frozen + logistic regression": logistic,
    "adaptive-classifier": adaptive,
}


def train_and_test(data_dir: Path | None, task: str, seed: int) -> tuple[Rows, Rows]:
    splits = load_splits(task, data_dir, SHOTS[task], seed, test_rows=1000)
    return [row for row in splits.train if row["text"].strip()], splits.test


def measure_accuracy(data_dir: Path | None, task: str, method: str, seed: int) -> Record:
    train, test = train_and_test(data_dir, task, seed)
    set_seed(seed)
    predict = METHODS[method](train, seed)
    return {"accuracy": accuracy(predict([row["text"] for row in test]), test), "test_rows": len(test)}


def mean_accuracy(records: list[Record], method: str, tasks: Iterable[str]) -> float:
    return fmean(fmean(column(records, "accuracy", task=task, method=method)) for task in tasks)


def lead_over_setfit(records: list[Record], task: str) -> list[float]:
    """Return our accuracy less SetFit's, for each seed that SetFit has."""
    return [
        column(records, "accuracy", task=task, method="Ours", seed=rival["seed"])[0] - rival["accuracy"]
        for rival in select(records, task=task, method="SetFit")
    ]


def report_accuracy(records: list[Record]) -> str:
    rows = []
    for method in (method for method in METHODS if method != _WITHOUT_NAMES):
        cells = [spread(column(records, "accuracy", task=task, method=method)) for task in SHOTS]
        rows.append([method, *cells, spread([mean_accuracy(records, method, SHOTS)])])
    leads = [lead_over_setfit(records, task) for task in SHOTS]
    mean_lead = spread([fmean(map(fmean, leads))], signed=True)
    rows.append(["Ours less SetFit, same seeds", *(spread(lead, signed=True) for lead in leads), mean_lead])
    nameless = [
        f"{spread(column(records, 'accuracy', task=task, method=_WITHOUT_NAMES))} on {task}" for task in _SENTIMENT
    ]
    note = f"With `use_label_names=False`, ours gets {' and '.join(nameless)}."
    return f"{table(['Accuracy', *SHOTS, 'Mean'], rows)}\n\n{note}"


def measure_time(data_dir: Path | None, task: str, seed: int) -> Record:
    train, _ = train_and_test(data_dir, task, seed)
    # Imports and downloads are no part of anyone's training time.
    one_row_per_class = list({row["label"]: row for row in train}.values())
    for method in ("Ours, instant", "SetFit"):
        METHODS[method](one_row_per_class, seed)
    seconds = {}
    for method in TIMED_METHODS:
        set_seed(seed)
        seconds[method] = round(timed(partial(METHODS[method], train, seed), time.process_time)[1], 1)
    return {"seconds": seconds}


def report_time(records: list[Record]) -> str:
    rows = [[method, *(f"{record['seconds'][method]:.1f}" for record in records)] for method in TIMED_METHODS]
    return table(["CPU seconds to train", *(record["task"] for record in records)], rows)


ACCURACY_CASES = [
    {"task": task, "method": method, "seed": seed}
    for seed in SEEDS[:3]
    for task in SHOTS
    for method in METHODS
    if method != "SetFit" or task not in _SLOW or seed == SEEDS[0]
    if method != _WITHOUT_NAMES or task in _SENTIMENT
]
TIME_CASES = [{"task": task, "seed": SEEDS[0]} for task in TIMED_TASKS]
BENCHMARKS = [
    Benchmark("rivals", ACCURACY_CASES, measure_accuracy, report_accuracy),
    Benchmark("training-time", TIME_CASES, measure_time, report_time),
]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
