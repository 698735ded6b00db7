"""What every format is read into: named columns and numbered rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from ..core.inputs import plain_value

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


class SheetText(str):
    """A cell's text, with the value and the format that writing it back unchanged takes."""

    value: object
    number_format: str | None

    @staticmethod
    def of(text: str, value: object, number_format: str | None = None) -> "SheetText":
        cell = SheetText(text)
        cell.value, cell.number_format = value, number_format
        return cell


def is_blank(value: object) -> bool:
    return not value.strip() if isinstance(value, str) else plain_value(value) is None
