"""Writing result rows as JSON Lines, JSON, CSV, TSV or xlsx."""

import csv
import json
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TextIO

from ..core.errors import UsageError, listed, logger
from ..data.delimited import FORMULA

Rows = Iterable[dict[str, Any]]
_SHEET_ROWS, _SHEET_CELL = 1_048_575, 32_767


def check_output(path: str | None, *inputs: str) -> None:
    if path is None:
        return
    if Path(path).suffix.lower() not in _WRITERS:
        raise UsageError(f"Cannot tell the format of the output {path!r}. End its name in one of: {listed(_WRITERS)}.")
    check_writable(path, *inputs)


def check_writable(path: str, *inputs: str) -> None:
    if Path(path).is_dir() or not Path(path).parent.is_dir():
        raise UsageError(f"Cannot write {path!r}. Give a file name in a folder that exists.")
    if any(Path(path).resolve() == Path(name).resolve() for name in inputs):
        raise UsageError(f"The output {path!r} is the input file. Give another name.")


def write_rows(rows: Rows, columns: list[str], path: str | None, stdout: TextIO) -> None:
    """To stdout as JSON Lines, or to a file that appears only when it is complete."""
    if path is None:
        _write_lines(rows, stdout)
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        _WRITERS[Path(path).suffix.lower()](rows, columns, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def printable(value: Any) -> str:
    """For a terminal: one line, with no escape sequences."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", str(value))


def _write_lines(rows: Rows, file: TextIO) -> None:
    plain = (file.encoding or "utf-8").lower().replace("-", "") != "utf8"
    for row in rows:
        line = json.dumps(row, ensure_ascii=plain)
        # Some readers end a line at these too.
        file.write(re.sub("[\x85\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", line) + "\n")


def _json_lines(rows: Rows, columns: list[str], path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        _write_lines(rows, file)


def _json(rows: Rows, columns: list[str], path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.write("[")
        for index, row in enumerate(rows):
            file.write(("," if index else "") + "\n" + json.dumps(row, ensure_ascii=False))
        file.write("\n]\n")


def _flat(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


def _delimited(separator: str) -> Callable[[Rows, list[str], Path], None]:
    def inert(value: Any) -> Any:
        return "'" + value if isinstance(value, str) and FORMULA.match(value) else value

    def write(rows: Rows, columns: list[str], path: Path) -> None:
        # Excel needs the byte-order mark to read UTF-8. Quotes keep a text whole under any other separator.
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
            writer.writerow(columns)
            writer.writerows([inert(_flat(row.get(column))) for column in columns] for row in rows)

    return write


def _workbook(rows: Rows, columns: list[str], path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("rows")
    sheet.append(columns)

    def cell(value: Any, number: int) -> Any:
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

    for number, row in enumerate(rows, 1):
        if number > _SHEET_ROWS:
            raise UsageError(f"A sheet holds {_SHEET_ROWS:,} rows. Write CSV or JSON Lines instead.")
        sheet.append([cell(_flat(row.get(column)), number) for column in columns])
    workbook.save(path)


_WRITERS = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json,
    ".csv": _delimited(","),
    ".tsv": _delimited("\t"),
    ".xlsx": _workbook,
}
