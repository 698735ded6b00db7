"""A trained MiniLM whose memory changes: new classes, unfamiliar texts, the audit, and the choice of readout."""

import copy
import random
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from hf_retrieval_cls import EncoderForRetrievalAugmentedClassification as Model
from hf_retrieval_cls import audit, fit, read_examples

from ..harness import SMALL, Benchmark, accuracy, column, predicted_labels, run_benchmarks
from ..key_cache import reusing_keys
from ..records import Record, spread, table
from ..tasks import SEEDS, Rows, load_splits, read_rows, sample

SIDES = {"kernel": {"readout": "kernel"}, "none": {"objective": "none", "readout": "mixture"}}
MEMORIES = {
    "trained": "5 shots",
    "added": "Ten classes added after training, on their own test rows",
    "grown": "Grown to 4,000 rows",
    "uneven": "Half the classes cut to 3 rows, the others grown to 25",
    "noisy": "Grown to 4,000 rows, a tenth of all labels wrong",
}


def train(rows: Rows, seed: int, **options: Any) -> Model:
    return fit(rows, encoder=SMALL, seed=seed, disable_tqdm=True, **options)


def new_classes(data_dir: Path | None, task: str, seed: int) -> Record:
    splits = load_splits(task, data_dir, 5, seed)
    new = set(random.Random(seed).sample(sorted({row["label"] for row in splits.train}), 10))
    added = [row for row in splits.train if row["label"] in new]
    edited = train([row for row in splits.train if row["label"] not in new], seed)
    retrained = train(splits.train, seed)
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
    familiarity = np.array([prediction.familiarity for prediction in predictions])
    return {
        "auroc": roc_auc_score(is_stranger, -familiarity),
        "strangers_flagged": flagged[is_stranger].mean(),
        "familiar_flagged": flagged[~is_stranger].mean(),
    }


def wrong_labels(data_dir: Path | None, task: str, seed: int) -> Record:
    generator = random.Random(seed)
    rows = sample(load_splits(task, data_dir, 5, seed).pool, 20, seed)
    classes = sorted({row["label"] for row in rows})
    changed = generator.sample(range(len(rows)), len(rows) // 20)
    for index in changed:
        rows[index] = rows[index] | {"label": generator.choice([c for c in classes if c != rows[index]["label"]])}
    listed = {item["line"] - 1 for item in audit(rows, encoder=SMALL, top=len(rows) // 10)["suspects"]}
    return {"found": len(listed.intersection(changed)) / len(changed)}


CHECKS = {check.__name__: check for check in (new_classes, unfamiliar, wrong_labels)}
TASKS = {"wrong_labels": "banking77", "unfamiliar": "clinc150", "new_classes": "banking77"}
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


def measure_check(data_dir: Path | None, check: str, task: str, seed: int) -> Record:
    return CHECKS[check](data_dir, task, seed)


def report_checks(records: list[Record]) -> str:
    rows = [[title, task, spread(column(records, name, task=task))] for task, name, title in _LINES]
    return table(["Measure", "Task", "Percent"], rows)


def score_with(model: Model, rows: Rows, test: Rows, *, instead: bool) -> float:
    """Score a copy of the model that has more rows in its memory, or other ones."""
    model = copy.deepcopy(model)
    if instead:
        model.remove_examples([example["id"] for example in model.examples()])
    model.add_examples([row["text"] for row in rows], [row["label"] for row in rows])
    return accuracy(predicted_labels(model, test), test)


def measure_readouts(data_dir: Path | None, side: str, seed: int) -> Record:
    """Score the kernel, or class means without retrieval, as the memory changes after training."""
    splits = load_splits("banking77", data_dir, 5, seed, test_rows=1000)
    generator = random.Random(seed)
    classes = generator.sample(sorted({row["label"] for row in splits.train}), 77)
    others = [row for row in splits.pool if row not in splits.train]
    grown = splits.train + generator.sample(others, 4000 - len(splits.train))
    noisy = list(grown)
    for index in generator.sample(range(4000), 400):
        wrong = generator.choice([label for label in classes if label != grown[index]["label"]])
        noisy[index] = grown[index] | {"label": wrong}
    uneven = [row for row in sample(splits.train, 3, seed) if row["label"] in classes[::2]]
    uneven += [row for row in sample(grown, 25, seed) if row["label"] in classes[1::2]]

    model = train(splits.train, seed, **SIDES[side])
    new = classes[:10]
    with reusing_keys({}):
        record = {"trained": accuracy(predicted_labels(model, splits.test), splits.test)}
        for name, rows in (("grown", grown), ("noisy", noisy), ("uneven", uneven)):
            record[name] = score_with(model, rows, splits.test, instead=True)
    added, test = ([row for row in rows if row["label"] in new] for rows in (splits.train, splits.test))
    without_new = train([row for row in splits.train if row not in added], seed, **SIDES[side])
    return record | {"added": score_with(without_new, added, test, instead=False)}


def report_readouts(records: list[Record]) -> str:
    rows = []
    leads = {}
    for name, title in MEMORIES.items():
        kernel, none = (column(records, name, side=side) for side in SIDES)
        leads[name] = [ours - theirs for ours, theirs in zip(kernel, none, strict=False)]
        rows.append([title, spread(kernel), spread(none), spread(leads[name], signed=True)])
    means = [fmean(four) for four in zip(*list(leads.values())[:4], strict=True)]
    rows.insert(4, ["Mean of these four", "", "", spread(means, signed=True)])
    return table(["Memory", "Kernel", '`objective="none"`, mixture', "Lead"], rows)


EDITING_CASES = [{"check": check, "task": task, "seed": seed} for seed in SEEDS[:3] for check, task in TASKS.items()]
READOUT_CASES = [{"side": side, "seed": seed} for seed in SEEDS[:3] for side in SIDES]
BENCHMARKS = [
    Benchmark("editing", EDITING_CASES, measure_check, report_checks),
    Benchmark("readouts", READOUT_CASES, measure_readouts, report_readouts),
]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
