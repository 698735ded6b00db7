"""Accuracy and training time beside other few-shot classifiers, all on MiniLM. Needs the `benchmark` extra."""

import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from datasets import Dataset
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter
from sklearn.linear_model import LogisticRegression
from transformers import set_seed

from hf_retrieval_cls import fit

from .harness import SMALL, Case, accuracy, column, run_benchmark, save_figure, select, timed
from .records import Record, spread, table
from .tasks import SEEDS, Rows, load_splits

SHOTS = {"sst2": 16, "cr": 16, "trec": 16, "ag_news": 16, "banking77": 5, "clinc150": 5}
# SetFit takes over twenty minutes on these, and runs once.
_SLOW = ("banking77", "clinc150")
_ITERATIONS, _PAIRS_PER_STEP = 20, 16
Predictor = Callable[[list[str]], list[Any]]


def ours(rows: Rows, seed: int, **options: Any) -> Predictor:
    model = fit(rows, encoder=SMALL, seed=seed, disable_tqdm=True, **options)
    return lambda texts: [prediction.best_label for prediction in model.predict(texts)]


def setfit(rows: Rows, seed: int, max_steps: int = -1) -> Predictor:
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(SMALL)
    with TemporaryDirectory() as folder:
        quiet: dict[str, Any] = {"save_strategy": "no", "report_to": "none", "show_progress_bar": False}
        args = TrainingArguments(
            folder, batch_size=_PAIRS_PER_STEP, num_iterations=_ITERATIONS, max_steps=max_steps, seed=seed, **quiet
        )
        Trainer(model=model, args=args, train_dataset=Dataset.from_list(rows)).train()
    return lambda texts: [str(label) for label in model.predict(texts)]


def adaptive(rows: Rows, seed: int) -> Predictor:
    from adaptive_classifier import AdaptiveClassifier

    model = AdaptiveClassifier(SMALL, seed=seed, use_onnx=False)
    model.add_examples([row["text"] for row in rows], [row["label"] for row in rows])
    return lambda texts: [ranking[0][0] for ranking in model.predict_batch(texts, k=len(model.label_to_id))]


def logistic(rows: Rows, seed: int) -> Predictor:
    from sentence_transformers import SentenceTransformer

    encoder = SentenceTransformer(SMALL)
    # Unit-length vectors need far less regularisation than scikit-learn's default.
    head = LogisticRegression(C=100, max_iter=1000)
    head.fit(encoder.encode([row["text"] for row in rows]), [row["label"] for row in rows])
    return lambda texts: list(head.predict(encoder.encode(texts)))


METHODS: dict[str, Callable[..., Predictor]] = {
    "Ours": ours,
    "Ours, no label names": partial(ours, use_label_names=False),
    "Ours, objective none": partial(ours, objective="none"),
    "Frozen + logistic regression": logistic,
    "adaptive-classifier": adaptive,
    "SetFit": setfit,
    "SetFit, our time": setfit,
}


def measure(data_dir: Path | None, task: str, method: str, seed: int, time_share: float | None = None) -> Record:
    splits = load_splits(task, data_dir, SHOTS[task], seed, test_rows=1000)
    rows = [row for row in splits.train if row["text"].strip()]
    options = {}
    if time_share is not None:
        # Each iteration draws a positive and a negative pair for every row.
        options["max_steps"] = math.ceil(time_share * len(rows) * 2 * _ITERATIONS / _PAIRS_PER_STEP)
    _warm_up()
    set_seed(seed)
    started = time.process_time()
    predict, seconds = timed(lambda: METHODS[method](rows, seed, **options))
    cpu_seconds = time.process_time() - started
    return {
        "accuracy": accuracy(predict([row["text"] for row in splits.test]), splits.test),
        "test_rows": len(splits.test),
        "seconds": round(seconds, 1),
        "cpu_seconds": round(cpu_seconds, 1),
        **options,
    }


def _warm_up() -> None:
    """Imports are no part of anyone's training time."""
    for name in ("setfit", "adaptive_classifier", "sentence_transformers"):
        __import__(name)


def training_seconds(records: list[Record], task: str, method: str) -> list[float]:
    """The first seed alone: there all the methods of a task run back to back, so their times compare."""
    return column(records, "seconds", task=task, method=method, seed=SEEDS[0])


def with_time_share(case: Case, records: list[Record]) -> Case:
    """The share of SetFit's steps that fits into our training time. Its loading and its head's fit come on top."""
    if case["method"] != "SetFit, our time":
        return case
    ours, full = (training_seconds(records, case["task"], method) for method in ("Ours", "SetFit"))
    if not ours or not full:
        raise SystemExit(f"{case['task']} has no timing to go by. Run with --only method=Ours,SetFit first.")
    return {**case, "time_share": round(fmean(ours) / fmean(full), 4)}


def report(records: list[Record]) -> str:
    tasks = [task for task in SHOTS if all(training_seconds(records, task, method) for method in ("Ours", "SetFit"))]
    if not tasks:
        return "Not run yet."
    methods = [method for method in METHODS if all(training_seconds(records, task, method) for task in tasks)]
    absent = [name for name in (*SHOTS, *METHODS) if name not in tasks + methods]

    def score(method: str, task: str) -> float:
        return fmean(column(records, "accuracy", task=task, method=method))

    def duration(method: str, task: str) -> float:
        return fmean(training_seconds(records, task, method))

    def lead(task: str) -> float:
        rival = select(records, task=task, method="SetFit")
        return fmean(
            column(records, "accuracy", task=task, method="Ours", seed=r["seed"])[0] - r["accuracy"] for r in rival
        )

    overall = {method: 100 * fmean(score(method, task) for task in tasks) for method in methods}
    scores = [
        [method, *(spread(column(records, "accuracy", task=t, method=method)) for t in tasks), f"{overall[method]:.1f}"]
        for method in methods
    ]
    scores.append(
        ["Ours less SetFit, same seeds", *(f"{100 * x:+.1f}" for x in [*map(lead, tasks), fmean(map(lead, tasks))])]
    )
    times = [[method, *(f"{duration(method, task):.0f}" for task in tasks)] for method in methods]
    times.append(["SetFit / ours", *(f"{duration('SetFit', t) / duration('Ours', t):.1f}" for t in tasks)])

    figure = Figure(figsize=(7.5, 3.4), layout="constrained")
    axes = figure.add_subplot(
        xscale="log", xlabel="Mean training time, seconds", ylabel=f"Mean accuracy on {len(tasks)} tasks, %"
    )
    for method in methods:
        marker = "*ooDvss"[list(METHODS).index(method)]
        seconds = fmean(duration(method, task) for task in tasks)
        axes.scatter(seconds, overall[method], s=170 if method == "Ours" else 45, marker=marker, label=method)
    axes.margins(x=0.2)
    axes.set_ylim(min(overall.values()) - 3, max(overall.values()) + 3)  # so that noise does not fill the axis
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_formatter("{x:g}")
    figure.legend(frameon=False, loc="outside right center")
    picture = f"![Accuracy against training time]({save_figure(figure, 'rivals')})"
    parts = [picture, table(["Accuracy", *tasks, "Mean"], scores), table(["Seconds", *tasks], times)]
    return "\n\n".join(parts + [f"Not run: {'; '.join(absent)}."] * bool(absent))


if __name__ == "__main__":
    cases = [
        {"task": task, "method": method, "seed": seed}
        for seed in SEEDS[:3]
        for task in SHOTS
        for method in METHODS
        if method != "SetFit" or task not in _SLOW or seed == SEEDS[0]
    ]
    run_benchmark("rivals", __doc__, cases, measure, report, with_time_share)
