"""The server under clients that each send one text after another, beside the runtime's own batches."""

import asyncio
from pathlib import Path
from tempfile import TemporaryDirectory

from hf_retrieval_cls import fit, load

from ..harness import SMALL, Benchmark, median_seconds, run_benchmarks
from ..records import Record, table
from ..server import crowd, served
from ..tasks import SEEDS, load_splits

CLIENTS = (16, 160)


def measure(data_dir: Path | None, precision: str, server_threads: int) -> Record:
    splits = load_splits("banking77", data_dir, 5, SEEDS[0], test_rows=1000)
    texts = [row["text"] for row in splits.test]
    with TemporaryDirectory() as folder:
        fit(splits.train, encoder=SMALL, quality="instant").export(folder, int8=precision == "int8")
        model = load(folder)
        with served(Path(folder), threads=server_threads) as port:
            batched = len(texts) / median_seconds({"batch": lambda: model.predict(texts)}, 3)["batch"]
            return {"batched": batched, "loads": [asyncio.run(crowd(port, 3 * texts, n)) for n in CLIENTS]}


def report(records: list[Record]) -> str:
    rows = [
        [
            run["precision"],
            run["server_threads"],
            one["clients"],
            f"{one['texts_per_second']:.0f}",
            f"{one['texts_per_second'] / run['batched']:.0%}",
            *(f"{1000 * one[name]:.0f}" for name in ("p50", "p99")),
        ]
        for run in records
        for one in run["loads"]
    ]
    return table(["Export", "Threads", "Clients", "Texts/s", "Of the runtime's batches", "p50, ms", "p99, ms"], rows)


CASES = [{"precision": name, "server_threads": threads} for name in ("float32", "int8") for threads in (2, 1)]
BENCHMARKS = [Benchmark("serving", CASES, measure, report)]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
