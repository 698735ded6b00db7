"""The process that trains for the page. It reads its order from stdin, and writes how far it is to the desk."""

import json
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from filelock import Timeout

from ...evaluation.estimate import LEAST_CHECKS
from ...memory.history import EDITOR, retraining_ids
from ...storage.database import DatabaseFault
from ...storage.desk import Desk
from ...storage.manifest import CONFIG
from ...storage.reader import Source
from ...support import IS_COMMAND, WATCHER, JsonObject, UsageError
from ..notes import notes_for_the_page
from .jobs import job_lock
from .replacing import replace_model

_REPORT_SECONDS = 0.5


class _Reporter:
    def __init__(self, desk: Desk, job: JsonObject) -> None:
        self._desk = desk
        self._job = job
        self._round = 0
        self._reported_at = 0.0

    def __call__(self, stage: str, done: int, total: int) -> None:
        self._round += done == 1  # trials come before the training that counts
        if done <= 1 or time.monotonic() - self._reported_at > _REPORT_SECONDS:
            self._reported_at = time.monotonic()
            self._desk.set_fact("job", self._job | {"stage": stage, "round": self._round, "done": done, "total": total})


def main() -> None:
    order = json.loads(sys.stdin.readline())
    folder = Path(order["folder"])
    job = order["job"]
    options = order["options"] | {"disable_tqdm": True}
    names = options.pop("names", {})
    desk = Desk(folder)
    threading.Thread(target=_end_with_the_server, args=(folder, job["id"]), daemon=True).start()
    IS_COMMAND.set(True)
    EDITOR.set(job["by"])
    WATCHER.set(_Reporter(desk, job))
    try:
        with notes_for_the_page(names):
            result = _start(folder, options) if job["kind"] == "start" else _improve(folder, options)
    except (UsageError, OSError) as error:
        desk.set_fact("job", job | {"state": "failed", "error": str(error)})
    else:
        desk.set_fact("job", job | {"state": "done", "result": result})


def _end_with_the_server(folder: Path, job_id: str) -> None:
    """End a training that the page knows nothing of, since its server has died and so let go of the lock.

    Waiting on a pipe would not do: on Windows a thread that reads stdin keeps compiled libraries from loading.
    """
    while True:
        time.sleep(_REPORT_SECONDS)
        try:
            job_lock(folder).acquire(blocking=False).lock.release()
            break
        except Timeout:
            with suppress(DatabaseFault):
                if (Desk(folder).fact("job") or {}).get("id") != job_id:  # the lock is a later server's
                    break
    os.kill(os.getpid(), signal.SIGTERM)


def _start(folder: Path, options: JsonObject) -> JsonObject:
    from ...training.fit import fit

    if "label_descriptions" in options:
        options["label_descriptions"] = dict(options["label_descriptions"])
    replaces = (folder / CONFIG).exists()
    model = fit(**options, quality="instant", output_dir=None if replaces else folder)
    set_aside = replace_model(folder, model) if replaces else None
    return {"classes": len(model.labels), "examples": len(model.examples()), "set_aside": set_aside}


def _improve(folder: Path, options: JsonObject) -> JsonObject:
    """Retrain, and keep of the verdict what holds no text. An instant model may now be trained, where that helps."""
    from ...training.retraining import retrain

    made_with = Source(folder).read(verify_encoder=False).memory.made_with or {}
    if made_with.get("quality") in (None, "instant"):
        options["quality"] = None
    found = retrain(folder, **options)
    comparison = found["comparison"]
    swaps = retraining_ids(Source(folder).read(verify_encoder=False).history)
    return {
        "swapped": found["swapped"],
        "outcome": found["outcome"],
        "entry": swaps[-1] if found["swapped"] else None,
        "reason": found["reason"],
        "old": found["old"],
        "new": found["new"],
        "rows": comparison["rows"] if comparison else None,
        "difference_interval": comparison["difference_interval"] if comparison else None,
        "checks": found["checks"],
        "on_checks": found["checks"] >= LEAST_CHECKS,
    }


if __name__ == "__main__":
    main()
