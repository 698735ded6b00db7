"""The model that a worker serves, kept in step with its folder."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Generic, TypeVar

from fastapi import HTTPException, Response

from ..inference.classifier import Classifier
from ..inference.scorer import Parts
from ..loading import Model, load
from ..memory.history import MemoryStore, retraining_ids
from ..memory.inputs import Fields
from ..memory.memory import Memory
from ..memory.report import HistoryEntry
from ..memory.timeline import describe_action
from ..storage.atomic import lock_promptly, locked_for_reading
from ..storage.desk import Desk
from ..storage.manifest import CONFIG, MANIFEST
from ..storage.reader import Source, folder_manifest
from ..storage.version import Version
from ..storage.writer import check_writable_folder
from ..support import UsageError, json_text, logger
from .guard import overloaded
from .settings import is_unstarted

Result = TypeVar("Result")
VERSION_HEADER = "X-Model-Version"
_NO_MODEL = "This server has no model yet. Start one on its page."
_FOLLOW_SECONDS = 0.2
_MOST_WAITING_EDITS = 256
# The server's own log. The package's shows only warnings here, since its notes may quote a text.
_LOG = logging.getLogger("uvicorn.error")


class ServedModel:
    """A model in step with its folder. One thread edits, saves and catches up, and predictions never wait for it."""

    def __init__(self, name: str, *, read_only: bool) -> None:
        self.name = name
        self.folder = Path(name) if Path(name).is_dir() else None
        self.read_only = "The server was started with --read-only." if read_only else _why_not_editable(self.folder)
        self.desk = Desk(self.folder)
        self.edited_at = 0.0  # by `time.monotonic`
        self._seen = self._signature()
        self._model = None if is_unstarted(name) else _loaded(name)
        self._writer = ThreadPoolExecutor(1, "edits")
        self._waiting = 0
        self._logged = None if self._model is None else _standing(self._model)

    @property
    def is_empty(self) -> bool:
        return self._model is None

    @property
    def model(self) -> Model:
        if self._model is None:
            raise HTTPException(409, _NO_MODEL)
        return self._model

    @property
    def purged(self) -> frozenset[str]:
        """The marks of the texts that have been erased."""
        return frozenset() if self._model is None else self._model._parts.store.memory.purged

    @property
    def fields(self) -> Fields | None:
        """The columns that the model was made from."""
        return None if self._model is None else self._model._parts.store.memory.fields

    def editable_folder(self) -> Path:
        if self.read_only or self.folder is None:
            raise HTTPException(403, f"This server takes no edits. {self.read_only}")
        return self.folder

    async def edit(
        self,
        change: Callable[[Model], Result],
        *,
        swaps: Callable[[Model], bool] | None = None,
        if_unsaved: Callable[[], None] | None = None,
    ) -> Result:
        """Make a change, and return once it is on disk. `swaps` says whether it would bring back another encoder."""
        self.editable_folder()
        if self._waiting >= _MOST_WAITING_EDITS:
            raise overloaded("edits")
        self._waiting += 1
        try:
            return await asyncio.wrap_future(self._writer.submit(self._edit, change, swaps, if_unsaved))
        finally:
            self._waiting -= 1

    async def current(self, response: Response) -> None:
        """Catch up with the folder, and name the version. What a route then reads is never older than that."""
        await self.refresh()
        if self._model is not None:
            response.headers[VERSION_HEADER] = str(Version.of(self._model))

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

    def _edit(
        self,
        change: Callable[[Model], Result],
        swaps: Callable[[Model], bool] | None,
        if_unsaved: Callable[[], None] | None,
    ) -> Result:
        if self.is_empty:
            raise HTTPException(409, _NO_MODEL)
        with self._in_step() as folder:
            # Predictions go on with the served model until the other is whole.
            model = _loaded(self.name) if swaps and swaps(self.model) else self.model
            store = model._parts.store
            before = store.snapshot()
            try:
                result = change(model)
                if model._parts.store.snapshot() is not before:
                    model.save_pretrained(folder)
            except BaseException:
                store.restore(*before)
                if if_unsaved:
                    if_unsaved()
                raise
            self._model = model
            self._seen = self._signature()
            self.edited_at = time.monotonic()
            self._log_changes()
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
            if self._model is None or not _catch_up(self._model, self.folder):
                self._model = _loaded(self.name)
            self._log_changes()
            yield self.folder

    def _log_changes(self) -> None:
        """Log each edit that has come into force here since the last call, whoever made it, and then the version."""
        before, last_entries = self._logged or (None, [])
        self._logged = _standing(self.model)
        version = self._logged[0]
        entries = [entry.summary for entry in self.model._parts.store.snapshot()[1]]
        # Another copy of the model has the same origin and may have as many edits, but they are not the same ones.
        is_same = before and before.origin == version.origin and all(one in entries for one in last_entries)
        if not (before and is_same):
            _LOG.info("Loaded another model from the folder.")
        elif version == before:
            return
        else:
            for entry in entries:
                if entry["id"] > before.last_entry_id:
                    _LOG.info("%s", _log_line(entry))
        _LOG.info("Serving version %s.", version)

    def _signature(self) -> list[tuple[int, int]] | None:
        """Return something that changes with every save. The first format has no manifest."""
        if self.folder is None:
            return None
        try:
            found = [path.stat() for path in (self.folder / CONFIG, self.folder / MANIFEST) if path.exists()]
        except OSError:
            return None
        return [(status.st_ino, status.st_mtime_ns) for status in found]


def _standing(model: Model) -> tuple[Version, list[HistoryEntry]]:
    """Return the model's version, and its newest entry if it has one."""
    return Version.of(model), [entry.summary for entry in model._parts.store.snapshot()[1][-1:]]


