"""What every format is read into: named columns and numbered rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from ..core.errors import UsageError, logger, shown
from .columns import header_score
from .options import ReadOptions

MAX_CELL_LENGTH = 1_000_000
MAX_LINE_LENGTH = 10 * MAX_CELL_LENGTH
HEADER_SEARCH_ROWS = 30

NumberedCells = tuple[int, Sequence[Any]]


@dataclass
class Table:
    name: str  # how messages call the source
    columns: list[str]
    rows: Iterator[tuple[int, dict[str, Any]]]
    unit: str = "line"

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"


def is_blank(value: Any) -> bool:
    return (
        value is None or (isinstance(value, float) and value != value) or (isinstance(value, str) and not value.strip())
    )


def from_grid(name: str, grid: Iterator[NumberedCells], options: ReadOptions, unit: str = "line") -> Table:
    """Find the header among rows of cells, passing over titles and empty rows."""
    filled = ((number, cells) for number, cells in grid if not all(is_blank(cell) for cell in cells))
    head = list(islice(filled, max(HEADER_SEARCH_ROWS, options.header_row or 0)))
    if not head:
        raise UsageError(f"{name} is empty. Give a file with a header and at least one row.")
    if options.header_row == 0:
        columns, start = [str(index + 1) for index in range(max(len(cells) for _, cells in head))], 0
    else:
        position = _header_position(name, head, options, unit)
        columns, start = [str(cell or "").strip() for cell in head[position][1]], position + 1
        if position and options.header_row is None:
            logger.warning("%s: the header is in %s %d; what is above it was skipped.", name, unit, head[position][0])
    table = Table(name, columns, iter(()), unit)
    table.rows = _named(table, chain(head[start:], filled))
    return table


def _header_position(name: str, head: list[NumberedCells], options: ReadOptions, unit: str) -> int:
    if options.header_row is not None:
        for position, (number, _) in enumerate(head):
            if number == options.header_row:
                return position
        raise UsageError(f"{name}: {unit} {options.header_row} is empty or past the end. Correct --header-row.")
    widths = [sum(not is_blank(cell) for cell in cells) for _, cells in head]
    usual = max(set(widths), key=lambda width: (widths.count(width), width))
    # A title fills fewer cells than the data, so a header is no lower than the first row that looks like data.
    first_full = next(position for position, width in enumerate(widths) if width >= usual)
    scores = [header_score(cells, options) for _, cells in head]
    if max(scores) >= 2:
        return next(position for position, score in enumerate(scores) if score >= 2)
    named = [position for position in range(len(head)) if scores[position] and (usual == 1 or widths[position] > 1)]
    return named[0] if named and named[0] <= first_full + 3 else first_full


def _named(table: Table, rows: Iterator[NumberedCells]) -> Iterator[tuple[int, dict[str, Any]]]:
    columns = table.columns
    last_named = max(index for index, column in enumerate(columns) if column)
    for number, cells in rows:
        if extra := [cell for cell in cells[last_named + 1 :] if not is_blank(cell)]:
            raise UsageError(
                f"{table.place(number)} has more cells than the header has names, starting with {shown(extra[0])}. "
                "Put quotes around a text that contains the separator, or name the column."
            )
        if [str(cell or "").strip() for cell in cells[: last_named + 1]] == columns[: last_named + 1] and last_named:
            logger.warning("%s repeats the header and was skipped.", table.place(number))
            continue
        yield number, dict(zip(columns, cells, strict=False))
