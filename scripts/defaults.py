"""`fit` with no options."""

from pathlib import Path

from hf_retrieval_cls import evaluate_model, fit

from .harness import column, run_benchmark, select, timed
from .records import Record, spread, table
from .tasks import SEEDS, load_splits

SHOTS = {
    "sst2": 16,
    "trec": 16,
    "banking77": 5,
    "clinc150": 5,
    "qqp": 16,
    "amazon_counterfactual": 16,
    "tweet_offensive": 16,
}


def measure(data_dir: Path | None, task: str, seed: int) -> Record:
    splits = load_splits(task, data_dir, SHOTS[task], seed, test_rows=1000)
    model, seconds = timed(lambda: fit(splits.train, disable_tqdm=True))
    result = evaluate_model(model, splits.test)
    return {
        "encoder": model.config.encoder_name,
        "head": model.config.head,
        **{name: result[name] for name in ("accuracy", "matthews_correlation", "ece")},
        "estimate": (model.estimate or {})["accuracy"],
        "test_rows": result["rows"],
        "seconds": round(seconds, 1),
    }


def report(records: list[Record]) -> str:
    rows = []
    for task, shots in SHOTS.items():
        if runs := select(records, task=task):
            encoders = ", ".join(dict.fromkeys(name.partition("/")[2] for name in column(runs, "encoder")))
            accuracy, ece = (spread(column(runs, name)) for name in ("accuracy", "ece"))
            errors = spread([run["estimate"] - run["accuracy"] for run in runs], signed=True)
            (seconds,) = column(runs, "seconds", seed=SEEDS[0])
            rows.append([task, shots, encoders, accuracy, errors, ece, f"{seconds:.0f}", len(runs)])
    header = [
        "Task",
        "Shots",
        "Encoder",
        "Accuracy",
        "Estimate less accuracy",
        "Calibration error",
        "Seconds",
        "Seeds",
    ]
    return table(header, rows)


if __name__ == "__main__":
    run_benchmark("defaults", __doc__, [{"task": t, "seed": s} for s in SEEDS[:3] for t in SHOTS], measure, report)
