"""The one reader of a saved model: torch or exported, of any format, in a folder or on the Hub. It needs no torch."""

import json
import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from ..memory.history import History, MemoryStore
from ..memory.inputs import Fields
from ..memory.memory import Memory
from ..support import JsonObject, UsageError, check_format, logger
from .atomic import locked_for_reading
from .manifest import CONFIG, MANIFEST, RESTORE, Manifest, Place, Provenance, read_manifest, verify_file
from .memory_files import FACTS, HISTORY_FILES, MEMORY_FILES, read_history, read_memory, version_stamp

# How to reach the Hub, as opposed to where in one repository to look.
ACCESS_OPTIONS = ("cache_dir", "force_download", "local_files_only", "token")
_GIVE_A_MODEL = "Give the folder that `train` or `export` wrote, or the Hub name of a model that you can read."


@dataclass(frozen=True)
class Saved:
    """What every kind of saved model has."""

    place: Place
    manifest: Manifest
    memory: Memory
    history: History

    def restore(self, store: MemoryStore, provenance: Provenance) -> None:
        store.restore(self.memory, self.history)
        provenance.take_over(self.place, self.manifest, version_stamp(self.memory))


class Source:
    """The files of a saved model."""

    def __init__(self, name: str | PathLike[str], options: JsonObject | None = None, first_file: str = CONFIG) -> None:
        options = options or {}
        self.name = str(name)
        self.access = {key: options[key] for key in ACCESS_OPTIONS if options.get(key) is not None}
        self.subfolder = options.get("subfolder") or ""
        self.revision = options.get("revision") or "main"
        folder = Path(self.name, self.subfolder)
        self.folder = folder if folder.is_dir() else None
        self.commit: str | None = None
        if self.folder is None:
            try:
                # The cache keeps a file under its commit. All other files must come from the same one.
                self.commit = self.file(first_file).parents[len(Path(self.subfolder).parts)].name
            except UsageError as error:
                raise UsageError(f"{self.name!r} is not a saved model. {_GIVE_A_MODEL} ({error})") from error

    @property
    def options(self) -> JsonObject:
        """The keywords with which a Hugging Face loader finds these same files."""
        return {**self.access, "subfolder": self.subfolder, "revision": self.commit or self.revision}

    @property
    def place(self) -> Place:
        return self.folder.resolve() if self.folder else (self.name, str(self.revision))

    def locked(self) -> AbstractContextManager[None]:
        return locked_for_reading(self.folder) if self.folder else nullcontext()

    def file(self, name: str) -> Path:
        if Path(name).name != name:
            raise UsageError(f"{self.name} lists the file {name!r}, which is outside it. {RESTORE}")
        if self.folder is not None:
            return self.folder / name
        from huggingface_hub import hf_hub_download

        try:
            return Path(str(hf_hub_download(self.name, name, **self.options)))
        except Exception as error:  # the Hub client's and its HTTP library's errors share no base class
            reason = str(error).strip().partition("\n")[0]
            raise UsageError(f"Cannot get {name} of {self.name!r}: {reason}") from error

    def has(self, name: str) -> bool:
        try:
            return self.file(name).is_file()
        except UsageError:
            return False

    def config(self) -> JsonObject:
        fault = f"{self.name!r} is not a saved model. {_GIVE_A_MODEL}"
        try:
            with self.locked():
                config = json.loads(self.file(CONFIG).read_bytes())
        except (OSError, ValueError) as error:
            raise UsageError(f"{fault} ({self.file(CONFIG)} is missing or damaged. {RESTORE})") from error
        if not isinstance(config, dict) or "format_version" not in config:
            raise UsageError(f"{fault} To start from an encoder, give it to `fit`.")
        check_format(config["format_version"], f"The model in {self.name}")
        return config

    def is_plain_checkpoint(self) -> bool:
        """Say whether these are the files of a transformers model that is not one of ours."""
        try:
            config = json.loads(self.file(CONFIG).read_bytes())
            return not config["model_type"].startswith("retrieval-augmented") and "format_version" not in config
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return False

    def fields(self) -> Fields | None:
        """Read only the columns that the model was made from, which is quick. `read` reports any damage."""
        try:
            with self.locked():
                return Fields.from_record(json.loads(self.file(FACTS).read_bytes()).get("fields"))
        except (OSError, ValueError, LookupError, AttributeError, TypeError):
            return None

    def read(self, *, verify_encoder: bool = True) -> Saved:
        """Verify the files, and read the memory and the history. Hold `locked` to read others of the same version."""
        with self.locked():
            present = file_names(self.folder) if self.folder else (CONFIG, MANIFEST)
            manifest = read_manifest(str(self.folder or self.name), present, self.file)
            if manifest is None:
                raise UsageError(f"{self.file(MANIFEST)} is missing. {RESTORE}")
            is_format_1 = manifest.format_version == 1
            for name, checksum in manifest.checksums.items():
                if name in MEMORY_FILES or ((verify_encoder or is_format_1) and name not in HISTORY_FILES):
                    verify_file(self.file(name), checksum, RESTORE)
            if is_format_1:
                from .migrations import memory_among_weights

                memory = memory_among_weights(map(self.file, manifest.checksums))
            else:
                memory = read_memory(self.file)
            history = self._history(manifest, memory)
        # Format 2 did not count its entries.
        memory = replace(memory, last_entry_id=max(memory.last_entry_id, len(history)))
        return Saved(self.place, manifest, memory, history)

    def _history(self, manifest: Manifest, memory: Memory) -> History:
        if manifest.checksums.keys().isdisjoint(HISTORY_FILES):
            return ()
        if not all(map(self.has, HISTORY_FILES)):  # deleting its files is a fair way to be rid of it
            logger.warning("The model's history is gone, so its earlier edits cannot be undone.")
            return ()
        fix = "Restore it, or delete it to go on without a history."
        for name in HISTORY_FILES:
            verify_file(self.file(name), manifest.checksums[name], fix)
        return read_history(self.file, memory)


def folder_manifest(folder: Path) -> Manifest | None:
    return read_manifest(str(folder), file_names(folder), folder.joinpath)


def file_names(folder: Path) -> set[str]:
    return set(os.listdir(folder)) if folder.is_dir() else set()
