"""Whether checks still measure truly once `suggest` has taken the hardest 400 texts of the same inbox."""

import random
from pathlib import Path
from statistics import fmean

from hf_retrieval_cls import fit, reestimate, suggest

from .harness import SMALL, accuracy, column, predicted_labels, run_benchmark
from .key_cache import KeyCache, reusing_keys
from .records import Record, spread, table
from .tasks import SEEDS, load_splits

TASKS = ("banking77", "clinc150")
FIGURES = {
    "accuracy": "Accuracy on later texts",
    "on_checks": "Estimate from checks",
    "on_examples": "Estimate without",
}
DRAWS = 10
KEYS: KeyCache = {}


def measure(data_dir: Path | None, task: str, seed: int) -> Record:
    splits = load_splits(task, data_dir, 5, seed)
    traffic = random.Random(seed).sample(splits.test, len(splits.test))
    inbox = traffic[:2000]
    later = traffic[2000:]
    estimates = []
    accuracies = []
    with reusing_keys(KEYS):
        model = fit(splits.train, encoder=SMALL, quality="instant")
        for _ in range(8):
            chosen = [inbox[item["row"]] for item in suggest(model, [row["text"] for row in inbox], 50)]
            model.add_examples([row["text"] for row in chosen], [row["label"] for row in chosen])
        on_examples = reestimate(model)["accuracy"]
        for draw in range(DRAWS):
            checks = random.Random(1000 * seed + draw).sample(inbox, 150)
            model.add_examples([row["text"] for row in checks], [row["label"] for row in checks], source="check")
            assert model.estimate is not None
            estimates.append(model.estimate["accuracy"])
            accuracies.append(accuracy(predicted_labels(model, later), later))
            model.undo()
    return {"accuracy": fmean(accuracies), "on_checks": fmean(estimates), "on_examples": on_examples}


def report(records: list[Record]) -> str:
    rows = [[title, *(spread(column(records, name, task=task)) for task in TASKS)] for name, title in FIGURES.items()]
    return table(["Percent", *TASKS], rows)


if __name__ == "__main__":
    cases = [{"task": task, "seed": seed} for task in TASKS for seed in SEEDS]
    run_benchmark("checks-after-suggest", __doc__, cases, measure, report)
