"""Writes result rows as JSON Lines, JSON, CSV, TSV or xlsx, and reports as HTML pages."""

import codecs
import csv
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO, TextIO
from uuid import UUID

from ..storage.files import OutputKind, check_output_file, output_file
from ..support import UsageError, json_text, logger, quote_values
from .readers.text_files import FORMULA
from .table import SheetText

Records = Iterable[Mapping[str, object]]
Headers = dict[str, str]  # by the key of each column
# A signed number starts like a formula, but is harmless.
_SIGNED_NUMBER = re.compile(r"[+-][0-9]+([.,][0-9]+)?")
# These are xlsx's limits: the rows below a header, the characters in a cell, and the digits that a number keeps.
_MAX_SHEET_ROWS = 1_048_575
MAX_CELL_LENGTH = 32_767
_MAX_EXACT_DIGITS = 15
# xlsx escapes the characters that XML cannot hold as _xHHHH_, and so too an underscore that looks like such an escape.
_NEEDS_XLSX_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def check_output(path: str | None, *inputs: str, kind: OutputKind = "results", also: Sequence[str] = ()) -> None:
    """Refuse an output path whose format is unknown, or that does not pass the guard. `also` has further suffixes."""
    if path is None:
        return
    if Path(path).suffix.lower() not in (suffixes := [*_WRITERS, *also]):
        raise UsageError(
            f"Cannot write the output {path!r} in that format. End its name in one of: {quote_values(suffixes)}."
        )
    check_output_file(path, kind, *inputs)


def write_rows(
    rows: Records,
    columns: list[str],
    path: str | None,
    stdout: TextIO,
    headers: list[str] | None = None,
    kind: OutputKind = "results",
) -> None:
    """Write to stdout as JSON Lines, or to a file that appears only when it is complete."""
    if path is None:
        ascii_only = codecs.lookup(stdout.encoding or "utf-8").name != "utf-8"
        stdout.writelines(json_text(row, ascii_only=ascii_only) + "\n" for row in rows)
        return
    with output_file(path, kind) as file:
        header_of_column = dict(zip(columns, headers or columns, strict=True))
        write_table(rows, header_of_column, Path(path).suffix, file)


def write_table(rows: Records, headers: Headers, suffix: str, file: BinaryIO, separator: str | None = None) -> None:
    """`separator` stands between the cells of a CSV file, in place of a comma. Excel would not find a tab there."""
    if separator and separator != "\t" and suffix.lower() == ".csv":
        _write_delimited(rows, headers, file, separator)
    else:
        _WRITERS[suffix.lower()](rows, headers, file)


def write_page(path: Path, package: str, template: str, **values: object) -> None:
    """Fill in a package's template, which escapes every value. The page appears only when it is complete."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(package, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = "{:.1%}".format
    page = environment.get_template(template).render(values)
    with output_file(path, "report") as file:
        file.write(page.encode())


def printable(value: object) -> str:
    """Return a value as one line without escape sequences, which is safe to show in a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", str(value))


def _write_json_lines(rows: Records, columns: Headers, file: BinaryIO) -> None:
    file.writelines(f"{json_text(row)}\n".encode() for row in rows)


def _write_json(rows: Records, columns: Headers, file: BinaryIO) -> None:
    file.write(b"[")
    for index, row in enumerate(rows):
        file.write(b",\n" if index else b"\n")
        file.write(json_text(row).encode())
    file.write(b"\n]\n")


def _cell_value(value: object) -> object:
    return json_text(value) if isinstance(value, list | dict) else value


def _write_delimited(rows: Records, columns: Headers, file: BinaryIO, separator: str) -> None:
    guarded = 0

    def cell(value: object) -> object:
        """Put an apostrophe before a text that a spreadsheet would run."""
        nonlocal guarded
        if isinstance(value, str) and FORMULA.match(value) and not _SIGNED_NUMBER.fullmatch(value):
            guarded += 1
            return "'" + value
        return value

    # Excel needs the byte-order mark to read UTF-8. Quotes keep a text whole under any other separator.
    writer = csv.writer(codecs.getwriter("utf-8-sig")(file), delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(cell, columns.values()))
    writer.writerows([cell(_cell_value(row.get(column))) for column in columns] for row in rows)
    if guarded:
        logger.info(
            f"An apostrophe was put before {_cells(guarded)} that a spreadsheet would take for a formula, as it does "
            "what starts with + or =. An Excel file (.xlsx) needs none."
        )


def _cells(count: int) -> str:
    return "1 cell" if count == 1 else f"{count:,} cells"


def _write_workbook(rows: Records, columns: Headers, file: BinaryIO) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("rows")
    cut_rows = []

    def cell(value: object, row_number: int) -> object:
        if isinstance(value, SheetText):
            kept = WriteOnlyCell(sheet, value.value)
            kept.number_format = value.number_format or kept.number_format
            return kept
        if value == "":
            return None
        if isinstance(value, int) and abs(value) >= 10**_MAX_EXACT_DIGITS:
            value = str(value)  # a spreadsheet would round it
        if isinstance(value, bytes | UUID) or getattr(value, "tzinfo", None):
            value = str(value)  # Parquet has these, and a sheet has no such cell
        if not isinstance(value, str):
            return value
        value = _NEEDS_XLSX_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", value)
        if len(value) > MAX_CELL_LENGTH:
            cut_rows.append(row_number)
        text = WriteOnlyCell(sheet, value[:MAX_CELL_LENGTH])
        text.data_type = "s"  # openpyxl takes a leading "=" for a formula
        return text

    try:
        sheet.append([cell(header, 0) for header in columns.values()])
        for number, row in enumerate(rows, 1):
            if number > _MAX_SHEET_ROWS:
                raise UsageError(f"A sheet holds {_MAX_SHEET_ROWS:,} rows. Write CSV or JSON Lines instead.")
            sheet.append([cell(_cell_value(row.get(column)), number) for column in columns])
    finally:
        sheet.close()  # left open, it prints a traceback when it is collected
    workbook.save(file)
    if cut_rows:
        logger.warning(
            f"Row {cut_rows[0]}: a cell was cut to xlsx's limit of {MAX_CELL_LENGTH:,} characters "
            f"({_cells(len(cut_rows))} in all). A CSV file keeps them whole."
        )


_WRITERS: dict[str, Callable[[Records, Headers, BinaryIO], None]] = {
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
    ".json": _write_json,
    ".csv": partial(_write_delimited, separator=","),
    ".tsv": partial(_write_delimited, separator="\t"),
    ".xlsx": _write_workbook,
}
