"""The tables that the page uploads into a model's folder: their places, and erasing rows of one."""

import hashlib
import re
import shutil
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from string import digits
from typing import NotRequired, TypedDict, TypeVar, cast
from uuid import uuid4

from filelock import FileLock, Timeout

from ..memory.inputs import column_key, is_blank, purge_mark, text_digest
from ..storage.desk import Desk
from ..storage.files import atomic_file
from ..storage.manifest import UPLOADS
from ..support import JsonObject, UsageError
from .readers.stored import write_stored
from .sources import STORED_SUFFIX, Row

_OUR_PLACE = re.compile(r"[0-9a-f]{32}")
_OUR_FILE = re.compile(rf"{UPLOADS}/{_OUR_PLACE.pattern}/table\.\w+")
_LOCK = ".lock"
_SOME_CELL = ""
INHERITED_COLUMN = "inherited_label"
SAVED_COLUMN = "saved_label"
# The keys of the columns that we add, without their numbers.
_SURELY_OURS = {"nearestexample", "inheritedlabel", "savedlabel"}
_USUAL = {"predictedlabel", "predictedscore", "abstainreason", "correction"}
# Another classifier's output may have so many of the usual ones.
_MOST_BY_CHANCE = 2
Cell = TypeVar("Cell")


class UploadedInbox(TypedDict):
    file: str  # inside the model's folder
    name: str
    by: str | None
    reading: JsonObject
    instead_of: str | None  # the id of the inbox that the server was started with
    separator: NotRequired[str | None]  # of the file as it was uploaded
    # These two are as they were before its file was rewritten.
    id: NotRequired[str]
    stamp: NotRequired[str]


class Place:
    """A new place for a table. Its lock keeps `drop_orphans` away, for as long as this process lives and holds it."""

    def __init__(self, folder: Path, suffix: str) -> None:
        if (folder / UPLOADS).is_symlink():
            raise UsageError(f"{UPLOADS} in the model's folder is a link to another place. Remove that link.")
        self.file = f"{UPLOADS}/{uuid4().hex}/table{suffix}"
        self.path = folder / self.file
        self.path.parent.mkdir(parents=True)
        self._lock = FileLock(self.path.with_name(_LOCK), thread_local=False)
        self._lock.acquire()

    def release(self) -> None:
        """Leave the table to the desk, which must name it by now."""
        self._lock.release()
        self.path.with_name(_LOCK).unlink(missing_ok=True)

    def discard(self) -> None:
        self._lock.release()
        shutil.rmtree(self.path.parent, ignore_errors=True)


def uploaded_inbox(desk: Desk) -> UploadedInbox | None:
    """Return the upload that the desk names. A desk may have come from elsewhere, so the name is checked."""
    upload = cast(UploadedInbox | None, desk.fact("inbox"))
    return upload if upload and _OUR_FILE.fullmatch(upload["file"]) else None


def stamp_of(upload: UploadedInbox) -> str:
    """Return what tells one upload from the next."""
    return upload.get("stamp") or Path(upload["file"]).parent.name


def added_columns(names: list[str]) -> set[int]:
    """Return the positions of the columns that a download, or `predict --keep-columns`, has added to a table."""
    keys = [column_key(name).rstrip(digits) for name in names]
    starts = [position for position, key in enumerate(keys) if key == "predictedlabel"]
    added = set()
    for start, end in pairwise([0, *starts, len(keys)]):
        group = {position for position in range(start, end) if keys[position] in _SURELY_OURS | _USUAL}
        kinds = {keys[position] for position in group}
        if kinds & _SURELY_OURS or len(kinds) > _MOST_BY_CHANCE:
            added |= group
    return added


def without_positions(cells: Sequence[Cell], positions: Collection[int]) -> list[Cell]:
    return [cell for position, cell in enumerate(cells) if position not in positions]


def drop_orphans(folder: Path) -> None:
    """Delete the uploads that are not the inbox, and that no process is working on."""
    desk = Desk(folder)

    def is_in_force(place: Path) -> bool:
        upload = uploaded_inbox(desk)
        return upload is not None and Path(upload["file"]).parent.name == place.name

    for place in [] if (folder / UPLOADS).is_symlink() else (folder / UPLOADS).glob("*"):
        if _OUR_PLACE.fullmatch(place.name) and place.is_dir() and not is_in_force(place):
            with suppress(Timeout):
                with FileLock(place / _LOCK).acquire(blocking=False):
                    is_orphan = not is_in_force(place)  # its upload may have ended just now
                if is_orphan:
                    shutil.rmtree(place, ignore_errors=True)


def inbox_id(digests: Iterable[str]) -> str:
    """Name an inbox by its texts, so that it is the same under any name and after a restart."""
    return hashlib.blake2b("".join(digests).encode(), digest_size=6).hexdigest()


def cell_marks(digest: str, cells: Iterable[object]) -> set[str]:
    """Return the marks that keep out a text beside any of these cells, such as its sender's address."""
    return {purge_mark(text_digest(digest, str(cell))) for cell in [_SOME_CELL, *cells]}


def is_erased(row: Row, digest: str, marks: frozenset[str]) -> bool:
    if purge_mark(digest) in marks:
        return True
    is_marked = cell_marks(digest, ()) <= marks  # which spares hashing the cells of all other rows
    return is_marked and any(cell_marks(digest, [cell]) <= marks for cell in row.cells if not is_blank(cell))


def store_without(
    folder: Path, upload: UploadedInbox, columns: list[str], rows: list[Row], erased: Collection[int]
) -> None:
    """Replace the inbox by a table of its rows alone, in which those at the places `erased` are blank.

    The others keep their places and the inbox its id, so that its checks go on being drawn in the same order. Columns
    that we have added are left out, since they quote other texts. The caller holds the folder's lock.
    """
    added = added_columns(columns)
    cells = (() if index in erased else without_positions(row.cells, added) for index, row in enumerate(rows))
    place = Place(folder, STORED_SUFFIX)
    try:
        with atomic_file(place.path) as file:
            write_stored(without_positions(columns, added), cells, file)
        first_id = upload.get("id") or inbox_id(row.digest for row in rows)
        Desk(folder).set_fact("inbox", {**upload, "file": place.file, "id": first_id, "stamp": stamp_of(upload)})
    finally:
        place.release()
        drop_orphans(folder)
