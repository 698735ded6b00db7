"""The model that a worker serves, kept in step with its folder."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from fastapi import HTTPException

from ..loading import Model, load
from ..storage.atomic import folder_lock, locked_for_reading
from ..storage.manifest import CONFIG, MANIFEST, Manifest
from ..storage.memory_files import HISTORY_FILES, MEMORY_FILES
from ..storage.reader import Source, folder_manifest
from ..storage.writer import check_writable_folder
from ..support.errors import UsageError, logger
from .guard import overloaded

Result = TypeVar("Result")
_FOLLOW_SECONDS = 0.2
_MOST_WAITING_EDITS = 256


class ServedModel:
    """A model in step with its folder. One thread edits, saves and catches up, and predictions never wait for it."""

    def __init__(self, name: str, *, read_only: bool) -> None:
        self.name = name
        self.folder = Path(name) if Path(name).is_dir() else None
        self.read_only = "The server was started with --read-only." if read_only else _why_not_editable(self.folder)
        self._seen = self._signature()
        self.model = _loaded(name)
        self._writer = ThreadPoolExecutor(1, "edits")
        self._waiting = 0

    async def edit(self, change: Callable[[Model], Result]) -> Result:
        """Make a change, and return once it is on disk."""
        if self.read_only:
            raise HTTPException(403, f"This server takes no edits. {self.read_only}")
        if self._waiting >= _MOST_WAITING_EDITS:
            raise overloaded("edits")
        self._waiting += 1
        try:
            return await asyncio.wrap_future(self._writer.submit(self._edit, change))
        finally:
            self._waiting -= 1

    async def refresh(self) -> None:
        if self._signature() != self._seen:
            await asyncio.wrap_future(self._writer.submit(self._refresh))

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_FOLLOW_SECONDS)
            await self.refresh()

    def close(self) -> None:
        self._writer.shutdown()

    def _edit(self, change: Callable[[Model], Result]) -> Result:
        with self._in_step() as folder:
            store = self.model.parts.store
            before = store.snapshot()
            try:
                result = change(self.model)
                if store.snapshot() is not before:
                    self.model.save_pretrained(folder)
            except BaseException:
                store.restore(*before)
                raise
            self._seen = self._signature()
        return result

    def _refresh(self) -> None:
        if (signature := self._signature()) == self._seen:
            return
        try:
            with self._in_step():
                self._seen = self._signature()
        except Exception as error:  # whatever is wrong there, this worker must go on following
            self._seen = signature
            logger.warning("The model's folder changed and cannot be read, so the last good version serves. %s", error)

    @contextmanager
    def _in_step(self) -> Iterator[Path]:
        """Lock the folder, and take over what other processes have saved there."""
        assert self.folder is not None
        # Tried often, or a worker that edits without pause would keep the others out.
        lock = (
            locked_for_reading(self.folder) if self.read_only else folder_lock(self.folder).acquire(poll_interval=0.002)
        )
        with lock, locked_for_reading(self.folder):
            if not _catch_up(self.model, self.folder):
                self.model = _loaded(self.name)
            yield self.folder

    def _signature(self) -> list[tuple[int, int]] | None:
        """Return something that changes with every save. The first format has no manifest."""
        if self.folder is None:
            return None
        try:
            found = [path.stat() for path in (self.folder / CONFIG, self.folder / MANIFEST) if path.exists()]
        except OSError:
            return None
        return [(status.st_ino, status.st_mtime_ns) for status in found]


def _catch_up(model: Model, folder: Path) -> bool:
    """Take over the edits in a locked folder. Return False if more has changed, so that the model must load anew."""
    found = folder_manifest(folder)
    known = model.provenance.places.get(folder.resolve())
    if found is None or known is None or _beside_memory(found) != _beside_memory(known):
        return False
    if found.checksums != known.checksums:
        Source(folder).read(verify_encoder=False).restore(model.parts.store, model.provenance)
    return True


def _beside_memory(manifest: Manifest) -> tuple[str, dict[str, str]]:
    changing = MEMORY_FILES + HISTORY_FILES
    return manifest.origin, {name: checksum for name, checksum in manifest.checksums.items() if name not in changing}


def _loaded(name: str) -> Model:
    model = load(name)
    if hasattr(model, "to"):
        from accelerate import PartialState

        model.to(PartialState().device)
    return model


def _why_not_editable(folder: Path | None) -> str | None:
    if folder is None:
        return "Its model is on the Hub. Save it to a folder, and serve that."
    try:
        check_writable_folder(folder)
    except UsageError:
        return "It may not write to its model's folder."
    return None
