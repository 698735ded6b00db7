"""Starting and watching the one training that a folder may have at a time. It runs in a process of its own."""

import json
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Literal
from uuid import uuid4

from fastapi import HTTPException
from filelock import BaseFileLock, FileLock, Timeout

from ...support import JsonObject
from ..served import ServedModel

JobKind = Literal["start", "improve"]
_WATCH_SECONDS = 0.5
_NO_RESULT = "The training stopped, perhaps for lack of memory. Try again, or tell whoever runs the server."


def job_lock(folder: str | Path) -> BaseFileLock:
    return FileLock(Path(folder, ".job.lock"), thread_local=False)


class Jobs:
    """The desk has the last job's state. It counts as running only while a worker holds the lock for it."""

    def __init__(self, served: ServedModel, encoder: str | None) -> None:
        self.can_train = not served.read_only and all(map(find_spec, ("torch", "transformers", "accelerate")))
        self._served = served
        self._encoder = encoder
        self._is_closed = False

    def last(self) -> JsonObject | None:
        """Return the last job. Its `state` is "running", "done", "failed" or "stopped"."""
        desk = self._served.desk
        job = desk.fact("job")
        if job is None or job["state"] != "running" or self._served.read_only:
            return job
        try:
            with job_lock(self._served.name).acquire(blocking=False):
                job = desk.fact("job") or job  # it may have ended just now
                return job | {"state": "stopped"} if job["state"] == "running" else job
        except Timeout:
            return job

    def start(
        self, kind: JobKind, options: JsonObject, editor: str | None, afterwards: Callable[[], None] | None = None
    ) -> JsonObject:
        """Start `fit` or `retrain` with these options, and return the new job."""
        self.check_can_train()
        lock = job_lock(self._served.name)
        try:
            lock.acquire(timeout=1)  # another worker may be looking at it
        except Timeout as error:
            who = (self._served.desk.fact("job") or {}).get("by") or "Someone"
            raise HTTPException(409, f"{who} has started a training already. Wait for it to end.") from error
        try:
            started = datetime.now(UTC).isoformat(timespec="seconds")
            job = {"id": uuid4().hex, "kind": kind, "state": "running", "started": started, "by": editor}
            job["stage"] = "Getting ready"
            self._served.desk.set_fact("job", job)
            if self._encoder:
                options = options | {"encoder": self._encoder}
            order = json.dumps({"folder": self._served.name, "job": job, "options": options})
            threading.Thread(target=self._watch, args=(job, order, lock, afterwards)).start()
        except BaseException:
            lock.release()
            raise
        return job

    def stop(self, job_id: str) -> None:
        self.check_can_train()
        self._served.desk.set_fact("stopped_job", {"id": job_id})

    def check_can_train(self) -> None:
        if not self.can_train:
            reason = self._served.read_only or "It lacks the full package. Whoever runs it can install that."
            raise HTTPException(403, f"This server cannot train. {reason}")

    def close(self) -> None:
        self._is_closed = True

    def _watch(self, job: JsonObject, order: str, lock: BaseFileLock, afterwards: Callable[[], None] | None) -> None:
        """Wait for the process, and end it if asked to. A save is atomic, so that leaves one whole model."""
        desk = self._served.desk
        words = [sys.executable, "-m", f"{__package__}.training"]
        try:
            with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as process:
                assert process.stdin is not None
                process.stdin.write(f"{order}\n")
                process.stdin.close()
                while not (is_stopped := self._is_closed or desk.fact("stopped_job") == {"id": job["id"]}):
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(_WATCH_SECONDS)
                        break
                process.terminate()
            if not is_stopped and (desk.fact("job") or job)["state"] == "running":
                desk.set_fact("job", job | {"state": "failed", "error": _NO_RESULT})
        finally:
            if afterwards:
                afterwards()
            lock.release()
