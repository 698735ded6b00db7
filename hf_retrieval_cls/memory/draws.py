"""The samples that checks come in: which checks only repeat older ones, and how many were never labelled."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from .memory import Memory
from .rows import Example, Origin

if TYPE_CHECKING:
    from ..data.sources import Row

# A draw has its day, the number of a restart if its traffic differs from that of the earlier checks, and its name.
OUR_DRAW = re.compile(r"\d{4}-\d\d-\d\d(?: restart (?P<restart>\d{1,9}))? #\w+")
# The name of the collected traffic's draw. Unlike a table, it has other texts from day to day.
COLLECTED_INBOX = "collected"
_DRAW_SIZE = re.compile(r" of (\d{1,9})$")


def repeated_checks(old: "Sequence[Example | Row]", new: "Sequence[Example | Row]") -> dict[int, int]:
    """Map the position of each new check that only repeats an old one to that one's position.

    A common text is rightly drawn again and again. So a check is a repeat only if its draw has the same name, or if
    all of an old draw of several texts is there again, as in a table that has grown.
    """
    waiting: dict[str | None, list[int]] = {}
    for position, check in enumerate(new):
        if check.origin.source == "check":
            waiting.setdefault(check.digest, []).append(position)
    draws: dict[str, list[int]] = {}
    for position, check in enumerate(old):
        if check.origin.source == "check":
            draws.setdefault(draw_name(check.origin), []).append(position)
    names = {draw_name(check.origin) for check in new}
    repeats = {}
    for name, positions in draws.items():
        texts = Counter(old[position].digest for position in positions)
        is_all_there = len(texts) > 1 and all(len(waiting.get(text, ())) >= times for text, times in texts.items())
        if name in names or is_all_there:
            for position in positions:
                if same_text := waiting.get(old[position].digest):
                    repeats[same_text.pop(0)] = position
    return repeats


def draw_of(day: str, restart: int, name: str, size: int | None) -> Origin:
    """Return the origin of a check. The `size` of its draw tells the estimate how many were skipped."""
    numbered = f" restart {restart}" if restart else ""
    sized = f" of {size}" if size else ""
    return Origin("check", f"{day}{numbered} #{name}{sized}")


def restart_number(origin: Origin) -> int:
    found = OUR_DRAW.match(origin.draw)
    return int(found["restart"] or 0) if found else 0


def draw_name(origin: Origin) -> str:
    """Return a draw without its day and its size, since a table that is read again tomorrow is the same draw."""
    name = _DRAW_SIZE.sub("", origin.draw)
    return name.partition("#")[2] or name


def draw_day(origin: Origin) -> str:
    return origin.draw[:10]


def shrunk_draws(repeats: Iterable[tuple[Origin, Origin]]) -> dict[Origin, Origin]:
    """Take off each draw's size the checks that older draws had, given the new and the old origin of each repeat."""
    shrunk = {}
    for origin, shared in Counter(new for new, old in repeats if draw_name(new) != draw_name(old)).items():
        if size := _DRAW_SIZE.search(origin.draw):
            shrunk[origin] = Origin("check", f"{origin.draw[: size.start()]} of {max(0, int(size[1]) - shared)}")
    return shrunk


def skipped_checks(memory: Memory, rows: np.ndarray) -> int:
    """Count the texts that were drawn together with these checks, and that the memory lacks."""
    names = {draw_name(memory.examples[row].origin) for row in rows}
    present: Counter[str] = Counter()
    sizes = {}
    for origin, times in Counter(example.origin for example in memory.examples).items():
        name = draw_name(origin)
        present[name] += times
        if name in names and (size := _DRAW_SIZE.search(origin.draw)):
            sizes[name] = int(size[1])  # the latest, which knows of the most repeats
    return sum(max(0, size - present[name]) for name, size in sizes.items())
