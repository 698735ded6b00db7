"""Which candidates and which added rows `retrain` lets through, on Banking77 with few checks and with enough."""

import random
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hf_retrieval_cls import fit, retrain

from ..harness import MPNET, SMALL, Benchmark, accuracy, column, predicted_labels, run_benchmarks, select
from ..key_cache import KeyCache, reusing_keys
from ..records import Record, spread, table
from ..tasks import Rows, local_rows, sample

CHECKS = (20, 150)
DRAWS = 40
ADDED = (40, 200)
# The live model's options, and those that `retrain` is given.
CANDIDATES: dict[str, tuple[Record, Record]] = {
    "`max_length=8`": ({}, {"max_length": 8}),
    "`max_length=10`": ({}, {"max_length": 10}),
    "mpnet": ({}, {"encoder": MPNET}),
    "mpnet, where the live model has `max_length=20`": ({"max_length": 20}, {"encoder": MPNET, "max_length": 256}),
}
KEYS: KeyCache = {}


def measure(data_dir: Path | None, checks: int, draw: int) -> Record:
    """Examples and added rows are from the pool. The checks are test rows, and 1,000 others give the true gain."""
    generator = random.Random(draw)
    pool = local_rows(data_dir, "banking77", "train")
    examples = sample(pool, 5, draw)
    texts = {row["text"] for row in examples}
    added = generator.sample([row for row in pool if row["text"] not in texts], max(ADDED))
    traffic = generator.sample(test := local_rows(data_dir, "banking77", "test"), len(test))
    rest = traffic[checks:][:1000]
    common: Record = {"checks": traffic[:checks], "encoder": SMALL, "quality": "instant", "disable_tqdm": True}

    def scored(rows: Rows, **options: Any) -> float:
        return accuracy(predicted_labels(fit(rows, **common | options), rest), rest)

    record: Record = {}
    with reusing_keys(KEYS), TemporaryDirectory() as scratch:
        for number, (name, (before, options)) in enumerate(CANDIDATES.items()):
            folder = Path(scratch, str(number))
            record[f"{name}: gain"] = scored(examples, **options) - scored(examples, output_dir=folder, **before)
            record[f"{name}: taken"] = retrain(folder, dry_run=True, disable_tqdm=True, **options)["passed"]

        folder = Path(scratch, "adding")
        live = scored(examples, output_dir=folder)
        for size in ADDED:
            right = added[:size]
            labels = [row["label"] for row in [*right[1:], right[0]]]
            shifted = [row | {"label": label} for row, label in zip(right, labels, strict=True)]
            for name, rows in ((f"{size} right labels", right), (f"{size} labels, shifted by a row", shifted)):
                record[f"{name}: gain"] = scored(examples + rows) - live
                record[f"{name}: taken"] = retrain(folder, add=rows, dry_run=True, disable_tqdm=True)["passed"]
    return record


def report(records: list[Record]) -> str:
    names = [key.removesuffix(": gain") for key in records[0] if key.endswith(": gain")]
    rows = []
    for name in names:
        cells = []
        for checks in CHECKS:
            runs = select(records, checks=checks)
            taken = column(runs, f"{name}: taken")
            cells += [spread(column(runs, f"{name}: gain"), signed=True), f"{sum(taken)} of {len(taken)}"]
        rows.append([name, *cells])
    return table(["", *(f"{checks} checks: {title}" for checks in CHECKS for title in ("true gain", "taken"))], rows)


CASES = [{"checks": checks, "draw": draw} for draw in range(DRAWS) for checks in CHECKS]
BENCHMARKS = [Benchmark("gate", CASES, measure, report)]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
