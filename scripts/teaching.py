"""all-MiniLM-L6-v2, taught by the labels that a model of `quality="best"` gives to 3,000 texts."""

import random
from pathlib import Path

from hf_retrieval_cls import fit

from .harness import SMALL, accuracy, column, predicted_labels, run_benchmark
from .records import Record, spread, table
from .tasks import SEEDS, load_splits

SHOTS = {"sst2": 16, "trec": 16}
MODELS = {
    "teacher": 'The teacher, `quality="best"`',
    "instant_alone": "MiniLM, instant, from the examples alone",
    "instant_taught": "MiniLM, instant, taught",
    "trained_alone": "MiniLM, trained, from the examples alone",
    "trained_taught": "MiniLM, trained, taught",
}


def measure(data_dir: Path | None, task: str, seed: int) -> Record:
    splits = load_splits(task, data_dir, SHOTS[task], seed, test_rows=1000)
    teacher = fit(splits.train, quality="best", seed=seed)
    texts = random.Random(seed).sample([row for row in splits.pool if row not in splits.train], 3000)
    answers = predicted_labels(teacher, texts)
    taught = [{"text": row["text"], "label": label} for row, label in zip(texts, answers, strict=True)]
    record: Record = {"teacher_encoder": teacher.config.encoder_name}
    record["teacher"] = accuracy(predicted_labels(teacher, splits.test), splits.test)
    for way, quality in (("instant", "instant"), ("trained", None)):
        for name, machine_labelled in (("alone", None), ("taught", taught)):
            model = fit(splits.train, machine_labelled=machine_labelled, encoder=SMALL, quality=quality, seed=seed)
            record[f"{way}_{name}"] = accuracy(predicted_labels(model, splits.test), splits.test)
    return record


def report(records: list[Record]) -> str:
    rows = [[title, *(spread(column(records, name, task=task)) for task in SHOTS)] for name, title in MODELS.items()]
    return table(["Accuracy", *SHOTS], rows)


if __name__ == "__main__":
    run_benchmark(
        "teaching", __doc__, [{"task": task, "seed": seed} for seed in SEEDS[:3] for task in SHOTS], measure, report
    )
