"""What reading an upload has to say, in the page's terms."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from ..data.table import ReadOptions
from ..support import PAGE_SETTINGS, UsageError, field_names, muted


@contextmanager
def notes_for_the_page(names: Mapping[str, str]) -> Iterator[list[str]]:
    """Yield a list that afterwards has this thread's notes and warnings, which stay out of the log.

    They and an error name the page's settings, and call each upload by its entry in `names` and not by its path.
    """

    def with_names(message: str) -> str:
        for path, name in names.items():
            message = message.replace(path, name)
        return message

    token = PAGE_SETTINGS.set(field_names(ReadOptions))
    try:
        with muted() as notes:
            yield notes
    except UsageError as error:
        error.args = (with_names(str(error)),)
        raise
    finally:
        PAGE_SETTINGS.reset(token)
    notes[:] = dict.fromkeys(map(with_names, notes))
