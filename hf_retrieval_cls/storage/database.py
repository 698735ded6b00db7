"""Opening the SQLite files that a server's workers share."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ..support import UsageError, check_format

# Our own transactions take milliseconds, so a longer wait means that another program holds the file.
WAIT_SECONDS = 5.0

# A full disk has no room for the journal, which then cannot be opened.
_MAY_PASS = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)
_IS_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class DatabaseFault(UsageError):
    """One of these files cannot be used."""

    def __init__(self, message: str, *, may_pass: bool, is_full: bool = False) -> None:
        super().__init__(message)
        self.may_pass = may_pass
        self.is_full = is_full


@contextmanager
def transaction(
    path: Path | None, tables: str, version: int, *, writes: bool = True, wait: float = WAIT_SECONDS
) -> Iterator[sqlite3.Connection]:
    """Open a file that has these `tables` in this format `version`, or make it. Without a path, it is an empty one."""
    try:
        with closing(sqlite3.connect(path or ":memory:", timeout=wait, isolation_level=None)) as database, database:
            database.execute("PRAGMA secure_delete = ON")  # or a deleted text would stay in the file's free pages
            database.execute("PRAGMA synchronous = EXTRA")  # which also syncs the folder after a commit
            (found,) = database.execute("PRAGMA user_version").fetchone()
            try:
                check_format(found, str(path), version)
            except UsageError as error:
                raise DatabaseFault(str(error), may_pass=False) from error
            if not found:
                database.executescript(f"BEGIN IMMEDIATE; {tables} PRAGMA user_version = {version}; COMMIT;")
            database.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield database
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # the higher bits only refine it
        if code in _IS_DAMAGED:
            message = f"{path} is damaged ({error}). Restore it from a copy, or move it away to start a new one."
            raise DatabaseFault(message, may_pass=False) from error
        if code in _MAY_PASS:
            message = f"Cannot use {path} just now: {error}. Try again."
            raise DatabaseFault(message, may_pass=True, is_full=code == sqlite3.SQLITE_FULL) from error
        raise DatabaseFault(f"Cannot use {path}: {error}.", may_pass=False) from error
