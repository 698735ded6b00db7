"""The ways to have short texts classified, beside the time of the encoder alone."""

import asyncio
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from transformers import pipeline

from hf_retrieval_cls import fit, load

from ..command import run_command
from ..harness import MPNET, SMALL, Benchmark, median_seconds, run_benchmarks
from ..passes import recorded_passes
from ..records import Record, table
from ..server import crowd, served
from .exports import NAMES, task_rows

CLIENTS = 16
WAYS = {
    "encoder": "The encoder alone",
    "python": "`predict`",
    "pipeline": "The pipeline",
    "server": f"The server, {CLIENTS} clients",
}
# So many texts take each about two seconds.
_TEXTS = {(SMALL, "torch"): 640, (SMALL, "int8"): 2560, (MPNET, "int8"): 512}


def measure(data_dir: Path | None, encoder: str, precision: str) -> Record:
    made = fit(task_rows(data_dir, "banking77", 1)[0], encoder=encoder, quality="instant")
    with TemporaryDirectory() as scratch:
        folder, few = (Path(scratch, name) for name in ("model", "few.jsonl"))
        if precision == "torch":
            made.save_pretrained(folder)
        else:
            made.export(folder, int8=precision == "int8")
        model = load(folder)
        few.write_text('{"text": "Where is my new card?"}\n', encoding="utf-8")
        peak = run_command("predict", folder, few)
        texts = [row["text"] for row in task_rows(data_dir, "banking77", _TEXTS[encoder, precision])[1]]
        with served(folder, threads=torch.get_num_threads()) as port:
            ways: dict[str, Callable[[], object]] = {
                "encoder": recorded_passes(model, texts),
                "python": partial(model.predict, texts),
                "start": partial(run_command, "predict", folder, few),
                "server": lambda: asyncio.run(crowd(port, texts, CLIENTS)),
            }
            if precision == "torch":
                piped = pipeline("text-classification", model=model, tokenizer=made.tokenizer)
                ways["pipeline"] = partial(piped, texts)
            seconds = median_seconds(ways, 3)
    rates = {name: len(texts) / seconds[name] for name in WAYS if name in seconds}
    return {"peak_mb": peak, "start": seconds["start"], "short": rates}


def report(records: list[Record]) -> str:
    rows = [
        [title, *(f"{run['short'][name]:,.0f}" if name in run["short"] else "" for run in records)]
        for name, title in WAYS.items()
    ]
    rows.append(["The command's start, seconds", *(f"{run['start']:.1f}" for run in records)])
    rows.append(["Its peak memory, MB", *(f"{run['peak_mb']:.0f}" for run in records)])
    return table(["Short texts a second", *(f"{NAMES[run['encoder']]}, {run['precision']}" for run in records)], rows)


CASES = [{"encoder": encoder, "precision": precision} for encoder, precision in _TEXTS]
BENCHMARKS = [Benchmark("ways-in", CASES, measure, report)]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
