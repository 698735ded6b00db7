"""The package's logger.

A note says what was done or found, and has the level INFO. A warning says that something may not be as the user meant.
"""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Named outright, because this module's own name changes when it is loaded as remote code.
logger = logging.getLogger("hf_retrieval_cls")
_HELD_BACK: ContextVar[list[str] | None] = ContextVar("held_back", default=None)


class _LastResort(logging.Handler):
    """Writes to stderr where the program has set up no logging. Python's own last resort would drop the notes."""

    def emit(self, record: logging.LogRecord) -> None:
        has_other_handlers = logger.handlers != [self] or (logger.propagate and logging.root.handlers)
        if not has_other_handlers and sys.stderr is not None:
            sys.stderr.write(self.format(record) + "\n")


@contextmanager
def muted() -> Iterator[list[str]]:
    """Keep this thread's notes and warnings out of the log, and yield the list that gets them instead."""
    messages: list[str] = []
    token = _HELD_BACK.set(messages)
    try:
        yield messages
    finally:
        _HELD_BACK.reset(token)


def _passes_unless_muted(record: logging.LogRecord) -> bool:
    messages = _HELD_BACK.get()
    if messages is not None:
        messages.append(record.getMessage())
    return messages is None


def hide_notes() -> None:
    """Stop printing notes. They are still made, so that the review page can show them."""
    for handler in logger.handlers:
        handler.setLevel(logging.WARNING)


logger.addFilter(_passes_unless_muted)
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)
if not logger.handlers:
    logger.addHandler(_LastResort())
