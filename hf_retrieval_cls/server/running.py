"""Starting uvicorn, with one worker or several."""

import json
import logging
import os
import socket
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from ..data.table import read_options
from ..review.pool import read_pool
from ..storage.reader import saved_config
from ..support.errors import UsageError, logger, quote_value, require
from .settings import TOKEN_VARIABLE, Settings, is_loopback, token

if TYPE_CHECKING:
    from fastapi import FastAPI

# Workers are new processes, which get nothing from this one but its environment.
_SETTINGS_VARIABLE = "_RETRIEVAL_CLS_SETTINGS"
_FAILURE = "failure.txt"
# An access log would hold what users search for.
_OPTIONS = {"access_log": False, "server_header": False, "ws": "none", "timeout_graceful_shutdown": 60}


def serve(settings: Settings, host: str, port: int, workers: int) -> None:
    _check(host, port, workers)
    for module in ("fastapi", "prometheus_client"):
        require(module, "'hf-retrieval-cls[serve]'", "Serving")
    uvicorn = require("uvicorn", "'hf-retrieval-cls[serve]'", "Serving")
    saved_config(settings.model, {})
    logger.setLevel(logging.WARNING)  # the notes of an edit are for whoever makes it
    if workers == 1:
        from .app import new_app

        uvicorn.run(new_app(settings), host=host, port=port, **_OPTIONS)
        return
    if settings.inbox is not None:
        read_pool(settings.inbox, read_options(settings.reading))  # a worker is slow to say what is wrong with it
    with tempfile.TemporaryDirectory() as shared:
        os.environ[_SETTINGS_VARIABLE] = json.dumps([asdict(settings), shared])
        os.environ.setdefault("PROMETHEUS_MULTIPROC_DIR", shared)
        os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // workers)))
        # Importing torch can keep a worker from answering uvicorn's ping.
        options = {"workers": workers, "timeout_worker_healthcheck": 30, **_OPTIONS}
        uvicorn.run(f"{__name__}:worker_app", factory=True, host=host, port=port, **options)
        if (failure := Path(shared, _FAILURE)).exists():
            raise UsageError(failure.read_text(encoding="utf-8"))


def worker_app() -> "FastAPI":
    from uvicorn.config import STARTUP_FAILURE

    from .app import new_app

    settings, shared = json.loads(os.environ[_SETTINGS_VARIABLE])
    try:
        return new_app(Settings(**settings))
    except (UsageError, OSError) as error:
        Path(shared, _FAILURE).write_text(str(error), encoding="utf-8")
        sys.exit(STARTUP_FAILURE)  # uvicorn would restart it for ever after any other status


def _check(host: str, port: int, workers: int) -> None:
    if workers < 1:
        raise UsageError(f"--workers {workers} is not valid. Give a whole number from 1.")
    if not 0 <= port < 2**16:
        raise UsageError(f"--port {port} is not valid. Give a number up to 65535, or 0 for any free one.")
    if not is_loopback(host) and token() is None:
        raise UsageError(
            f"--host {quote_value(host)} lets other machines read and edit the memory. Set {TOKEN_VARIABLE} to a long secret."
        )
    if not (token() or "").isascii():
        raise UsageError(f"{TOKEN_VARIABLE} has characters that an HTTP header cannot hold. Use ASCII.")
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise UsageError(f"Cannot listen on {host}:{port}: {error.strerror}. Give another --host or --port.") from error
