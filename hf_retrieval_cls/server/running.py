"""Starts uvicorn, with one worker or several."""

import json
import os
import socket
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from ..data.table import read_options
from ..review.pool import read_pool
from ..storage.reader import Source
from ..support import IS_COMMAND, JsonObject, UsageError, hide_notes, quote_value, require
from .collecting import prepare_collecting
from .settings import TOKEN_VARIABLE, Settings, is_loopback, is_unstarted, token

if TYPE_CHECKING:
    from fastapi import FastAPI

# Workers are new processes, which get nothing from this one but its environment.
_SETTINGS_VARIABLE = "_RETRIEVAL_CLS_SETTINGS"
# A worker that cannot start leaves its message in this file.
_FAILURE_FILE = "failure.txt"
# An access log would hold what users search for.
_UVICORN_OPTIONS: JsonObject = {
    "access_log": False,
    "server_header": False,
    "ws": "none",
    "timeout_graceful_shutdown": 60,
    # Longer than a load balancer's usual 60 s, or it would send requests down connections that are being closed.
    "timeout_keep_alive": 75,
}


def serve(settings: Settings, host: str, port: int, workers: int) -> None:
    _check_arguments(host, port, workers)
    for module in ("fastapi", "joblib", "prometheus_client", "threadpoolctl", "uvicorn"):
        require(module, "'hf-retrieval-cls[serve]'", "Serving")
    import joblib
    import uvicorn

    if not is_unstarted(settings.model):
        Source(settings.model).config()  # this refuses what is no saved model
    hide_notes()  # the notes of an edit are for whoever makes it
    if settings.collect:
        prepare_collecting(settings.model)
    # joblib counts only the cores that a container's quota leaves.
    cores = joblib.cpu_count(only_physical_cores=True)
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, cores // workers)))
    if workers == 1:
        from .app import new_app

        uvicorn.run(new_app(settings), host=host, port=port, workers=1, **_UVICORN_OPTIONS)
        return
    if settings.inbox is not None:
        # A worker is slow to say what is wrong with it.
        read_pool(settings.inbox, read_options(settings.reading, Source(settings.model).fields()))
    with tempfile.TemporaryDirectory() as shared_folder:
        os.environ[_SETTINGS_VARIABLE] = json.dumps([asdict(settings), shared_folder])
        os.environ.setdefault("PROMETHEUS_MULTIPROC_DIR", shared_folder)
        # Importing torch can keep a worker from answering uvicorn's ping.
        options = {"workers": workers, "timeout_worker_healthcheck": 30, **_UVICORN_OPTIONS}
        uvicorn.run(f"{__name__}:worker_app", factory=True, host=host, port=port, **options)
        failure = Path(shared_folder, _FAILURE_FILE)
        if failure.exists():
            raise UsageError(failure.read_text(encoding="utf-8"))


def worker_app() -> "FastAPI":
    """Build the application of one of several workers, from the settings in its environment."""
    from uvicorn.config import STARTUP_FAILURE

    from .app import new_app

    IS_COMMAND.set(True)
    hide_notes()
    settings, shared_folder = json.loads(os.environ[_SETTINGS_VARIABLE])
    try:
        return new_app(Settings(**settings))
    except (UsageError, OSError) as error:
        Path(shared_folder, _FAILURE_FILE).write_text(str(error), encoding="utf-8")
        sys.exit(STARTUP_FAILURE)  # uvicorn would restart it for ever after any other status


def _check_arguments(host: str, port: int, workers: int) -> None:
    if workers < 1:
        raise UsageError(f"--workers {workers} is not valid. Give a whole number from 1.")
    if not 0 <= port < 2**16:
        raise UsageError(f"--port {port} is not valid. Give a number up to 65535, or 0 for any free one.")
    secret = token()
    if secret is None and not is_loopback(host):
        raise UsageError(
            f"--host {quote_value(host)} lets other machines read and edit the memory. "
            f"Set {TOKEN_VARIABLE} to a long secret."
        )
    if secret is not None and not secret.isascii():
        raise UsageError(f"{TOKEN_VARIABLE} has characters that an HTTP header cannot hold. Use ASCII.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise UsageError(f"Cannot listen on {host}:{port}: {error.strerror}. Give another --host or --port.") from error
