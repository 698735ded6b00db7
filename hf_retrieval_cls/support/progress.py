"""A bar on a terminal, for work that goes through many texts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(title: str, total: int | None, is_shown: bool) -> Iterator[Callable[[int], object] | None]:
    if not is_shown:
        yield None
        return
    from tqdm.auto import tqdm  # an exported model predicts without it

    with tqdm(total=total, desc=title, unit="text", disable=None, leave=False) as bar:
        yield bar.update
