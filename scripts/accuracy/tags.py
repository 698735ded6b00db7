"""Tags from 200 rows with all-MiniLM-L6-v2, beside SetFit's one-vs-rest. That needs the `benchmark` extra."""

import random
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from hf_retrieval_cls import fit

from ..harness import SMALL, Benchmark, column, run_benchmarks
from ..records import Record, spread, table
from ..tasks import SEEDS, Rows, local_rows

TASKS = ("nlupp_banking", "go_emotions", "mixsnips")
METHODS = {"instant": '`quality="instant"`', "trained": "By default", "SetFit": "SetFit, one-vs-rest"}


def setfit_tags(train: Rows, texts: list[str], seed: int) -> list[tuple[str, ...]]:
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    binarizer = MultiLabelBinarizer()
    data = {"text": [row["text"] for row in train], "label": binarizer.fit_transform(row["labels"] for row in train)}
    model = SetFitModel.from_pretrained(SMALL, multi_target_strategy="one-vs-rest")
    with TemporaryDirectory() as folder:
        args = TrainingArguments(
            folder, num_iterations=20, seed=seed, save_strategy="no", show_progress_bar=False, report_to="none"
        )
        Trainer(model=model, args=args, train_dataset=Dataset.from_dict(data)).train()
    return binarizer.inverse_transform(np.asarray(model.predict(texts)))


def measure(data_dir: Path | None, task: str, method: str, seed: int) -> Record:
    train = random.Random(seed).sample(local_rows(data_dir, task, "train"), 200)
    test = local_rows(data_dir, task, "test")
    texts = [row["text"] for row in test]
    record = {}
    if method == "SetFit":
        given = setfit_tags(train, texts, seed)
    else:
        quality = "instant" if method == "instant" else None
        model = fit(train, encoder=SMALL, quality=quality, seed=seed, disable_tqdm=True)
        given = [tuple(map(str, prediction.labels)) for prediction in model.predict(texts)]
        record["estimate"] = (model.estimate or {})["micro_f1"]
    matrix = MultiLabelBinarizer().fit_transform([*(row["labels"] for row in test), *given])
    return record | {"micro_f1": f1_score(matrix[: len(test)], matrix[len(test) :], average="micro")}


def report(records: list[Record]) -> str:
    rows = []
    for method, title in METHODS.items():
        if all(scores := [column(records, "micro_f1", method=method, task=task) for task in TASKS]):
            rows.append([title, *map(spread, scores)])
    return table(["Micro F1", *TASKS], rows)


CASES = [
    {"task": task, "method": method, "seed": seed}
    for seed in SEEDS[:3]
    for method in METHODS
    for task in TASKS
    if method != "SetFit" or seed == SEEDS[0]
]
BENCHMARKS = [Benchmark("tags", CASES, measure, report)]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
