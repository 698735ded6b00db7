"""The texts that `serve --collect` keeps, in one SQLite file that every worker writes to.

Each text that is asked about draws a random priority, and each day keeps those with the lowest. A day that is full
has a cutoff: it has every text under that priority. The texts under the lowest cutoff of all days are therefore a
uniform sample of the whole time, whichever worker saw them and however often it was restarted.
"""

import sqlite3
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal, NamedTuple

from .database import transaction
from .manifest import COLLECTED

DAYS = 14
SAMPLE_PER_DAY = 500
MOST_ABSTAINED = 1000
MOST_LATEST = 1000
_FORMAT = 1
# A text that was abstained on has no priority. Ids name the inbox's rows, so none may be given out twice: they start
# from the time, in case the file is deleted while a page is open.
_TABLES = """
CREATE TABLE IF NOT EXISTS texts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    day TEXT, priority REAL, mark TEXT, mark_as_cut TEXT, text TEXT, text_pair TEXT
);
INSERT INTO sqlite_sequence SELECT 'texts', 10000 * strftime('%s', 'now')
    WHERE NOT EXISTS (SELECT 1 FROM sqlite_sequence);
CREATE INDEX IF NOT EXISTS by_priority ON texts (day, priority);
CREATE INDEX IF NOT EXISTS by_mark ON texts (mark);
CREATE INDEX IF NOT EXISTS by_mark_as_cut ON texts (mark_as_cut);
CREATE TABLE IF NOT EXISTS cutoffs (day TEXT PRIMARY KEY, priority REAL);
CREATE TABLE IF NOT EXISTS counts (day TEXT, kind TEXT, label TEXT, texts INTEGER, PRIMARY KEY (day, kind, label));
CREATE TABLE IF NOT EXISTS purged (mark TEXT PRIMARY KEY);
"""
_IS_SAMPLED = "priority < (SELECT coalesce(min(priority), 1) FROM cutoffs)"
Part = Literal["sample", "abstained"]
# By kind and label. The kinds are "texts" and "abstained", which have no label, and "label".
Counts = Counter[tuple[str, str]]


@dataclass(frozen=True)
class Seen:
    priority: float | None
    mark: str  # the `purge_mark` of the whole text
    mark_as_cut: str  # of what is kept of it, which is what the inbox would make an example of
    text: str
    text_pair: str | None


class Kept(NamedTuple):
    id: int
    text: str
    text_pair: str | None


class State(NamedTuple):
    newest_id: int | None
    erasures: tuple[int, str]  # changes whenever texts are erased for good: by a purge, or with the day


def today() -> str:
    return datetime.now(UTC).date().isoformat()


class Collected:
    def __init__(self, folder: Path) -> None:
        self.path = folder / COLLECTED

    def add(self, seen: Sequence[Seen], counts: Counts, day: str) -> float:
        """Keep those of the texts that belong, and return the priority that a text of this day must now be under."""
        with self._transaction() as database:
            database.executemany(
                """INSERT INTO counts VALUES (?, ?, ?, ?)
                ON CONFLICT (day, kind, label) DO UPDATE SET texts = texts + excluded.texts""",
                [(day, kind, label, texts) for (kind, label), texts in counts.items()],
            )
            database.executemany(
                """INSERT INTO texts SELECT NULL, :day, :priority, :mark, :mark_as_cut, :text, :text_pair
                WHERE NOT EXISTS (SELECT 1 FROM purged WHERE mark IN (:mark, :mark_as_cut))
                AND (:priority NOTNULL OR NOT EXISTS (SELECT 1 FROM texts WHERE mark = :mark AND priority ISNULL))""",
                [{"day": day, **asdict(one)} for one in seen],
            )
            database.execute(
                """DELETE FROM texts WHERE id IN
                (SELECT id FROM texts WHERE priority ISNULL ORDER BY id DESC LIMIT -1 OFFSET ?)""",
                [MOST_ABSTAINED],
            )
            return _cut_off(database, day)

    def texts(self, *parts: Part) -> list[Kept]:
        """Return the uniform sample, the latest that were abstained on, or by default all. The oldest come first."""
        condition = " OR ".join({"sample": _IS_SAMPLED, "abstained": "priority ISNULL"}[part] for part in parts)
        condition = condition or "TRUE"
        with self._transaction() as database:
            rows = database.execute(f"SELECT id, text, text_pair FROM texts WHERE {condition} ORDER BY id")
            return [Kept(*row) for row in rows]

    def latest_sample(self) -> list[Kept]:
        """Return the newest texts of the uniform sample, which stand for the present traffic."""
        with transaction(self.path, _TABLES, _FORMAT, writes=False) as database:
            query = f"SELECT id, text, text_pair FROM texts WHERE {_IS_SAMPLED} AND day >= ? ORDER BY id DESC LIMIT ?"
            return [Kept(*row) for row in database.execute(query, [_oldest_day(), MOST_LATEST])]

    def counts_since(self, day: str) -> tuple[Counts, str | None]:
        """Return the counts from this day on, and the first day that has any. Monitoring asks, so it waits little."""
        with transaction(self.path, _TABLES, _FORMAT, writes=False, wait=0.5) as database:
            query = "SELECT day, kind, label, texts FROM counts WHERE day >= ?"
            rows = database.execute(query, [max(day, _oldest_day())]).fetchall()
        counts: Counts = Counter()
        for _, kind, label, texts in rows:
            counts[kind, label] += texts
        return counts, min((row[0] for row in rows), default=None)

    def state(self) -> State:
        with self._transaction() as database:
            (newest_id,) = database.execute("SELECT max(id) FROM texts").fetchone()
            (purges,) = database.execute("SELECT count(*) FROM purged").fetchone()
        return State(newest_id, (purges, today()))

    def purge(self, marks: Collection[str], ids: Collection[int] = ()) -> None:
        """Erase these texts. Their marks stay, so that a worker which still holds one cannot write it back."""
        with self._transaction() as database:
            database.executemany("INSERT OR IGNORE INTO purged VALUES (?)", [(mark,) for mark in marks])
            database.executemany(
                "INSERT OR IGNORE INTO purged SELECT mark FROM texts WHERE id = ?", [(number,) for number in ids]
            )
            database.execute("DELETE FROM texts WHERE mark IN purged OR mark_as_cut IN purged")

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """Open the file, and first delete whatever has passed its time."""
        with transaction(self.path, _TABLES, _FORMAT) as database:
            for table in ("texts", "cutoffs", "counts"):
                database.execute(f"DELETE FROM {table} WHERE day < ?", [_oldest_day()])
            yield database


def _oldest_day() -> str:
    return (datetime.fromisoformat(today()) - timedelta(DAYS - 1)).date().isoformat()


def _cut_off(database: sqlite3.Connection, day: str) -> float:
    """Drop the day's texts beyond its bound, and return its cutoff. That only ever falls."""
    (cutoff,) = database.execute(
        """SELECT min(coalesce((SELECT priority FROM cutoffs WHERE day = :day), 1), coalesce((
            SELECT priority FROM texts WHERE day = :day AND priority NOTNULL ORDER BY priority LIMIT 1 OFFSET :most
        ), 1))""",
        {"day": day, "most": SAMPLE_PER_DAY},
    ).fetchone()
    if cutoff < 1:
        database.execute("INSERT OR REPLACE INTO cutoffs VALUES (?, ?)", [day, cutoff])
        database.execute("DELETE FROM texts WHERE day = ? AND priority >= ?", [day, cutoff])
    return cutoff
