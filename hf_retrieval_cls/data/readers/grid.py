"""Finds the header and the rows in a grid of cells."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise, tee
from statistics import multimode

from ...support.errors import UsageError, flag, quote_value
from ...support.log import logger
from ..columns import describes_export, header_score, names_text, names_text_and_label
from ..table import ReadOptions, Table
from .surveys import is_second_header, without_survey_headers

HEADER_SEARCH_ROWS = 30
# A row's number and its cells. An empty line of a file, or an empty row of a sheet, has no cells.
GridRow = tuple[int, Sequence[str]]


def from_grid(name: str, grid: Iterator[GridRow], options: ReadOptions, unit: str = "line") -> Table:
    """Return the table in a grid, passing over titles and empty rows above its header."""
    ahead, rest = tee(grid)
    filled = ((number, cells) for number, cells in ahead if _count_filled(cells))
    head = list(islice(filled, max(HEADER_SEARCH_ROWS, options.header_row or 0)))
    if not head:
        raise UsageError(f"{name} is empty. Give a file with a header and at least one row.")
    if options.main and _has_header_row(head, options, options.main.header_row):
        options = replace(options, header_row=options.main.header_row)
    if options.header_row == 0:
        header_number = 0
        width = max(len(cells) for _, cells in head)
        columns = [str(index + 1) for index in range(width)]
    else:
        header_number, header = _find_header(name, head, options, unit)
        columns = [cell.strip() for cell in header]
        first_number, _ = head[0]
        if header_number != first_number and options.header_row is None:
            logger.warning("%s: the header is in %s %d; what is above it was skipped.", name, unit, header_number)
    table = Table(name, columns, iter(()), unit, header_number)
    below_header = ((number, cells) for number, cells in rest if number > header_number)
    table.rows = _data_rows(table, without_survey_headers(table, below_header))
    return table


def _count_filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _has_header_row(head: list[GridRow], options: ReadOptions, header_row: int | None) -> bool:
    """Say whether the main data's `header_row` is this file's too. 0 is, unless the file has the usual names."""
    if header_row == 0:
        return not any(names_text(cells, ReadOptions()) or header_score(cells, ReadOptions()) > 1 for _, cells in head)
    scores = {number: header_score(cells, options) for number, cells in head}
    return header_row is not None and scores.get(header_row, 0) >= max(1, *scores.values())


def _find_header(name: str, head: list[GridRow], options: ReadOptions, unit: str) -> GridRow:
    if options.header_row is None:
        return head[_header_position([cells for _, cells in head], options)]
    cells_by_number = dict(head)
    if options.header_row not in cells_by_number:
        raise UsageError(f"{name}: {unit} {options.header_row} is empty or past the end. Correct {flag('header_row')}.")
    return options.header_row, cells_by_number[options.header_row]


def _header_position(rows: list[Sequence[str]], options: ReadOptions) -> int:
    """Return the position of the row that looks most like a header, unless a row above it may be the header too.

    A row of data can hold column names by chance, and taking it for the header would drop the data above it.
    """
    for position, (cells, below) in enumerate(pairwise(rows)):
        if is_second_header(cells, below):  # which may be the wider one
            return position
    widths = [_count_filled(cells) for cells in rows]
    scores = [header_score(cells, options) for cells in rows]
    usual_width = max(multimode(widths))
    first_full = next(position for position, width in enumerate(widths) if width >= usual_width)
    likeliest = next((position for position, score in enumerate(scores) if score >= 2), first_full)

    def may_be_header(position: int) -> bool:
        has_unnamed_first = not rows[position][0].strip()  # as pandas writes it
        has_name = scores[position] > 0 and (widths[position] > 1 or has_unnamed_first)
        return has_name or widths[position] >= widths[likeliest]

    rivals = list(filter(may_be_header, range(likeliest)))
    if not rivals:
        return likeliest
    if any(names_text(rows[position], options) for position in rivals):
        return rivals[0]
    are_details = scores[likeliest] > 0 and all(describes_export(rows[position]) for position in rivals)
    return likeliest if are_details or names_text_and_label(rows[likeliest], options) else rivals[0]


def _data_rows(table: Table, rows: Iterator[GridRow]) -> Iterator[GridRow]:
    width = max(index for index, column in enumerate(table.columns) if column) + 1
    # Between lines of several cells an empty line is only spacing; an empty row is written with its separators.
    keeps_gaps = width == 1 or table.unit == "row"
    gap = 0  # held back until a row follows, since nobody sees empty rows at the end
    for number, cells in rows:
        is_blank_line = len(cells) == 1 and not cells[0].strip()
        if not cells or (is_blank_line and not keeps_gaps):
            gap += 1
            continue
        if keeps_gaps:
            yield from ((empty, []) for empty in range(number - gap, number))
        gap = 0
        if extra := [cell for cell in cells[width:] if cell.strip()]:
            raise UsageError(
                f"{table.place(number)} has more cells than the header has names, "
                f"starting with {quote_value(extra[0])}. "
                "Put quotes around a text that contains the separator, or name the column."
            )
        if width > 1 and table.header_number and [cell.strip() for cell in cells[:width]] == table.columns[:width]:
            logger.warning("%s repeats the header and was skipped.", table.place(number))
        else:
            yield number, cells
