"""Every way to have texts classified, beside the time of the encoder alone."""

import asyncio
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import Request, urlopen

import torch
from transformers import pipeline

from hf_retrieval_cls import fit, load

from ..command import run_command
from ..harness import MPNET, SMALL, Benchmark, median_seconds, run_benchmarks
from ..passes import recorded_passes
from ..records import Record, table
from ..server import crowd, served
from .exports import LENGTHS, NAMES, task_rows

CLIENTS = 16
WAYS = {
    "encoder": "The encoder alone",
    "python": "`predict`",
    "pipeline": "The pipeline",
    "command": "The command, after its start",
    "page": "The page, from an upload until it is ready",
    "server": f"The server, {CLIENTS} clients",
    "short": "The same, with `short`",
}
# So many short texts take each about two seconds. A sixteenth as many long ones do too.
_TEXTS = {(SMALL, "torch"): 640, (SMALL, "float32"): 1280, (SMALL, "int8"): 2560, (MPNET, "int8"): 512}


def json_lines(texts: list[str]) -> bytes:
    return "".join(json.dumps({"text": text}) + "\n" for text in texts).encode()


def upload(port: int, texts: list[str]) -> None:
    """Make these texts the page's inbox, and wait until it has encoded them."""
    address = f"http://127.0.0.1:{port}"
    urlopen(Request(f"{address}/uploads/inbox?name=inbox.jsonl", json_lines(texts), method="PUT")).close()
    while not json.load(urlopen(f"{address}/inbox"))["is_ready"]:
        time.sleep(0.03)


def measure(data_dir: Path | None, encoder: str, precision: str) -> Record:
    made = fit(task_rows(data_dir, "banking77", 1)[0], encoder=encoder, quality="instant")
    record: Record = {}
    with TemporaryDirectory() as scratch:
        folder, few, many = (Path(scratch, name) for name in ("model", "few.jsonl", "many.jsonl"))
        if precision == "torch":
            made.save_pretrained(folder)
        else:
            made.export(folder, int8=precision == "int8")
        model = load(folder)
        few.write_bytes(json_lines(["Where is my new card?"]))
        record["peak_mb"] = run_command("predict", folder, few)
        for length, task in LENGTHS.items():
            count = _TEXTS[encoder, precision] // (16 if length == "long" else 1)
            texts = [row["text"] for row in task_rows(data_dir, task, count)[1]]
            many.write_bytes(json_lines(texts))
            with served(folder, threads=torch.get_num_threads()) as port:
                ways: dict[str, Callable[[], object]] = {
                    "encoder": recorded_passes(model, texts),
                    "python": partial(model.predict, texts),
                    "start": partial(run_command, "predict", folder, few),
                    "command": partial(run_command, "predict", folder, many),
                    "page": partial(upload, port, texts),
                    "forgetting": partial(upload, port, ["Hello"]),  # or the page would still know the texts
                    "server": partial(send, port, texts, short=False),
                    "short": partial(send, port, texts, short=True),
                }
                if precision == "torch":
                    piped = pipeline("text-classification", model=model, tokenizer=made.tokenizer)
                    ways["pipeline"] = partial(piped, texts)
                seconds = median_seconds(ways, 3)
            record["start"] = seconds["start"]
            seconds["command"] -= seconds["start"]
            record[length] = {name: len(texts) / seconds[name] for name in WAYS if name in seconds}
    return record


def send(port: int, texts: list[str], *, short: bool) -> None:
    asyncio.run(crowd(port, texts, CLIENTS, short=short))


def report(records: list[Record]) -> str:
    titles = [f"{NAMES[run['encoder']]}, {run['precision']}" for run in records]
    rows = []
    for length in LENGTHS:
        for name, title in WAYS.items():
            rates = [(run[length].get(name), run[length]["encoder"]) for run in records]
            rows.append([length, title, *(f"{own:,.0f} ({own / limit:.0%})" if own else "" for own, limit in rates)])
    rows.append(["", "The command's start, s", *(f"{run['start']:.1f}" for run in records)])
    rows.append(["", "Its peak, MB", *(f"{run['peak_mb']:.0f}" for run in records)])
    return table(["Texts", "Texts a second", *titles], rows)


CASES = [{"encoder": encoder, "precision": precision} for encoder, precision in _TEXTS]
BENCHMARKS = [Benchmark("ways-in", CASES, measure, report)]


if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
