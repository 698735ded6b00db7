"""`fit` with no options."""

from pathlib import Path
from typing import Any

from hf_retrieval_cls import evaluate_model, fit

from .harness import BASE, column, run_benchmark, select, timed
from .records import ROOT, Record, fill_in, spread, table
from .tasks import SEEDS, TASKS, load_splits

SHOTS = {"sst2": 16, "trec": 16, "snli": 16, "banking77": 5, "clinc150": 5, "qqp": 16}
# The pair encoder was trained on SNLI. This is the prompt that `fit` sets up beside it, and a true few-shot score.
_UNSEEN_SNLI = "snli, prompt only"
_PROMPT = {"encoder": BASE, "label_words": TASKS["snli"].words, "blend_pairs": True, "listwise_reach": "retriever"}
SHOTS[_UNSEEN_SNLI] = 16


def measure(data_dir: Path | None, task: str, seed: int) -> Record:
    splits = load_splits(task.partition(",")[0], data_dir, SHOTS[task], seed, test_rows=1000)
    options: dict[str, Any] = _PROMPT if task == _UNSEEN_SNLI else {}
    model, seconds = timed(lambda: fit(splits.train, disable_tqdm=True, **options))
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
            accuracy, ece = (spread(column(runs, name)) for name in ("accuracy", "ece"))
            rows.append([task, shots, encoders, accuracy, f"{max(column(runs, 'seconds')):.0f}", ece, len(runs)])
    header = ["Task", "Shots", "Encoder", "Accuracy", "Slowest `fit`, s", "Calibration error", "Seeds"]
    fill_in(ROOT / "README.md", "headline", table(header[:5], [row[:5] for row in rows]))
    return table(header, rows)


if __name__ == "__main__":
    run_benchmark("defaults", __doc__, [{"task": t, "seed": s} for s in SEEDS[:3] for t in SHOTS], measure, report)
