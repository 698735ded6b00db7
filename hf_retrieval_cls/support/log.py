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
_IS_MUTED = ContextVar("is_muted", default=False)
logger.addFilter(lambda _: not _IS_MUTED.get())


class _LastResort(logging.Handler):
    """Writes to stderr where the program has set up no logging. Python's own last resort would drop the notes."""

    def emit(self, record: logging.LogRecord) -> None:
        has_other_handlers = logger.handlers != [self] or (logger.propagate and logging.root.handlers)
        if not has_other_handlers and sys.stderr is not None:
            sys.stderr.write(self.format(record) + "\n")


@contextmanager
def muted() -> Iterator[None]:
    """Drop this thread's notes and warnings, for work that the user has seen before or has not asked about."""
    token = _IS_MUTED.set(True)
    try:
        yield
    finally:
        _IS_MUTED.reset(token)


def hide_notes() -> None:
    """Stop printing notes. They are still made, so that the review page can show them."""
    for handler in logger.handlers:
        handler.setLevel(logging.WARNING)


if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)
if not logger.handlers:
    logger.addHandler(_LastResort())
