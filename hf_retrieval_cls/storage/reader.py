"""A first look at a saved model, in a folder or on the Hub, without torch."""

import json
from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from ..memory.history import History, MemoryStore
from ..memory.memory import Memory
from ..support.errors import UsageError, logger
from ..support.formats import JsonObject
from .atomic import locked_for_reading
from .manifest import CONFIG, RESTORE, Manifest, Provenance, verify_file
from .memory_files import HISTORY_FILES, MEMORY_FILES, read_history, read_memory, version_stamp
from .writer import folder_manifest

HUB_OPTIONS = ("revision", "token", "cache_dir", "local_files_only")


def saved_config(name: str | PathLike[str], options: Mapping[str, Any]) -> JsonObject:
    fix = "Give the folder that `train` or `export` wrote, or the Hub name of a model that you can read."
    if (folder := Path(name, options.get("subfolder") or "")).is_dir():
        with locked_for_reading(folder):
            path = folder / CONFIG
    else:
        from huggingface_hub import hf_hub_download

        try:
            hub = {key: options[key] for key in (*HUB_OPTIONS, "subfolder") if key in options}
            path = Path(str(hf_hub_download(str(name), CONFIG, **hub)))
        except Exception as error:  # the Hub client's and its HTTP library's errors share no base class
            reason = str(error).strip().splitlines()[0]
            raise UsageError(f"{str(name)!r} is not a saved model. {fix} ({reason})") from error
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UsageError(
            f"{str(name)!r} is not a saved model. {fix} ({path} is missing or damaged. {RESTORE})"
        ) from error
    if not isinstance(config, dict) or "format_version" not in config:
        raise UsageError(f"{str(name)!r} is not a saved model. {fix} To start from an encoder, use `from_encoder`.")
    return config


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
    found = folder_manifest(folder)
    known = provenance.places.get(folder.resolve())
    if found is None or known is None or _beside_memory(found) != _beside_memory(known):
        return False
    if found.checksums != known.checksums:
        for name in MEMORY_FILES:
            verify_file(folder / name, found.checksums[name], RESTORE)
        store.restore(*saved_state(folder, found))
        provenance.take_over(folder.resolve(), found, version_stamp(store.memory))
    return True


def _beside_memory(manifest: Manifest) -> tuple[str, dict[str, str]]:
    changing = (*MEMORY_FILES, *HISTORY_FILES)
    return manifest.origin, {name: checksum for name, checksum in manifest.checksums.items() if name not in changing}
