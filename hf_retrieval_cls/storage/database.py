"""Opening the SQLite files that a server's workers share."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ..support.errors import UsageError
from ..support.formats import check_format


@contextmanager
def transaction(path: Path | None, tables: str, version: int, *, writes: bool = True) -> Iterator[sqlite3.Connection]:
    """Open a file that has these `tables` in this format `version`, or make it. Without a path, it is an empty one."""
    try:
        with closing(sqlite3.connect(path or ":memory:", timeout=30, isolation_level=None)) as database, database:
            database.execute("PRAGMA secure_delete = ON")  # or a deleted text would stay in the file's free pages
            (found,) = database.execute("PRAGMA user_version").fetchone()
            check_format(found, str(path), version)
            if not found:
                database.executescript(f"BEGIN IMMEDIATE; {tables} PRAGMA user_version = {version}; COMMIT;")
            database.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield database
    except sqlite3.Error as error:
        raise UsageError(f"Cannot use {path}: {error}. If it is damaged, delete it.") from error
