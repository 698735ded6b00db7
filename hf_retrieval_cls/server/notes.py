"""Turning the package's notes and errors, which are worded for a terminal, into words for the page."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from ..data.table import ReadOptions
from ..support.errors import IS_COMMAND, UsageError
from ..support.log import logger
from ..support.options import field_names

_NOTES: ContextVar[list[str] | None] = ContextVar("notes", default=None)
_READING_FLAG = re.compile(
    f"(?:its )?--(no-)?({'|'.join(name.replace('_', '-') for name in field_names(ReadOptions))})\\b"
)


def _is_for_the_log(record: logging.LogRecord) -> bool:
    notes = _NOTES.get()
    if notes is not None and record.levelno <= logging.WARNING:
        notes.append(record.getMessage())
    return notes is None or record.levelno > logging.WARNING


@contextmanager
def notes_for_the_page(names: Mapping[str, str] | None = None) -> Iterator[list[str]]:
    """Keep this thread's notes and warnings out of the log, and yield a list that has them afterwards.

    In them and in an error, `names` stand in for paths, and the page's settings for the reading flags.
    """

    def reworded(message: str) -> str:
        message = _READING_FLAG.sub(_setting, message)
        for path, name in (names or {}).items():
            message = message.replace(path, name)
        return message

    logger.addFilter(_is_for_the_log)
    notes: list[str] = []
    collecting = _NOTES.set(notes)
    as_flags = IS_COMMAND.set(True)
    try:
        yield notes
    except UsageError as error:
        error.args = (reworded(str(error)),)
        raise
    finally:
        _NOTES.reset(collecting)
        IS_COMMAND.reset(as_flags)
        notes[:] = dict.fromkeys(map(reworded, notes))


def _setting(flag: re.Match[str]) -> str:
    name = flag[2].replace("-", " ").capitalize()
    starts_sentence = flag.string.endswith(". ", 0, flag.start())
    return f"{'The' if starts_sentence else 'the'} setting “{name}”{' as No' if flag[1] else ''}"
