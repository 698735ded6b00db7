"""Reading a saved model's memory and history, at first or again after another process has edited them."""

from collections.abc import Callable
from pathlib import Path

from .checksums import verify_file
from .errors import logger
from .folder import folder_manifest
from .history import History
from .manifest import RESTORE, Manifest
from .memory import Memory
from .memory_files import HISTORY_FILES, MEMORY_FILES, read_history, read_memory, stamp
from .provenance import Provenance
from .store import MemoryStore


def saved_history(
    locate: Callable[[str], Path], has: Callable[[str], bool], manifest: Manifest, memory: Memory
) -> History:
    """Deleting its files is a fair way to be rid of it."""
    if HISTORY_FILES[0] not in manifest.checksums:
        return ()
    if not all(map(has, HISTORY_FILES)):
        logger.warning("The model's history is gone, so its earlier edits cannot be undone.")
        return ()
    for name in HISTORY_FILES:
        verify_file(locate(name), manifest.checksums[name], "Restore it, or delete it to go on without a history.")
    return read_history(locate, memory)


def saved_state(folder: Path, manifest: Manifest) -> tuple[Memory, History]:
    memory = read_memory(folder.joinpath)
    return memory, saved_history(folder.joinpath, lambda name: (folder / name).is_file(), manifest, memory)


def catch_up(folder: Path, store: MemoryStore, provenance: Provenance) -> bool:
    """With the folder locked. False if more than the memory has changed there, so that the model must load anew."""
    found, known = folder_manifest(folder), provenance.places.get(folder.resolve())
    if found is None or known is None or _beside_memory(found) != _beside_memory(known):
        return False
    if found.checksums != known.checksums:
        for name in MEMORY_FILES:
            verify_file(folder / name, found.checksums[name], RESTORE)
        store.restore(*saved_state(folder, found))
        provenance.take_over(folder.resolve(), found, stamp(store.memory))
    return True


def _beside_memory(manifest: Manifest) -> tuple[str, dict[str, str]]:
    changing = (*MEMORY_FILES, *HISTORY_FILES)
    return manifest.origin, {name: checksum for name, checksum in manifest.checksums.items() if name not in changing}
