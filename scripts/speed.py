"""Start-up time, and prediction beside sentence-transformers' bare `encode`. Needs the `benchmark` extra."""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from transformers import AutoModel

from hf_retrieval_cls import fit

from .harness import SMALL, accuracy, median_seconds, predicted_labels, run_benchmark, select, timed
from .records import Record, spread, table
from .tasks import SEEDS, load_splits


def command(*words: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "hf_retrieval_cls", *words], check=True, capture_output=True)


def start_up(data_dir: Path | None, seed: int) -> Record:
    splits = load_splits("banking77", data_dir, 5, seed)
    with TemporaryDirectory() as folder:
        data, output = Path(folder, "train.jsonl"), Path(folder, "model")
        data.write_text("\n".join(map(json.dumps, splits.train)), encoding="utf-8")
        seconds = timed(lambda: command("train", data, "--encoder", SMALL, "--max-steps", "0", "--output-dir", output))[
            1
        ]
        score = accuracy(predicted_labels(AutoModel.from_pretrained(output), splits.test), splits.test)
    return {"seconds": seconds, "accuracy": score, **median_seconds({"help_seconds": lambda: command("--help")}, 3)}


def prediction(data_dir: Path | None, seed: int) -> Record:
    from sentence_transformers import SentenceTransformer

    splits = load_splits("banking77", data_dir, 5, seed, test_rows=1000)
    model = fit(splits.pool[:10_000], encoder=SMALL, max_steps=0, calibrate=False, disable_tqdm=True)
    bare, texts = SentenceTransformer(SMALL, device=str(model.device)), [row["text"] for row in splits.test]
    short = "Where is my new card?"
    return {
        "memory": len(model.examples()),
        "batch": median_seconds({"ours": lambda: model.predict(texts), "bare": lambda: bare.encode(texts)}, 5),
        "single": median_seconds({"ours": lambda: model.predict(short), "bare": lambda: bare.encode(short)}, 300),
    }


def report(records: list[Record]) -> str:
    rows = []
    if runs := select(records, check="start_up"):
        rows += [
            ["`--help`", f"{max(run['help_seconds'] for run in runs):.2f} s"],
            [
                "`train --max-steps 0` on Banking77 at 5 shots, the whole command",
                f"{max(run['seconds'] for run in runs):.1f} s",
            ],
            ["Its accuracy", spread([run["accuracy"] for run in runs])],
        ]
    for run in select(records, check="prediction"):
        batch, single = run["batch"], run["single"]
        rows += [
            [
                f"Batched `predict`, {run['memory']:,} examples in memory",
                f"{1000 / batch['ours']:.0f} texts/s, {batch['bare'] / batch['ours']:.2f} times `encode`'s throughput",
            ],
            [
                "One short text",
                f"{1000 * single['ours']:.1f} ms, {single['ours'] / single['bare']:.2f} times `encode`'s time",
            ],
        ]
    return table(["", "Measured"], rows)


if __name__ == "__main__":
    checks = {"start_up": start_up, "prediction": prediction}
    cases = [*({"check": "start_up", "seed": seed} for seed in SEEDS[:3]), {"check": "prediction", "seed": SEEDS[0]}]
    run_benchmark("speed", __doc__, cases, lambda data_dir, check, seed: checks[check](data_dir, seed), report)
