"""A server on loopback, and clients that load it."""

import asyncio
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from .records import Record


@contextmanager
def served(folder: Path, *flags: str, threads: int | None = None) -> Iterator[int]:
    """Serve a folder on loopback, and yield its port."""
    words = [sys.executable, "-m", "hf_retrieval_cls", "serve", str(folder), "--port", "0", *flags]
    environment = None if threads is None else os.environ | {"OMP_NUM_THREADS": str(threads)}
    with (
        subprocess.Popen(words, env=environment, stderr=subprocess.PIPE, text=True) as server,
        ThreadPoolExecutor(1) as pool,
    ):
        try:
            log = server.stderr or ()
            port = next(int(found[1]) for line in log if (found := re.search(r"\.1:(\d+)", line)))
            pool.submit(list, log)  # or a full pipe would stop the server
            yield port
        finally:
            server.terminate()


async def crowd(port: int, texts: list[str], clients: int) -> Record:
    """Have each client send one text after another. They use bare sockets, since they share the server's machine."""
    waiting = iter(texts)
    latencies = []

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for text in waiting:
            body = json.dumps({"texts": [text]})
            started = time.perf_counter()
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
