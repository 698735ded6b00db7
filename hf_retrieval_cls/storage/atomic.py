"""Replacing a folder's files as one step, beside whatever else the folder holds.

New files are written to a staging folder. Renaming that folder is the commit: before it, the old files are untouched;
after it, whoever next opens the folder finishes moving the new ones into place.
"""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import AcquireReturnProxy, BaseFileLock, FileLock

from .manifest import CONFIG, MANIFEST

_LOCK = ".save.lock"
_STAGING = ".save-staging"
_COMMITTED = ".save-committed"
_OBSOLETE = ".obsolete"


def folder_lock(folder: Path) -> BaseFileLock:
    """Return the lock that is held while a folder is saved or loaded. Its thread may take it again."""
    return FileLock(folder.resolve() / _LOCK, is_singleton=True)


def lock_promptly(folder: Path) -> AcquireReturnProxy:
    """Take the folder's lock, trying so often that a process which edits without pause cannot keep this one out."""
    return folder_lock(folder).acquire(poll_interval=0.002)


@contextmanager
def staging_folder(folder: Path) -> Iterator[Path]:
    """Lock `folder`, and yield a place to write into. Without a `commit`, what is written there is thrown away."""
    if not folder.is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        sync_folder(folder.resolve().parent)
    with folder_lock(folder):
        _finish(folder)
        staging = folder / _STAGING
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        try:
            yield staging
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def commit(folder: Path, obsolete: list[str]) -> None:
    """Move the staged files into `folder`, and delete its `obsolete` ones."""
    staging = folder / _STAGING
    if obsolete:
        (staging / _OBSOLETE).write_text(json.dumps(obsolete), encoding="utf-8")
    # The folder was just made, so its mode shows the umask. safetensors makes its files private.
    usual_mode = staging.stat().st_mode & 0o666
    for path in staging.iterdir():
        # A hard link is on disk already, and its mode is another file's too.
        if path.is_file() and path.stat().st_nlink == 1:
            with path.open("r+b") as file:
                os.fsync(file.fileno())
            replaced = folder / path.name
            path.chmod(replaced.stat().st_mode if replaced.exists() else usual_mode)
    sync_folder(staging)
    staging.rename(folder / _COMMITTED)
    sync_folder(folder)
    _finish(folder)


def sync_folder(folder: Path) -> None:
    """Put a folder's new names on disk, so that a power cut cannot take a rename back."""
    with suppress(OSError):  # Windows and some network file systems do not sync folders
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def locked_for_reading(folder: Path) -> Iterator[None]:
    """Keep saves out, after finishing one that was cut short. A read-only folder cannot be locked."""
    lock = folder / _LOCK
    # The lock file is no sign of a model, since on Windows it exists only while it is held.
    is_saved_to = any((folder / name).exists() for name in (MANIFEST, _LOCK))
    can_lock = os.access(lock if lock.exists() else folder, os.W_OK)
    if (folder / _COMMITTED).exists() or (is_saved_to and can_lock):
        with folder_lock(folder):
            _finish(folder)
            yield
    else:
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
    for path in sorted(committed.iterdir(), key=lambda path: path.name == CONFIG):
        os.replace(path, folder / path.name)
    sync_folder(folder)
    # Renaming a hard link onto the same file leaves both names.
    shutil.rmtree(committed)
