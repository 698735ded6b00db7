"""An exported MiniLM's answers and speed, beside the torch model's. SetFit's speed needs the `benchmark` extra."""

import re
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from hf_retrieval_cls import fit, load

from ..harness import SMALL, Benchmark, accuracy, median_seconds, predicted_labels, run_benchmarks
from ..records import Record, spread, table
from ..tasks import SEEDS, Rows, load_splits

SHOTS = {"banking77": 5, "clinc150": 5, "ag_news": 16}
# On Linux. A child's own `ru_maxrss` would start from this process's.
COMMAND = """
import atexit
import runpy
atexit.register(lambda: print(open("/proc/self/status").read()))
runpy.run_module("hf_retrieval_cls", run_name="__main__")
"""


def peak_mb(output: str) -> float:
    """Read the peak memory from what `COMMAND` printed."""
    return int(re.findall(r"VmHWM:\s*(\d+)", output)[0]) * 1024 / 1e6


def measure_fidelity(data_dir: Path | None, task: str, seed: int) -> Record:
    splits = load_splits(task, data_dir, SHOTS[task], seed, test_rows=2000)
    model = fit(splits.train, encoder=SMALL, quality="instant")
    texts = [row["text"] for row in splits.test]
    with TemporaryDirectory() as folder:
        model.export(Path(folder, "float32"))
        model.export(Path(folder, "int8"), int8=True)
        full = load(Path(folder, "float32"))
        small = load(Path(folder, "int8"))
    original = model.predict(texts)
    labels = predicted_labels(small, splits.test)
    scores = [[list(one.scores.values()) for one in found] for found in (original[:300], full.predict(texts[:300]))]
    return {
        "torch": accuracy([one.best_label for one in original], splits.test),
        "int8": accuracy(labels, splits.test),
        "changed": float(np.mean([one.best_label != label for one, label in zip(original, labels, strict=True)])),
        "float32_difference": float(np.abs(np.subtract(scores[0], scores[1])).max()),
        "other_alone": sum(small.predict(texts[row])[0].best_label != labels[row] for row in range(300)),
        "test_rows": len(texts),
    }


def report_fidelity(records: list[Record]) -> str:
    rows = [
        [
            run["task"],
            f"{run['float32_difference']:.0e}",
            *(spread([run[name]]) for name in ("torch", "int8", "changed")),
            run["other_alone"],
        ]
        for run in records
    ]
    header = [
        "Task",
        "float32, largest difference",
        "Accuracy, torch",
        "int8",
        "Labels changed, %",
        "Other label alone",
    ]
    return table(header, rows)


def setfit_predictor(rows: Rows) -> Callable[[list[str]], object]:
    from setfit import SetFitModel

    # Tuning its encoder would not change its speed.
    setfit = SetFitModel.from_pretrained(SMALL)
    setfit.fit([row["text"] for row in rows], [row["label"] for row in rows], num_epochs=1)
    return setfit.predict


def measure_speed(data_dir: Path | None, seed: int) -> Record:
    splits = load_splits("banking77", data_dir, 5, seed, test_rows=1000)
    short = ["Where is my new card?"]
    model = fit(splits.train, encoder=SMALL, quality="instant")
    texts = [row["text"] for row in splits.test]
    contenders = {"SetFit": setfit_predictor(splits.train)}
    with TemporaryDirectory() as scratch:
        folders = {name: Path(scratch, name) for name in ("torch", "float32", "int8")}
        model.save_pretrained(folders["torch"])
        model.export(folders["float32"])
        model.export(folders["int8"], int8=True)
        contenders |= {name: load(folder).predict for name, folder in folders.items()}
        (data := Path(scratch, "one.txt")).write_text(short[0], encoding="utf-8")
        peaks = {}

        def command(name: str) -> None:
            words = [sys.executable, "-c", COMMAND, "predict", str(folders[name]), str(data)]
            output = subprocess.run(words, check=True, capture_output=True, text=True).stdout
            peaks[name] = peak_mb(output)

        return {
            "single": median_seconds({name: partial(work, short) for name, work in contenders.items()}, 200),
            "batch": median_seconds({name: partial(work, texts) for name, work in contenders.items()}, 3),
            "start": median_seconds({name: partial(command, name) for name in folders}, 3),
            "peak_mb": peaks,
        }


def report_speed(records: list[Record]) -> str:
    single, batch, start, peak = (records[-1][name] for name in ("single", "batch", "start", "peak_mb"))
    rows = [
        [
            name,
            f"{1000 * single[name]:.1f} ({single['SetFit'] / single[name]:.1f})",
            f"{1000 / batch[name]:.0f} ({batch['SetFit'] / batch[name]:.1f})",
            *((f"{start[name]:.2f}", f"{peak[name]:.0f}") if name in start else ("", "")),
        ]
        for name in single
    ]
    return table(["", "One text, ms", "Batches, texts/s", "Start to first answer, s", "Peak, MB"], rows)


FIDELITY_CASES = [{"task": task, "seed": SEEDS[0]} for task in SHOTS]
BENCHMARKS = [
    Benchmark("exports", FIDELITY_CASES, measure_fidelity, report_fidelity),
    Benchmark("runtime-speed", [{"seed": SEEDS[0]}], measure_speed, report_speed),
]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
