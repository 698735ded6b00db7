"""Replacing a folder's files as one step, beside whatever else the folder holds.

New files are written to a staging folder. Renaming that folder is the commit: before it, the old files are untouched;
after it, whoever next opens the folder finishes moving the new ones into place.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

_LOCK, _STAGING, _COMMITTED, _OBSOLETE = ".save.lock", ".save-staging", ".save-committed", ".obsolete"


def folder_lock(folder: Path) -> AbstractContextManager[Any]:
    """Held while a folder is saved or loaded. The thread that holds it may take it again."""
    return FileLock(folder.resolve() / _LOCK, is_singleton=True)


@contextmanager
def replacing(folder: Path, is_ours: Callable[[str], bool]) -> Iterator[Path]:
    """Yields a folder to write into. Old files for which `is_ours` holds go away unless they are written again."""
    folder.mkdir(parents=True, exist_ok=True)
    with folder_lock(folder):
        _finish(folder)
        staging = folder / _STAGING
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        try:
            yield staging
            obsolete = [name for name in os.listdir(folder) if is_ours(name) and not (staging / name).exists()]
            (staging / _OBSOLETE).write_text(json.dumps(obsolete), encoding="utf-8")
            for path in staging.iterdir():
                _flush(path)
            staging.rename(folder / _COMMITTED)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        _finish(folder)


@contextmanager
def reading(folder: Path) -> Iterator[None]:
    """Keeps saves out, after finishing one that was cut short."""
    lock = folder / _LOCK
    # Nothing of ours saves to a folder without a lock file, and a read-only folder cannot be locked.
    if not (folder / _COMMITTED).exists() and not (lock.exists() and os.access(lock, os.W_OK)):
        yield
        return
    with folder_lock(folder):
        _finish(folder)
        yield


def _finish(folder: Path) -> None:
    committed = folder / _COMMITTED
    if not committed.is_dir():
        return
    if (committed / _OBSOLETE).exists():
        for name in json.loads((committed / _OBSOLETE).read_text(encoding="utf-8")):
            (folder / Path(name).name).unlink(missing_ok=True)
        (committed / _OBSOLETE).unlink()
    # The config goes last, so a first save does not look like a model before it is one.
    for path in sorted(committed.iterdir(), key=lambda path: path.name == "config.json"):
        os.replace(path, folder / path.name)
    # Renaming a hard link onto the same file leaves both names.
    shutil.rmtree(committed)


def _flush(path: Path) -> None:
    if path.stat().st_nlink == 1:
        with path.open("r+b") as file:
            os.fsync(file.fileno())
