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


def without_survey_headers(table: Table, rows: Iterator[_Row]) -> Iterator[_Row]:
    """Return the rows below the headers. Each choice of a question has a column, which gets the question's name."""
    first = list(islice(rows, 6))
    filled = [(number, cells) for number, cells in first if any(cells)]
    last_header = 0
    if filled and is_second_header(table.columns, *(cells for _, cells in filled[:2])):
        last_header, cells = filled[0]
        names: list[str] = []
        for name, choice in zip_longest(table.columns, cells, fillvalue=""):
            names.append(names[-1] if choice.strip() and names and not name else name)
        table.columns = names
    for number, cells in filled[:2]:
        if all(_IMPORT_ID.match(cell) for cell in cells if cell):
            last_header = number
    if last_header:
        logger.info("%s ends a survey's header rows, which were skipped.", table.place(last_header))
    return chain((row for row in first if row[0] > last_header), rows)


def is_second_header(columns: Sequence[str], cells: Sequence[str], below: Sequence[str] = ()) -> bool:
    """Say whether `cells` are a survey's second header row, given its first and the row below."""
    keys = list(map(column_key, columns))
    row, answer = (dict(zip(keys, map(str.strip, own), strict=False)) for own in (cells, below))
    # Where an answer has its dates and its id, Qualtrics' row of questions has words.
    dates = {row.get("startdate", ""), row.get("enddate", "")}
    if {"StartDate", "EndDate"} <= set(columns) and len(dates) == 2 and all(re.fullmatch(r"\D+", one) for one in dates):
        return True
    for key in ("v1", "responseid"):
        if _RESPONSE_ID.fullmatch(answer.get(key, "")) and row.get(key) and not _RESPONSE_ID.fullmatch(row[key]):
            return True
    # SurveyMonkey's has no id, and names the kind of answer or the choices of a question with several columns.
    if "Open-Ended Response" in row.values():
        return not row.get("respondentid", cells[0].strip())
    return row.get("respondentid") == "" and ("Response" in row.values() or "" in row)
