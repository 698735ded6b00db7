"""The time of the first release's `fit` with no options, which later speed-ups are measured against."""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from .harness import run_benchmark
from .records import ROOT, Record, table
from .tasks import SEEDS, load_splits

RELEASE = "74d2882"
SHOTS = {"trec": 16, "sst2": 16, "qqp": 16, "banking77": 5, "clinc150": 5}
_PROGRAM = """
import json, sys, time
from hf_retrieval_cls import fit
rows, started = json.load(sys.stdin), time.perf_counter()
fit(rows, disable_tqdm=True)
print(time.perf_counter() - started)
"""


def measure(data_dir: Path | None, task: str, seed: int) -> Record:
    rows = json.dumps(load_splits(task, data_dir, SHOTS[task], seed).train).encode()
    with TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE, "hf_retrieval_cls"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        output = subprocess.check_output([sys.executable, "-c", _PROGRAM], input=rows, cwd=folder)
    return {"seconds": round(float(output.split()[-1]), 1)}


def report(records: list[Record]) -> str:
    return table(
        ["Task", *(run["task"] for run in records)], [["Seconds", *(f"{run['seconds']:.0f}" for run in records)]]
    )


if __name__ == "__main__":
    run_benchmark("released", __doc__, [{"task": task, "seed": SEEDS[0]} for task in SHOTS], measure, report)
