"""400 labels chosen by `suggest` against 400 random ones, with `quality="instant"` and all-MiniLM-L6-v2."""

import random
from pathlib import Path
from statistics import fmean

from hf_retrieval_cls import fit, suggest

from ..harness import SMALL, accuracy, column, predicted_labels, run_benchmark
from ..key_cache import KeyCache, reusing_keys
from ..records import Record, spread, table
from ..tasks import SEEDS, load_splits

TASKS = ("banking77", "clinc150")
WAYS = {"before": "5 shots", "random": "400 more, at random", "suggest": "400 more, by `suggest`"}
KEYS: KeyCache = {}


def measure(data_dir: Path | None, task: str, seed: int) -> Record:
    splits, record = load_splits(task, data_dir, 5, seed, test_rows=1000), {}
    known = {row["text"] for row in splits.train + splits.test}
    inbox = [row for row in random.Random(0).sample(splits.pool, 4000) if row["text"] not in known]
    with reusing_keys(KEYS):
        for way in WAYS:
            model, shuffled = (
                fit(splits.train, encoder=SMALL, quality="instant"),
                random.Random(seed).sample(inbox, 400),
            )
            for start in range(0, 0 if way == "before" else 400, 50):
                chosen = shuffled[start : start + 50]
                if way == "suggest":
                    chosen = [inbox[item["row"]] for item in suggest(model, [row["text"] for row in inbox], 50)]
                model.add_examples([row["text"] for row in chosen], [row["label"] for row in chosen])
            record[way] = accuracy(predicted_labels(model, splits.test), splits.test)
    return record


def report(records: list[Record]) -> str:
    rows = [[title, *(spread(column(records, way, task=task)) for task in TASKS)] for way, title in WAYS.items()]
    leads = [[run["suggest"] - run["random"] for run in records if run["task"] == task] for task in TASKS]
    rows.append(
        [f"Lead, {100 * fmean(map(fmean, leads)):+.1f} in the mean", *(spread(one, signed=True) for one in leads)]
    )
    return table(["Accuracy", *TASKS], rows)


if __name__ == "__main__":
    run_benchmark("suggestions", __doc__, [{"task": t, "seed": s} for t in TASKS for s in SEEDS[:3]], measure, report)
