"""The further header rows that Qualtrics and SurveyMonkey write under the column names."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from ..core.errors import logger
from .columns import column_key
from .table import Table

_IMPORT_ID = re.compile(r"""\{\s*["']ImportId["']\s*:""")
_ANSWER_KINDS = {"Response", "Open-Ended Response"}


def without_survey_headers(
    table: Table, rows: Iterator[tuple[int, Sequence[str]]]
) -> Iterator[tuple[int, Sequence[str]]]:
    first = list(islice(rows, 4))
    filled = [(number, cells) for number, cells in first if cells]
    last_header = 0
    if filled and _is_second_header(table.columns, filled[0][1]):
        last_header = filled[0][0]
    for number, cells in filled[:2]:
        if any(cells) and all(_IMPORT_ID.match(cell) for cell in cells if cell):
            last_header = number
    if last_header:
        logger.warning("%s ends a survey's header rows, which were skipped.", table.place(last_header))
    yield from (row for row in first if row[0] > last_header)
    yield from rows


def _is_second_header(columns: list[str], cells: Sequence[str]) -> bool:
    # Qualtrics' workbooks have no row of import ids. The row of questions spells out the names of its own columns.
    spelled_out = [name for name, cell in zip(columns, cells, strict=False) if column_key(name) == column_key(cell)]
    if {"StartDate", "EndDate"} <= set(spelled_out):
        return True
    return "Respondent ID" in columns and not _ANSWER_KINDS.isdisjoint(cells)
