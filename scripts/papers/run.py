"""Run the papers' experiments. Finished runs are skipped, and several copies of this command share the work."""

import argparse
import hashlib
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
import transformers
from filelock import FileLock, Timeout

from ..records import RESULTS, append_record, current_commit, read_records
from .experiment import perform
from .plans import BUDGETS, Run


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", choices=BUDGETS, default="cpu")
    parser.add_argument("--data-dir", type=Path, help="TASK/train.jsonl and so on; without it, data comes from the Hub")
    for name in ("experiment", "task", "method", "seed"):
        parser.add_argument(f"--{name}", nargs="+", help="only these")
    parser.add_argument("--corpus", type=Path, help="a folder from `retrieval-cls index`, instead of each task's pool")
    parser.add_argument("--results-dir", type=Path, default=RESULTS)
    parser.add_argument("--cache-dir", type=Path, default=Path(tempfile.gettempdir()) / "retrieval-cls-papers")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--bf16", action="store_true", help="mixed precision, where the hardware has it")
    parser.add_argument("--limit", type=int, help="stop after this many runs")
    parser.add_argument(
        "--check-steps", type=int, help="a trial: this many steps and 16 test rows, printed and not kept"
    )
    parser.add_argument("--list", action="store_true", help="count the runs that are left, and stop")
    args = parser.parse_args(argv)

    if args.threads:
        torch.set_num_threads(args.threads)
    transformers.logging.disable_progress_bar()
    args.cache_dir.mkdir(parents=True, exist_ok=True)
    path = args.results_dir / f"papers-{args.budget}.jsonl"
    commit = current_commit()

    def finished() -> set[str]:
        return {Run.of(record).key() for record in read_records(path)}

    wanted = {name: values for name in ("experiment", "task", "method", "seed") if (values := getattr(args, name))}
    runs = [run for run in BUDGETS[args.budget]() if all(str(getattr(run, n)) in v for n, v in wanted.items())]
    done = finished()
    left = [run for run in runs if run.key() not in done]
    print(f"{len(left)} of {len(runs)} runs are left.", flush=True)
    for run in [] if args.list else left[: args.limit]:
        if args.check_steps:
            trial = replace(run, settings=run.settings | {"max_steps": args.check_steps}, test_sample=16)
            print(perform(trial, args.data_dir, args.cache_dir, args.corpus, args.bf16), flush=True)
            continue
        try:
            with FileLock(args.cache_dir / f"{hashlib.sha256(run.key().encode()).hexdigest()}.lock", timeout=0):
                if run.key() not in finished():
                    record = perform(run, args.data_dir, args.cache_dir, args.corpus, args.bf16)
                    append_record(path, record, commit)
                    print(run.experiment, run.task, run.method, run.seed, f"{record['score']:.3f}", flush=True)
        except Timeout:
            continue  # another copy has it


if __name__ == "__main__":
    main()
