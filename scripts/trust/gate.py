"""Which candidates and which added rows `retrain` lets through, on Banking77 with few checks."""

import random
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hf_retrieval_cls import fit, retrain

from ..harness import MPNET, SMALL, Benchmark, accuracy, column, predicted_labels, run_benchmarks
from ..key_cache import KeyCache, reusing_keys
from ..records import Record, spread, table
from ..tasks import Rows, local_rows, sample

CHECKS = 20
DRAWS = 20
ADDED = 40
CANDIDATES: dict[str, Record] = {"`max_length=10`": {"max_length": 10}, "The mpnet encoder": {"encoder": MPNET}}
KEYS: KeyCache = {}


def measure(data_dir: Path | None, draw: int) -> Record:
    """Examples and added rows are from the pool. The checks are test rows, and 1,000 others give the true gain."""
    generator = random.Random(draw)
    pool = local_rows(data_dir, "banking77", "train")
    examples = sample(pool, 5, draw)
    texts = {row["text"] for row in examples}
    right = generator.sample([row for row in pool if row["text"] not in texts], ADDED)
    shifted = [row | {"label": other["label"]} for row, other in zip(right, [*right[1:], right[0]], strict=True)]
    traffic = generator.sample(test := local_rows(data_dir, "banking77", "test"), len(test))
    rest = traffic[CHECKS:][:1000]
    common: Record = {"checks": traffic[:CHECKS], "encoder": SMALL, "quality": "instant", "disable_tqdm": True}

    def scored(rows: Rows, **options: Any) -> float:
        return accuracy(predicted_labels(fit(rows, **common | options), rest), rest)

    record: Record = {}
    with reusing_keys(KEYS), TemporaryDirectory() as folder:
        live = scored(examples, output_dir=folder)
        for name, options in CANDIDATES.items():
            record[f"{name}: gain"] = scored(examples, **options) - live
            record[f"{name}: taken"] = retrain(folder, dry_run=True, disable_tqdm=True, **options)["passed"]
        for name, rows in ((f"{ADDED} right labels", right), (f"{ADDED} labels, shifted by a row", shifted)):
            record[f"{name}: gain"] = scored(examples + rows) - live
            record[f"{name}: taken"] = retrain(folder, add=rows, dry_run=True, disable_tqdm=True)["passed"]
    return record


def report(records: list[Record]) -> str:
    rows = []
    for name in (key.removesuffix(": gain") for key in records[0] if key.endswith(": gain")):
        taken = column(records, f"{name}: taken")
        rows.append([name, spread(column(records, f"{name}: gain"), signed=True), f"{sum(taken)} of {len(taken)}"])
    return table(["The change", "True gain", "Accepted"], rows)


CASES = [{"draw": draw} for draw in range(DRAWS)]
BENCHMARKS = [Benchmark("gate", CASES, measure, report)]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
