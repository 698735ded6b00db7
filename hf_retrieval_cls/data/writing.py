"""Writing result rows as JSON Lines, JSON, CSV, TSV or xlsx."""

import codecs
import csv
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import BinaryIO, TextIO

from ..storage.files import atomic_file
from ..storage.writer import check_writable_file
from ..support.errors import UsageError, logger, quote_values
from ..support.formats import json_text
from .readers.delimited import FORMULA
from .table import SheetText

Rows = Iterable[Mapping[str, object]]
Headers = dict[str, str]  # by the key of each column
_NUMBER = re.compile(r"[+-][0-9]+([.,][0-9]+)?")
_SHEET_ROWS = 1_048_575
_SHEET_CELL = 32_767
_SHEET_DIGITS = 15


def check_output(path: str | None, *inputs: str) -> None:
    if path is None:
        return
    if Path(path).suffix.lower() not in _WRITERS:
        raise UsageError(
            f"Cannot tell the format of the output {path!r}. End its name in one of: {quote_values(_WRITERS)}."
        )
    check_writable_file(path, *inputs)


def write_rows(
    rows: Rows, columns: list[str], path: str | None, stdout: TextIO, headers: list[str] | None = None
) -> None:
    """To stdout as JSON Lines, or to a file that appears only when it is complete."""
    if path is None:
        ascii_only = codecs.lookup(stdout.encoding or "utf-8").name != "utf-8"
        stdout.writelines(json_text(row, ascii_only=ascii_only) + "\n" for row in rows)
        return
    with atomic_file(path) as file:
        write_table(rows, dict(zip(columns, headers or columns, strict=True)), Path(path).suffix, file)


def write_table(rows: Rows, headers: Headers, suffix: str, file: BinaryIO) -> None:
    _WRITERS[suffix.lower()](rows, headers, file)


def printable(value: object) -> str:
    """For a terminal: one line, with no escape sequences."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", str(value))


def _json_lines(rows: Rows, columns: Headers, file: BinaryIO) -> None:
    file.writelines(f"{json_text(row)}\n".encode() for row in rows)


def _json(rows: Rows, columns: Headers, file: BinaryIO) -> None:
    file.write(b"[")
    for index, row in enumerate(rows):
        file.write(b",\n" if index else b"\n")
        file.write(json_text(row).encode())
    file.write(b"\n]\n")


def _flat(value: object) -> object:
    return json_text(value) if isinstance(value, list | dict) else value


def _delimited(rows: Rows, columns: Headers, file: BinaryIO, separator: str) -> None:
    def inert(value: object) -> object:
        return (
            "'" + value if isinstance(value, str) and FORMULA.match(value) and not _NUMBER.fullmatch(value) else value
        )

    # Excel needs the byte-order mark to read UTF-8. Quotes keep a text whole under any other separator.
    writer = csv.writer(codecs.getwriter("utf-8-sig")(file), delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(inert, columns.values()))
    writer.writerows([inert(_flat(row.get(column))) for column in columns] for row in rows)


def _workbook(rows: Rows, columns: Headers, file: BinaryIO) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("rows")

    def cell(value: object, number: int) -> object:
        if isinstance(value, SheetText):
            kept = WriteOnlyCell(sheet, value.value)
            kept.number_format = value.number_format or kept.number_format
            return kept
        if value == "":
            return None
        if isinstance(value, int) and abs(value) >= 10**_SHEET_DIGITS:
            value = str(value)  # a spreadsheet would round it
        if not isinstance(value, str):
            return value
        # The format's own escapes, for characters that XML cannot hold.
        value = re.sub(
            r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)", lambda m: f"_x{ord(m[0]):04X}_", value
        )
        if len(value) > _SHEET_CELL:
            logger.warning("Row %d: a cell was cut to xlsx's limit of %d characters.", number, _SHEET_CELL)
        text = WriteOnlyCell(sheet, value[:_SHEET_CELL])
        text.data_type = "s"  # openpyxl takes a leading "=" for a formula
        return text

    try:
        sheet.append([cell(column, 0) for column in columns.values()])
        for number, row in enumerate(rows, 1):
            if number > _SHEET_ROWS:
                raise UsageError(f"A sheet holds {_SHEET_ROWS:,} rows. Write CSV or JSON Lines instead.")
            sheet.append([cell(_flat(row.get(column)), number) for column in columns])
    finally:
        sheet.close()  # left open, it prints a traceback when it is collected
    workbook.save(file)


_WRITERS: dict[str, Callable[[Rows, Headers, BinaryIO], None]] = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json,
    ".csv": partial(_delimited, separator=","),
    ".tsv": partial(_delimited, separator="\t"),
    ".xlsx": _workbook,
}
