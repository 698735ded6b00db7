"""Our own form of an uploaded table: a JSON line with its columns, and then one with the cells of each row."""

import json
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time
from pathlib import Path
from typing import BinaryIO

from ...support import json_text
from ..table import SheetText, Table

_MOMENTS = {"date": date, "datetime": datetime, "time": time}


def write_stored(columns: list[str], rows: Iterable[Sequence[object]], file: BinaryIO) -> None:
    file.write(f"{json_text(columns)}\n".encode())
    file.writelines(f"{json_text(list(map(_record, cells)))}\n".encode() for cells in rows)


def read_stored(path: Path) -> Table:
    columns, *rows = map(json.loads, path.read_bytes().splitlines())
    return Table(str(path), columns, enumerate(([_cell(*record) for record in row] for row in rows), 1), "row")


def _record(cell: object) -> list[object]:
    """Keep beside a workbook's text what a download needs to write its number or date again."""
    if isinstance(cell, SheetText):
        return [str(cell), cell.value, type(cell.value).__name__, cell.number_format]
    return [cell.tolist() if hasattr(cell, "tolist") else cell]


def _cell(cell: object, value: object = None, kind: str | None = None, number_format: str | None = None) -> object:
    if kind is None:
        return cell
    if kind in _MOMENTS:
        value = _MOMENTS[kind].fromisoformat(str(value))  # type: ignore[attr-defined]
    return SheetText.of(str(cell), value, number_format)
