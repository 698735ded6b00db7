"""The server under clients that each send one text after another, beside the runtime's own batches."""

import asyncio
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from hf_retrieval_cls import fit, load

from ..harness import SMALL, Benchmark, median_seconds, run_benchmarks
from ..records import Record, table
from ..tasks import SEEDS, load_splits

CLIENTS = (16, 160)


async def crowd(port: int, texts: list[str], clients: int) -> Record:
    """On bare sockets, since the clients share the machine with the server."""
    waiting, latencies = iter(texts), []

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for text in waiting:
            body, started = json.dumps({"texts": [text]}), time.perf_counter()
            head = "POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json"
            writer.write(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
            answer = await reader.readuntil(b"\r\n\r\n")
            if not answer.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(answer)
            await reader.readexactly(int(re.findall(rb"content-length: (\d+)", answer)[0]))
            latencies.append(time.perf_counter() - started)
        writer.close()

    started = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(clients)))
    p50, p99 = np.percentile(latencies, [50, 99]).tolist()
    return {
        "clients": clients,
        "texts_per_second": len(texts) / (time.perf_counter() - started),
        "p50": p50,
        "p99": p99,
    }


def measure(data_dir: Path | None, precision: str, server_threads: int) -> Record:
    splits = load_splits("banking77", data_dir, 5, SEEDS[0], test_rows=1000)
    texts = [row["text"] for row in splits.test]
    with TemporaryDirectory() as folder:
        fit(splits.train, encoder=SMALL, quality="instant").export(folder, int8=precision == "int8")
        model = load(folder)
        words = [sys.executable, "-m", "hf_retrieval_cls", "serve", folder, "--port", "0"]
        environment = {**os.environ, "OMP_NUM_THREADS": str(server_threads)}
        with subprocess.Popen(words, env=environment, stderr=subprocess.PIPE, text=True) as server:
            try:
                port = next(int(found[1]) for line in server.stderr or () if (found := re.search(r"\.1:(\d+)", line)))
                batched = len(texts) / median_seconds({"batch": lambda: model.predict(texts)}, 3)["batch"]
                return {"batched": batched, "loads": [asyncio.run(crowd(port, 3 * texts, n)) for n in CLIENTS]}
            finally:
                server.terminate()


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
