"""Whether `discover` finds a class that the model lacks, with `quality="instant"` and all-MiniLM-L6-v2."""

import random
from collections import Counter
from pathlib import Path

from hf_retrieval_cls import discover, fit

from ..harness import SMALL, column, run_benchmark, select
from ..key_cache import KeyCache, reusing_keys
from ..records import Record, spread, table
from ..tasks import Rows, load_splits

TASKS = ("banking77",)
TEXTS, PLANTED, PURE = 2000, 100, 0.7
KEYS: KeyCache = {}


def planted(data_dir: Path | None, task: str, trial: int) -> Record:
    splits, generator = load_splits(task, data_dir, 5, trial), random.Random(trial)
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
        groups, others = groups_of(with_new), groups_of(inbox)
    hit = next((group for group in groups[:3] if group["labels"][new] >= PURE * group["size"]), None)
    return {
        "class": new,
        "place": hit and groups.index(hit) + 1,
        "purity": hit and hit["labels"][new] / hit["size"],
        "recall": hit and hit["labels"][new] / PLANTED,
        "groups_without": len(others),
        "first_size_without": others[0]["size"] if others else 0,
    }


def report(records: list[Record]) -> str:
    def span(task: str, name: str) -> str:
        values = column(records, name, task=task)
        return " to ".join(map(str, sorted({min(values), max(values)})))

    rows = [
        [
            task,
            f"{len(column(records, 'place', task=task))} of {len(select(records, task=task))}",
            *(spread(column(records, name, task=task)) for name in ("purity", "recall")),
            f"{span(task, 'groups_without')}, the first of {span(task, 'first_size_without')} texts",
        ]
        for task in TASKS
    ]
    return table(["Task", "Found", "Purity", "Share of it found", "Groups with nothing planted"], rows)


if __name__ == "__main__":
    cases = [{"task": task, "trial": trial} for task in TASKS for trial in range(10)]
    run_benchmark("topics", __doc__, cases, planted, report)
