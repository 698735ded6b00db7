"""A bar on a terminal, for work that goes through many texts."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(title: str, total: int | None, shown: bool) -> Iterator[Callable[[int], object] | None]:
    if not shown:
        yield None
        return
    from tqdm.auto import tqdm  # an exported model predicts without it

    with tqdm(total=total, desc=title, unit="text", disable=None, leave=False) as bar:
        yield bar.update


def is_main_process() -> bool:
    return int(os.environ.get("RANK", "0")) == 0


def is_launched() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1
