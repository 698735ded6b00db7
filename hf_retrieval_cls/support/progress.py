"""Showing how far slow work is: as a bar on a terminal, or to the review page."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Whoever sets this is told each stage of a `fit` or a `retrain` in words, with the steps that are done and their total.
WATCHER: ContextVar[Callable[[str, int, int], None] | None] = ContextVar("watcher", default=None)


def report_stage(stage: str, done: int = 0, total: int = 0) -> None:
    if watcher := WATCHER.get():
        watcher(stage, done, total)


@contextmanager
def progress_bar(title: str, total: int | None, is_shown: bool) -> Iterator[Callable[[int], object] | None]:
    if not is_shown:
        yield None
        return
    from tqdm.auto import tqdm  # an exported model predicts without it

    with tqdm(total=total, desc=title, unit="text", disable=None, leave=False) as bar:
        yield bar.update
