"""`fit` with no options."""

from pathlib import Path

from hf_retrieval_cls import evaluate_model, fit

from .harness import column, run_benchmark, select, timed
from .records import ROOT, Record, fill_in, spread, table
from .tasks import SEEDS, load_splits

SHOTS = {"sst2": 16, "trec": 16, "snli": 16, "banking77": 5, "clinc150": 5}


def measure(data_dir: Path | None, task: str, seed: int) -> Record:
    splits = load_splits(task, data_dir, SHOTS[task], seed, test_rows=1000)
    model, seconds = timed(lambda: fit(splits.train, disable_tqdm=True))
    result = evaluate_model(model, splits.test)
    return {
        "encoder": model.config.encoder_name,
        "head": model.config.head,
        "accuracy": result["accuracy"],
        "ece": result["ece"],
        "test_rows": result["rows"],
        "seconds": round(seconds, 1),
    }


def report(records: list[Record]) -> str:
    rows = []
    for task, shots in SHOTS.items():
        if runs := select(records, task=task):
            encoders = ", ".join(dict.fromkeys(name.partition("/")[2] for name in column(runs, "encoder")))
            slowest = max(runs, key=lambda run: run["seconds"])
            timing = f"{slowest['seconds']:.0f} on {slowest['threads']} thread{'s' * (slowest['threads'] > 1)}"
            rows.append([task, shots, encoders, spread(column(runs, "accuracy")), len(runs), timing])
    content = table(["Task", "Shots", "Chosen encoder", "Accuracy", "Seeds", "Slowest `fit`, s"], rows)
    fill_in(ROOT / "README.md", "headline", content)
    return content


if __name__ == "__main__":
    run_benchmark("defaults", __doc__, [{"task": t, "seed": s} for s in SEEDS[:3] for t in SHOTS], measure, report)
