"""The encoders that `retrain` has replaced, which are kept inside a model's folder so that it can be taken back.

Each is a saved model without examples or history. So its only texts are those of a corpus.
"""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ..memory.history import History, MemoryStore, retraining_ids
from ..memory.memory import Memory
from ..memory.rows import DERIVED_KINDS
from ..support.errors import UsageError
from .atomic import folder_lock
from .manifest import EARLIER_ENCODERS, Provenance
from .reader import folder_manifest

MOST_KEPT = 2


def earlier_encoder(folder: Path, entry_id: int) -> Path:
    """Return where the encoder is kept that this entry of the history replaced."""
    return folder / EARLIER_ENCODERS / str(entry_id)


def find_earlier_encoder(provenance: Provenance, entry_id: int) -> Path:
    """Look for it in each folder that this model has been in."""
    for place in reversed(provenance.places):
        if isinstance(place, Path) and (kept := earlier_encoder(place, entry_id)).is_dir():
            manifest = folder_manifest(kept)
            if manifest and manifest.origin == provenance.origin:  # the folder may since hold another model
                return kept
    raise UsageError(
        f"That edit is a retraining, and the encoder from before it is gone, so it cannot be undone. A folder "
        f"keeps the last {MOST_KEPT} under {EARLIER_ENCODERS}/, and a copy that was saved elsewhere has none."
    )


def save_encoder(store: MemoryStore, save: Callable[[Path], object], memory: Memory, folder: Path) -> None:
    """Save the model that has this store, with the settings of `memory` and none of the user's texts."""
    before = store.snapshot()
    store.restore(memory.filtered(lambda example: example.kind in DERIVED_KINDS))
    try:
        save(folder)
    finally:
        store.restore(*before)


def keep_encoder(store: MemoryStore, save: Callable[[Path], object], provenance: Provenance, swap_id: int) -> None:
    """Keep a model's encoder for its next entry, which takes back this swap, beside the one that the swap replaced."""
    folder = find_earlier_encoder(provenance, swap_id).parents[1]
    kept = earlier_encoder(folder, store.memory.last_entry_id + 1)
    with folder_lock(folder):
        manifest = folder_manifest(folder)
        if manifest and provenance.has_changed(folder, manifest):
            raise UsageError(f"{folder} has changed since this model was loaded. Load it again, and repeat this.")
        shutil.rmtree(kept, ignore_errors=True)  # a revert that was never saved has left it
        save_encoder(store, save, store.memory, kept)


def drop_unneeded(folder: Path, history: History) -> None:
    """Delete the kept encoders that no recent entry of the history leads back to."""
    needed = retraining_ids(history)[-MOST_KEPT:]
    for path in (folder / EARLIER_ENCODERS).glob("*"):
        if path.name.isdecimal() and int(path.name) not in needed:
            shutil.rmtree(path, ignore_errors=True)  # the save has been made, and must not be reported as failed


@contextmanager
def work_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty place to prepare a swap in. Only one retraining of a folder can have it."""
    work = folder / EARLIER_ENCODERS / ".work"
    try:
        lock = FileLock(work.with_suffix(".lock")).acquire(blocking=False)
    except Timeout as error:
        raise UsageError(f"{folder} is being retrained already. Wait for that to end.") from error
    with lock:
        shutil.rmtree(work, ignore_errors=True)  # what a killed run has left
        try:
            yield work
        finally:
            shutil.rmtree(work, ignore_errors=True)
