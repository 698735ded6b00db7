"""A trained MiniLM whose memory changes: new classes, unfamiliar texts and the audit."""

import random
from pathlib import Path

import numpy as np

from hf_retrieval_cls import EncoderForRetrievalAugmentedClassification as Model
from hf_retrieval_cls import audit, fit, read_examples

from ..harness import SMALL, Benchmark, accuracy, column, predicted_labels, run_benchmarks
from ..records import Record, spread, table
from ..tasks import SEEDS, Rows, load_splits, read_rows, sample


def train(rows: Rows, seed: int) -> Model:
    return fit(rows, encoder=SMALL, seed=seed, disable_tqdm=True)


def new_classes(data_dir: Path | None, task: str, seed: int) -> Record:
    splits = load_splits(task, data_dir, 5, seed)
    new = set(random.Random(seed).sample(sorted({row["label"] for row in splits.train}), 10))
    added = [row for row in splits.train if row["label"] in new]
    edited = train([row for row in splits.train if row["label"] not in new], seed)
    retrained = train(splits.train, seed)
    edited.add_examples([row["text"] for row in added], [row["label"] for row in added])
    rows = [row for row in splits.test if row["label"] in new]
    models = {"new_added": edited, "new_retrained": retrained}
    return {name: accuracy(predicted_labels(model, rows), rows) for name, model in models.items()}


def unfamiliar(data_dir: Path | None, task: str, seed: int) -> Record:
    splits = load_splits(task, data_dir, 5, seed, test_rows=1500)
    if data_dir:
        strangers = read_rows(data_dir / task / "test_oos.jsonl")
    else:
        strangers = [row for row in read_examples("clinc/clinc_oos:plus", split="test") if row["label"] == "oos"]
    predictions = train(splits.train, seed).predict([row["text"] for row in splits.test + strangers])
    is_stranger = np.arange(len(predictions)) >= len(splits.test)
    flagged = np.array([prediction.unfamiliar for prediction in predictions])
    return {"strangers_flagged": flagged[is_stranger].mean(), "familiar_flagged": flagged[~is_stranger].mean()}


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
_LINES = {
    "new_added": "Banking77: accuracy on ten classes that were added without training",
    "new_retrained": "The same classes, after training on all 77",
    "strangers_flagged": "CLINC150: out-of-scope texts that are `unfamiliar`",
    "familiar_flagged": "In-scope texts that are `unfamiliar`",
    "found": "Banking77 at 20 shots, with 5% of the labels changed: those in the top 10% of `audit`",
}


def measure(data_dir: Path | None, check: str, task: str, seed: int) -> Record:
    return CHECKS[check](data_dir, task, seed)


def report(records: list[Record]) -> str:
    return table(["Measure", "Percent"], [[title, spread(column(records, name))] for name, title in _LINES.items()])


CASES = [{"check": check, "task": task, "seed": seed} for seed in SEEDS[:3] for check, task in TASKS.items()]
BENCHMARKS = [Benchmark("editing", CASES, measure, report)]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
