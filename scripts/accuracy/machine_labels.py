"""A machine's labels beside a few of people's, with `quality="instant"` and all-MiniLM-L6-v2."""

import random
from pathlib import Path

from hf_retrieval_cls import fit

from ..harness import SMALL, Benchmark, accuracy, column, predicted_labels, run_benchmarks
from ..key_cache import KeyCache, reusing_keys
from ..records import Record, spread, table
from ..tasks import SEEDS, Rows, load_splits, local_rows, sample

TEACHERS = {
    "swapped": "banking77: five pairs of classes are swapped",
    "merged": "banking77: ten classes go to ten others",
    "faultless": "banking77: no mistakes",
    "llm": "fomc: ChatGPT's recorded answers",
}
WAYS = ("People alone", "Mixed as equals", "`machine_labelled`")
KEYS: KeyCache = {}


def simulated(rows: Rows, teacher: str, generator: random.Random) -> Rows:
    """Label rows as a teacher would that is right but for ten classes."""
    classes = generator.sample(sorted({row["label"] for row in rows}), 20)
    confused = classes[:10]
    answers = {
        "swapped": {label: confused[index ^ 1] for index, label in enumerate(confused)},
        "merged": dict(zip(confused, classes[10:], strict=True)),
        "faultless": {},
    }[teacher]
    return [{"text": row["text"], "label": answers.get(row["label"], row["label"])} for row in rows]


def measure(data_dir: Path | None, teacher: str, seed: int) -> Record:
    generator = random.Random(seed)
    if teacher == "llm":
        pool = local_rows(data_dir, "fomc", "train")
        test = local_rows(data_dir, "fomc", "test")
        people = sample(pool, 16, seed)
        machine = [{"text": row["text"], "label": row["llm_label"]} for row in pool if row not in people]
    else:
        splits = load_splits("banking77", data_dir, 5, seed)
        test = splits.test
        people = splits.train
        machine = simulated(
            generator.sample([row for row in splits.pool if row not in people], 5000), teacher, generator
        )
    people = [{"text": row["text"], "label": row["label"]} for row in people]
    tables = [(people, None), (people + machine, None), (people, machine)]
    record = {}
    with reusing_keys(KEYS):
        for way, (data, machine_labelled) in zip(WAYS, tables, strict=True):
            model = fit(data, machine_labelled=machine_labelled, encoder=SMALL, quality="instant")
            record[way] = accuracy(predicted_labels(model, test), test)
    return record


def report(records: list[Record]) -> str:
    rows = [[title, *(spread(column(records, way, teacher=name)) for way in WAYS)] for name, title in TEACHERS.items()]
    return table(["Accuracy", *WAYS], rows)


CASES = [{"teacher": teacher, "seed": seed} for teacher in TEACHERS for seed in SEEDS[:3]]
BENCHMARKS = [Benchmark("machine-labels", CASES, measure, report)]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
