"""What `suggest` and `discover` find in an inbox, for an instant MiniLM."""

import random
from collections import Counter
from pathlib import Path

from hf_retrieval_cls import discover, fit, suggest

from ..harness import SMALL, Benchmark, accuracy, column, predicted_labels, run_benchmarks
from ..key_cache import KeyCache, reusing_keys
from ..records import Record, spread, table
from ..tasks import SEEDS, Rows, load_splits

SUGGESTION_TASKS = ("banking77", "clinc150")
WAYS = {"before": "5 shots", "random": "400 more, at random", "suggest": "400 more, by `suggest`"}
TOPIC_TASKS = ("banking77",)
TEXTS = 2000
PLANTED = 100
PURE = 0.7
KEYS: KeyCache = {}


def measure_suggestions(data_dir: Path | None, task: str, seed: int) -> Record:
    """Compare 400 labels that `suggest` chose with 400 random ones."""
    splits = load_splits(task, data_dir, 5, seed, test_rows=1000)
    record = {}
    known = {row["text"] for row in splits.train + splits.test}
    inbox = [row for row in random.Random(0).sample(splits.pool, 4000) if row["text"] not in known]
    with reusing_keys(KEYS):
        for way in WAYS:
            model = fit(splits.train, encoder=SMALL, quality="instant")
            shuffled = random.Random(seed).sample(inbox, 400)
            for start in range(0, 0 if way == "before" else 400, 50):
                chosen = shuffled[start : start + 50]
                if way == "suggest":
                    chosen = [inbox[item["row"]] for item in suggest(model, [row["text"] for row in inbox], 50)]
                model.add_examples([row["text"] for row in chosen], [row["label"] for row in chosen])
            record[way] = accuracy(predicted_labels(model, splits.test), splits.test)
    return record


def report_suggestions(records: list[Record]) -> str:
    rows = [
        [title, *(spread(column(records, way, task=task)) for task in SUGGESTION_TASKS)] for way, title in WAYS.items()
    ]
    return table(["Accuracy", *SUGGESTION_TASKS], rows)


def measure_topics(data_dir: Path | None, task: str, trial: int) -> Record:
    """Plant a class that the model lacks in an inbox, and see whether `discover` finds it."""
    splits = load_splits(task, data_dir, 5, trial)
    generator = random.Random(trial)
    everything = splits.pool + splits.test
    sizes = Counter(row["label"] for row in everything)
    new = generator.choice(sorted(label for label in sizes if sizes[label] >= PLANTED))
    train = [row for row in splits.train if row["label"] != new]
    usual = [row for row in random.Random(0).sample(splits.pool, 4000) if row["label"] != new and row not in train]
    inbox = generator.sample(usual, TEXTS)
    with_new = inbox[PLANTED:] + generator.sample([row for row in everything if row["label"] == new], PLANTED)

    def groups_of(rows: Rows) -> list[Record]:
        found = discover(model, [row["text"] for row in rows])
        return [group | {"labels": Counter(rows[row]["label"] for row in group["rows"])} for group in found]

    with reusing_keys(KEYS):
        model = fit(train, encoder=SMALL, quality="instant")
        groups = groups_of(with_new)
        others = groups_of(inbox)
    hit = next((group for group in groups[:3] if group["labels"][new] >= PURE * group["size"]), None)
    return {
        "class": new,
        "place": hit and groups.index(hit) + 1,
        "purity": hit and hit["labels"][new] / hit["size"],
        "recall": hit and hit["labels"][new] / PLANTED,
        "groups_without": len(others),
        "first_size_without": others[0]["size"] if others else 0,
    }


def report_topics(records: list[Record]) -> str:
    found = len(column(records, "place"))
    alarms = sum(map(bool, column(records, "groups_without")))
    return (
        f"It is found in {found} of {len(records)} trials, in a group that holds {spread(column(records, 'recall'))} "
        f"percent of its texts. With nothing planted, {alarms} of the inboxes still have groups."
    )


SUGGESTION_CASES = [{"task": task, "seed": seed} for task in SUGGESTION_TASKS for seed in SEEDS[:3]]
TOPIC_CASES = [{"task": task, "trial": trial} for task in TOPIC_TASKS for trial in range(10)]
BENCHMARKS = [
    Benchmark("suggestions", SUGGESTION_CASES, measure_suggestions, report_suggestions),
    Benchmark("topics", TOPIC_CASES, measure_topics, report_topics),
]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