def _log_line(entry: HistoryEntry) -> str:
    """Names are in JSON's quotes, so that none can pass for a line of its own."""
    by = f" by {json_text(entry['by'])}" if "by" in entry else ""
    return f"Edit {entry['id']}{by}: {json_text(describe_action(entry))}"


def _catch_up(model: Model, folder: Path) -> bool:
    """Take over the edits in a locked folder. Return False if more has changed, so that the model must load anew."""
    found = folder_manifest(folder)
    known = model.provenance.places.get(folder.resolve())
    if found is None or known is None or (found.origin, found.beside_memory) != (known.origin, known.beside_memory):
        return False
    if found.checksums != known.checksums:
        saved = Source(folder).read(verify_encoder=False)
        # A retraining may leave the weights as they were, and change the views or the config.
        if retraining_ids(saved.history) != retraining_ids(model._parts.store.snapshot()[1]):
            return False
        saved.restore(model._parts.store, model.provenance)
    return True


class Frozen(Classifier):
    """A model as it is at one moment, which no later edit reaches. So its answers can name their version."""

    def __init__(self, model: Model) -> None:
        parts = model._parts
        memory = parts.store.memory
        self._fixed_parts = replace(parts, store=MemoryStore(memory))
        self.version = str(Version.of(model, memory))

    @property
    def _parts(self) -> Parts:
        return self._fixed_parts


class SharedValue(Generic[Result]):
    """The result of slow work on one version of the memory. Requests that come meanwhile wait for it."""

    def __init__(self) -> None:
        self._kept: tuple[Memory, Result] | None = None
        self._lock = threading.Lock()

    def of(self, memory: Memory, build: Callable[[], Result], *, may_be_old: bool = False) -> Result:
        """Return the result for this version of the memory.

        With `may_be_old`, an earlier version's will do, unless it may hold a text or a class that is gone since.
        """
        if may_be_old and (kept := self._kept):
            earlier, result = kept
            if earlier.purged == memory.purged and set(earlier.labels) <= set(memory.labels):
                return result
        with self._lock:
            if self._kept is None or self._kept[0] is not memory:
                self._kept = (memory, build())
            return self._kept[1]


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
