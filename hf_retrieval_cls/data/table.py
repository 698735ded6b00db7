"""What every format is read into: named columns and numbered rows."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

MAX_CELL_LENGTH = 1_000_000

NumberedCells = tuple[int, Sequence[object]]


@dataclass
class Table:
    name: str  # how messages call the source
    columns: list[str]  # a name may repeat
    rows: Iterator[NumberedCells]  # a row may stop short of the last columns
    unit: str = "line"
    header_number: int = 0

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"


@dataclass(frozen=True)
class Sheet:
    title: str
    visible: bool
    rows: Callable[[], Iterable[Sequence[object]]]  # the values, from the first row on


def is_blank(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    # Only a library that is already imported can have made its NA or NaT.
    pandas = sys.modules.get("pandas")
    return value is None or (pandas.isna(value) if pandas else value != value) is True
