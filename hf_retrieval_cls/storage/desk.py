"""What the people at a server share beside the model, in one SQLite file. It holds hashes of texts, and no text.

A *mark* is a skip, or a suspect whose label was kept. A *claim* reserves a ticket for one reviewer for a while. A
*receipt* is the answer to an edit, for when that is sent again. A *fact* is about an inbox, a training or an erasure.
"""

import json
import sqlite3
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

from ..memory.history import EDITOR
from ..memory.inputs import purge_mark
from ..support import JsonObject, LastValue
from .atomic import folder_lock
from .database import transaction
from .manifest import DESK

_SKIPS_FILE = "review_skips.txt"
CLAIM_SECONDS = 150
MOST_RECEIPTS = 10_000
_DAY_SECONDS = 86_400
_FORMAT = 1
_TABLES = """
CREATE TABLE IF NOT EXISTS marks (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT, keys TEXT, is_set INTEGER, reverted INTEGER, editor TEXT, time TEXT, after_entry INTEGER
);
CREATE TABLE IF NOT EXISTS claims (key TEXT PRIMARY KEY, reviewer TEXT, turn INTEGER, until REAL);
CREATE TABLE IF NOT EXISTS receipts (id INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT UNIQUE, receipt TEXT);
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT);
"""
MarkKind = Literal["skip", "keep"]
FactName = Literal["inbox", "inbox_file", "erased", "job", "stopped_job"]


class Mark(NamedTuple):
    id: int
    kind: MarkKind
    keys: list[str]  # each starts with a text's digest
    is_set: bool  # or else it lifts the mark from these keys
    reverted: int | None  # the mark that this one takes back
    by: str | None
    time: str
    after_entry: int  # the id of the model's last edit at the time


class Claims(NamedTuple):
    own: list[str]  # the oldest first, also those that have been answered
    others: set[str]
    turn: int  # how many tickets this reviewer has had


class Desk:
    def __init__(self, folder: Path | None) -> None:
        """A model on the Hub has no folder, and its desk stays empty."""
        self._folder = folder
        self._marks = LastValue[list[Mark]]()
        self.last_made: int | None = None  # the id of the last mark that this process has made

    def marks(self) -> list[Mark]:
        """Return all marks, the oldest first."""
        with self._reading() as database:

            def read() -> list[Mark]:
                rows = database.execute("SELECT * FROM marks ORDER BY id")
                return [Mark(number, kind, json.loads(keys), *rest) for number, kind, keys, *rest in rows]

            query = "SELECT max(id), total(length(keys)) FROM marks"
            return self._marks.get(self, read, database.execute(query).fetchone())

    def marked(self, kind: MarkKind) -> set[str]:
        keys: set[str] = set()
        for mark in self.marks():
            if mark.kind == kind:
                (keys.update if mark.is_set else keys.difference_update)(mark.keys)
        return keys

    def mark(
        self, kind: MarkKind, keys: Collection[str], after_entry: int, *, is_set: bool, reverted: int | None = None
    ) -> None:
        """Set or lift a mark on those of the keys that this changes. The caller holds the folder's lock."""
        marked = self.marked(kind)
        if changed := sorted({key for key in keys if (key in marked) != is_set}):
            now = datetime.now(UTC).isoformat(timespec="seconds")
            values = [kind, json.dumps(changed), is_set, reverted, EDITOR.get(), now, after_entry]
            with self._writing() as database:
                made = database.execute("INSERT INTO marks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", values)
            self.last_made = made.lastrowid

    def import_skips(self) -> None:
        """Take over the skips of a folder that has them in a text file, and delete that."""
        if self._folder and (path := self._folder / _SKIPS_FILE).exists():
            with folder_lock(self._folder), suppress(FileNotFoundError):  # another worker has been first
                decided = {key for mark in self.marks() if mark.kind == "skip" for key in mark.keys}
                self.mark("skip", set(path.read_text("ascii", "replace").split()) - decided, 0, is_set=True)
                path.unlink()

    def claims(self, reviewer: str) -> Claims:
        with self._reading() as database:
            return _claims(database, reviewer)

    def claim(self, reviewer: str, choose: Callable[[Claims], Sequence[str]]) -> Sequence[str]:
        """Reserve the keys that `choose` picks, or renew them. No other worker claims any meanwhile."""
        with self._writing() as database:
            now = time.time()
            database.execute("DELETE FROM claims WHERE until < ?", [now - _DAY_SECONDS])
            claims = _claims(database, reviewer)
            keys = choose(claims)
            new = [key for key in keys if key not in claims.own]
            rows = [(key, reviewer, turn) for turn, key in enumerate(new, claims.turn)]
            database.executemany("INSERT OR REPLACE INTO claims VALUES (?, ?, ?, 0)", rows)
            database.executemany(
                "UPDATE claims SET until = ? WHERE key = ?", [(now + CLAIM_SECONDS, key) for key in keys]
            )
        return keys

    def receipt(self, key: str) -> JsonObject | None:
        with self._reading() as database:
            row = database.execute("SELECT receipt FROM receipts WHERE key = ?", [key]).fetchone()
        return json.loads(row[0]) if row else None

    def keep_receipt(self, key: str, receipt: JsonObject | None) -> None:
        with self._writing() as database:
            cursor = database.execute("INSERT OR REPLACE INTO receipts VALUES (NULL, ?, ?)", [key, json.dumps(receipt)])
            database.execute("DELETE FROM receipts WHERE id <= ? - ?", [cursor.lastrowid, MOST_RECEIPTS])

    def fact(self, name: FactName) -> JsonObject | None:
        with self._reading() as database:
            row = database.execute("SELECT value FROM facts WHERE name = ?", [name]).fetchone()
        return json.loads(row[0]) if row else None

    def set_fact(self, name: FactName, value: JsonObject | None) -> None:
        with self._writing() as database:
            database.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", [name, json.dumps(value)])

    def forget(self, purge_marks: Collection[str], is_quoted_in: Callable[[str], bool]) -> None:
        """Drop the hashes of erased texts, and a failed training's message if that quotes one."""
        with self._writing() as database:
            for (key,) in database.execute("SELECT key FROM claims").fetchall():
                if purge_mark(key) in purge_marks:
                    database.execute("DELETE FROM claims WHERE key = ?", [key])
            for number, keys in database.execute("SELECT id, keys FROM marks").fetchall():
                kept = json.dumps([key for key in json.loads(keys) if purge_mark(key) not in purge_marks])
                if kept != keys:
                    database.execute("UPDATE marks SET keys = ? WHERE id = ?", [kept, number])
        if (job := self.fact("job")) and is_quoted_in(job.get("error", "")):
            self.set_fact("job", job | {"error": "Its message has been erased."})

    def _reading(self) -> AbstractContextManager[sqlite3.Connection]:
        """Open the file without making it, so that a server which only answers leaves its folder as it is."""
        path = self._folder / DESK if self._folder else None
        return transaction(path if path and path.exists() else None, _TABLES, _FORMAT, writes=False)

    def _writing(self) -> AbstractContextManager[sqlite3.Connection]:
        assert self._folder is not None
        return transaction(self._folder / DESK, _TABLES, _FORMAT)


def _claims(database: sqlite3.Connection, reviewer: str) -> Claims:
    own = database.execute("SELECT key, turn FROM claims WHERE reviewer = ? ORDER BY turn", [reviewer]).fetchall()
    others = database.execute("SELECT key FROM claims WHERE reviewer != ? AND until > ?", [reviewer, time.time()])
    return Claims([key for key, _ in own], {key for (key,) in others}, own[-1][1] + 1 if own else 0)
