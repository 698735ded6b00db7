"""What the benchmarks share: their flags, resuming, timing, and their place in the docs."""

import argparse
import re
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import torch
import transformers

from .records import RESULTS, ROOT, Record, append_record, current_commit, fill_in, read_records

SMALL = "sentence-transformers/all-MiniLM-L6-v2"
MPNET = "sentence-transformers/all-mpnet-base-v2"
PAGE = ROOT / "docs" / "benchmarks.md"
Case = dict[str, Any]


@dataclass(frozen=True)
class Benchmark:
    """One block of docs/benchmarks.md, and the runs behind it.

    Attributes:
        name: The name of its block, and of its file of records.
        cases: The settings of each run.
        measure: Makes the record of one run, as `measure(data_dir, **case)`.
        report: Writes the block from all the records.
    """

    name: str
    cases: Sequence[Case]
    measure: Callable[..., Record]
    report: Callable[[list[Record]], str]

    def path_in(self, results_dir: Path) -> Path:
        return results_dir / f"{self.name}.jsonl"


def run_benchmarks(about: str | None, benchmarks: Sequence[Benchmark]) -> None:
    """Measure each case that the command line asks for and that has no record, then rewrite the blocks in the docs."""
    args = _arguments(about, [benchmark.name for benchmark in benchmarks])
    transformers.logging.disable_progress_bar()
    commit = current_commit()
    for benchmark in benchmarks:
        if args.benchmark not in (None, benchmark.name):
            continue
        path = benchmark.path_in(args.results_dir)
        for case in [] if args.report_only else _wanted(benchmark.cases, args.only):
            if not select(read_records(path), **case):
                record = {**case, **benchmark.measure(args.data_dir, **case), "threads": torch.get_num_threads()}
                append_record(path, record, commit)
                print(record, flush=True)
        records = read_records(path)
        if left := sum(not select(records, **case) for case in benchmark.cases):
            print(f"{benchmark.name}: {left} of {len(benchmark.cases)} runs are left, so the table stays as it is.")
        elif args.results_dir == RESULTS:
            fill_in(PAGE, benchmark.name, benchmark.report(records))


def _arguments(about: str | None, names: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("benchmark", nargs="?", choices=names, help="by default all")
    parser.add_argument("--data-dir", type=Path, help="TASK/train.jsonl and so on; without it, data comes from the Hub")
    parser.add_argument("--only", nargs="+", default=[], metavar="KEY=VALUE[,VALUE]", help="such as seed=13,21")
    parser.add_argument("--results-dir", type=Path, default=RESULTS, help="another folder leaves the docs as they are")
    parser.add_argument("--report-only", action="store_true", help="measure nothing")
    return parser.parse_args()


def _wanted(cases: Sequence[Case], only: list[str]) -> list[Case]:
    """Keep the cases that meet every `KEY=VALUE[,VALUE]` of `only`."""
    # A comma before a space is part of a name, as in "Ours, instant".
    wanted = {key: re.split(",(?! )", values) for key, _, values in (item.partition("=") for item in only)}
    return [case for case in cases if all(str(case.get(key)) in values for key, values in wanted.items())]


def select(records: list[Record], **wanted: Any) -> list[Record]:
    return [record for record in records if all(record.get(key) == value for key, value in wanted.items())]


def column(records: list[Record], name: str, **wanted: Any) -> list[Any]:
    return [record[name] for record in select(records, **wanted) if record.get(name) is not None]


def timed(work: Callable[[], Any], clock: Callable[[], float] = time.perf_counter) -> tuple[Any, float]:
    started = clock()
    return work(), clock() - started


def median_seconds(contenders: dict[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """The contenders take turns, so that a slow spell of the machine hits them all. The first round warms up."""
    times = [{name: timed(work)[1] for name, work in contenders.items()} for _ in range(rounds + 1)]
    return {name: median(entry[name] for entry in times[1:]) for name in contenders}


def accuracy(predicted: Iterable[Any], rows: list[dict[str, Any]]) -> float:
    return sum(label == row["label"] for label, row in zip(predicted, rows, strict=True)) / len(rows)


def predicted_labels(model: Any, rows: list[dict[str, Any]]) -> list[Any]:
    predictions = model.predict([row["text"] for row in rows], [row.get("text_pair") for row in rows])
    return [prediction.best_label for prediction in predictions]
