"""Skips the second and third header rows that Qualtrics and SurveyMonkey write. They are known by their form."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest

from ...memory.fields import column_key
from ...support.log import logger
from ..table import Table

# Qualtrics writes a row of questions and, in a CSV file, one of import ids. Each answer has an id such as R_1a2b.
_IMPORT_ID = re.compile(r"""\{\s*["']ImportId["']\s*:""")
_RESPONSE_ID = re.compile(r"R_\w+")
_Row = tuple[int, Sequence[str]]


def opens_survey(cells: Sequence[str]) -> bool:
    """Say whether this is SurveyMonkey's first header row."""
    return column_key(cells[0]) == "respondentid"


def without_survey_headers(table: Table, rows: Iterator[_Row]) -> Iterator[_Row]:
    """Return the rows below the headers. A column that has no name in the table gets the second header row's."""
    first = list(islice(rows, 6))
    filled = [(number, cells) for number, cells in first if any(cells)]
    last_header = 0
    if filled and _is_second_header(table.columns, *(cells for _, cells in filled[:2])):
        last_header, cells = filled[0]
        table.columns = [name or cell.strip() for name, cell in zip_longest(table.columns, cells, fillvalue="")]
    for number, cells in filled[:2]:
        if all(_IMPORT_ID.match(cell) for cell in cells if cell):
            last_header = number
    if last_header:
        logger.info("%s ends a survey's header rows, which were skipped.", table.place(last_header))
    return chain((row for row in first if row[0] > last_header), rows)


def _is_second_header(columns: list[str], cells: Sequence[str], below: Sequence[str] = ()) -> bool:
    keys = list(map(column_key, columns))
    row, answer = (dict(zip(keys, map(str.strip, own), strict=False)) for own in (cells, below))
    # Where an answer has its dates and its id, Qualtrics' row of questions has words.
    if all(re.fullmatch(r"\D+", row.get(key, "")) for key in ("startdate", "enddate")):
        return True
    for key in ("v1", "responseid"):
        if _RESPONSE_ID.fullmatch(answer.get(key, "")) and row.get(key) and not _RESPONSE_ID.fullmatch(row[key]):
            return True
    # SurveyMonkey's has no id, and names the kind of answer or the choices of a question with several columns.
    if "Open-Ended Response" in row.values():
        return not row.get("respondentid", cells[0].strip())
    return row.get("respondentid") == "" and ("Response" in row.values() or "" in row)
