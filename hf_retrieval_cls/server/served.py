"""The model that a worker serves, kept in step with its folder."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from fastapi import HTTPException

from ..inference.classifier import Classifier
from ..inference.parts import Parts
from ..loading import Model, load
from ..memory.history import MemoryStore, retraining_ids
from ..storage.atomic import lock_promptly, locked_for_reading
from ..storage.manifest import CONFIG, MANIFEST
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

    async def edit(self, change: Callable[[Model], Result], *, may_swap: bool = False) -> Result:
        """Make a change, and return once it is on disk. `may_swap` is for an undo, which can bring back an encoder."""
        if self.read_only:
            raise HTTPException(403, f"This server takes no edits. {self.read_only}")
        if self._waiting >= _MOST_WAITING_EDITS:
            raise overloaded("edits")
        self._waiting += 1
        try:
            return await asyncio.wrap_future(self._writer.submit(self._edit, change, may_swap))
        finally:
            self._waiting -= 1

    async def refresh(self) -> None:
        if self._signature() != self._seen:
            await asyncio.wrap_future(self._writer.submit(self._refresh))

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_FOLLOW_SECONDS)
            await self.refresh()

    @property
    def has_folder(self) -> bool:
        return self.folder is None or (self.folder / CONFIG).exists()

    def close(self) -> None:
        self._writer.shutdown()

    def _edit(self, change: Callable[[Model], Result], may_swap: bool) -> Result:
        with self._in_step() as folder:
            model = self.model
            if may_swap and [entry["action"] for entry in model.history()[-1:]] == ["retrain"]:
                model = _loaded(self.name)  # predictions go on with the other until this one is whole
            store = model.parts.store
            before = store.snapshot()
            try:
                result = change(model)
                if model.parts.store.snapshot() is not before:
                    model.save_pretrained(folder)
            except BaseException:
                store.restore(*before)
                raise
            self.model = model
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
        # Taking the lock would make the folder again, and a model that is being moved there would land inside it.
        if not self.has_folder:
            raise HTTPException(503, f"{self.name} holds no model just now. Try again.", {"Retry-After": "1"})
        lock = locked_for_reading(self.folder) if self.read_only else lock_promptly(self.folder)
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
    if found is None or known is None or (found.origin, found.beside_memory) != (known.origin, known.beside_memory):
        return False
    if found.checksums != known.checksums:
        saved = Source(folder).read(verify_encoder=False)
        # A retraining may leave the weights as they were, and change the views or the config.
        if retraining_ids(saved.history) != retraining_ids(model.parts.store.snapshot()[1]):
            return False
        saved.restore(model.parts.store, model.provenance)
    return True


class Frozen(Classifier):
    """A model as it is at one moment, which no later edit reaches. So its answers can name their version."""

    def __init__(self, model: Model) -> None:
        parts = model.parts
        memory, history = parts.store.snapshot()
        self._parts = replace(parts, store=MemoryStore(memory))
        # The model's line, its latest entry, and how many entries are left, which an undo changes.
        self.version = f"{model.provenance.origin[:8]}.{memory.last_entry_id}.{len(history)}"

    @property
    def parts(self) -> Parts:
        return self._parts


def version_of(model: Model) -> str:
    return Frozen(model).version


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
