"""New classes, unfamiliar texts and the audit, with all-MiniLM-L6-v2."""

import random
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from hf_retrieval_cls import audit, fit, read_examples

from ..harness import SMALL, accuracy, column, predicted_labels, run_benchmark
from ..records import Record, spread, table
from ..tasks import SEEDS, Rows, load_splits, read_rows, sample


def train(rows: Rows, seed: int, **options: Any) -> Any:
    return fit(rows, encoder=SMALL, seed=seed, disable_tqdm=True, **options)


def new_classes(data_dir: Path | None, task: str, seed: int) -> Record:
    splits = load_splits(task, data_dir, 5, seed)
    new = set(random.Random(seed).sample(sorted({row["label"] for row in splits.train}), 10))
    added = [row for row in splits.train if row["label"] in new]
    edited, retrained = train([row for row in splits.train if row["label"] not in new], seed), train(splits.train, seed)
    edited.add_examples([row["text"] for row in added], [row["label"] for row in added])
    record = {}
    for group, is_new in (("new", True), ("old", False)):
        rows = [row for row in splits.test if (row["label"] in new) == is_new]
        for name, model in (("added", edited), ("retrained", retrained)):
            record[f"{group}_{name}"] = accuracy(predicted_labels(model, rows), rows)
    return record


def unfamiliar(data_dir: Path | None, task: str, seed: int) -> Record:
    splits = load_splits(task, data_dir, 5, seed, test_rows=1500)
    if data_dir:
        strangers = read_rows(data_dir / task / "test_oos.jsonl")
    else:
        strangers = [row for row in read_examples("clinc/clinc_oos:plus", split="test") if row["label"] == "oos"]
    predictions = train(splits.train, seed).predict([row["text"] for row in splits.test + strangers])
    is_stranger = np.arange(len(predictions)) >= len(splits.test)
    flagged = np.array([prediction.unfamiliar for prediction in predictions])
    return {
        "auroc": roc_auc_score(is_stranger, [-prediction.familiarity for prediction in predictions]),
        "strangers_flagged": flagged[is_stranger].mean(),
        "familiar_flagged": flagged[~is_stranger].mean(),
    }


def wrong_labels(data_dir: Path | None, task: str, seed: int) -> Record:
    generator, rows = random.Random(seed), sample(load_splits(task, data_dir, 5, seed).pool, 20, seed)
    classes, changed = sorted({row["label"] for row in rows}), generator.sample(range(len(rows)), len(rows) // 20)
    for index in changed:
        rows[index] = rows[index] | {"label": generator.choice([c for c in classes if c != rows[index]["label"]])}
    listed = {item["line"] - 1 for item in audit(rows, encoder=SMALL, top=len(rows) // 10)["suspects"]}
    return {"found": len(listed.intersection(changed)) / len(changed)}


CHECKS = {check.__name__: check for check in (new_classes, unfamiliar, wrong_labels)}
_LINES = [
    ("banking77", "new_added", "Accuracy on 10 classes that were added without training"),
    ("banking77", "new_retrained", "The same classes, after training on all 77"),
    ("banking77", "old_added", "Accuracy on the 67 old classes, after the addition"),
    ("banking77", "old_retrained", "The same classes, after training on all 77"),
    ("clinc150", "auroc", "AUROC of `familiarity`, 1,000 out-of-scope against 1,500 in-scope texts"),
    ("clinc150", "strangers_flagged", "Out-of-scope texts flagged `unfamiliar`"),
    ("clinc150", "familiar_flagged", "In-scope texts flagged `unfamiliar`"),
    ("banking77", "found", "Changed labels (5% of 20 shots) in the audit's top 10%"),
]


def report(records: list[Record]) -> str:
    rows = [[title, task, spread(column(records, name, task=task))] for task, name, title in _LINES]
    return table(["Measure", "Task", "Percent"], rows)


if __name__ == "__main__":
    pairs = [("wrong_labels", "banking77"), ("unfamiliar", "clinc150"), ("new_classes", "banking77")]
    cases = [{"check": check, "task": task, "seed": seed} for seed in SEEDS[:3] for check, task in pairs]
    run_benchmark("editing", __doc__, cases, lambda data_dir, check, **case: CHECKS[check](data_dir, **case), report)
