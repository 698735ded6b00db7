"""Parquet files and xlsx workbooks."""

import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..core.errors import UsageError, listed, logger
from .columns import header_score
from .in_memory import with_class_names
from .options import ReadOptions
from .table import HEADER_SEARCH_ROWS, NumberedCells, Table, from_grid

_MAX_UNPACKED_BYTES = 2 << 30


def read_parquet(path: Path, options: ReadOptions) -> Table:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    def damaged(error: Exception) -> UsageError:
        return UsageError(f"{path} is not a readable Parquet file ({error}). Export it again.")

    def rows() -> Iterator[dict[str, Any]]:
        try:
            for batch in file.iter_batches(1024):
                yield from batch.to_pylist()
        except (pyarrow.ArrowException, OSError) as error:
            raise damaged(error) from error

    try:
        file = ParquetFile(path)
    except (pyarrow.ArrowException, OSError) as error:
        raise damaged(error) from error
    # Where the datasets library keeps the names of a ClassLabel.
    info = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", b"{}")).get("info", {})
    features = info.get("features", {}).items()
    names = {column: item["names"] for column, item in features if isinstance(item, dict) and "names" in item}
    return Table(str(path), file.schema_arrow.names, enumerate(with_class_names(rows(), names), 1), "row")


def read_workbook(path: Path, options: ReadOptions) -> Table:
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked <= _MAX_UNPACKED_BYTES:
            # An open file, because openpyxl goes by a path's extension.
            file = path.open("rb")
            workbook = load_workbook(file, read_only=True, data_only=True)
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        raise UsageError(f"{path} is not a readable xlsx workbook ({error}). Save it again as xlsx or CSV.") from error
    if unpacked > _MAX_UNPACKED_BYTES:
        raise UsageError(f"{path} unpacks to over 2 GB. Save it as CSV, which is read in a stream.")
    sheet = _choose_sheet(path, workbook.worksheets, options)

    def grid() -> Iterator[NumberedCells]:
        with file:
            yield from _grid(path, sheet)

    name = f"{path}, sheet {sheet.title!r}" if len(workbook.worksheets) > 1 else str(path)
    return from_grid(name, grid(), options, "row")


def _choose_sheet(path: Path, sheets: list[Any], options: ReadOptions) -> Any:
    titles = [sheet.title for sheet in sheets]
    if options.sheet is not None:
        for sheet in sheets:
            if sheet.title.casefold() == options.sheet.casefold():
                return sheet
        raise UsageError(f"{path} has no sheet {options.sheet!r}. Give --sheet one of: {listed(titles)}.")
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
    if len(visible) == 1:
        return visible[0]

    def merit(sheet: Any) -> int:
        head = [cells for _, cells in _grid(path, sheet, HEADER_SEARCH_ROWS) if any(cells)]
        return max((min(header_score(cells, options), 2) for cells in head), default=-1)

    merits = [merit(sheet) for sheet in visible]
    best = [sheet for sheet, value in zip(visible, merits, strict=True) if value == max(merits)]
    if len(best) > 1 and max(merits) >= 0:
        raise UsageError(f"{path} has the sheets {listed(sheet.title for sheet in best)}. Choose with --sheet.")
    if sum(value >= 0 for value in merits) > 1:
        logger.warning("%s: only the sheet %r was read. --sheet picks another.", path, best[0].title)
    return best[0]


def _grid(path: Path, sheet: Any, last_row: int | None = None) -> Iterator[NumberedCells]:
    # Some writers state a wrong size, which would hide rows.
    sheet.reset_dimensions()
    try:
        for number, cells in enumerate(sheet.iter_rows(max_row=last_row), 1):
            yield number, [_as_shown(cell) for cell in cells]
    except Exception as error:
        raise UsageError(f"{path}: the sheet {sheet.title!r} is damaged ({error}). Save it again.") from error


def _as_shown(cell: Any) -> str:
    """The cell as a CSV export would have it."""
    from openpyxl.utils.escape import unescape

    value = cell.value
    if value is None or (cell.data_type == "e" and value != "#N/A"):
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and value == int(value):
        # A format of zeros is how a sheet shows 1 as "01".
        pattern = cell.number_format or ""
        return str(int(value)).zfill(len(pattern) if set(pattern) == {"0"} else 0)
    return unescape(value) if isinstance(value, str) else str(value).removesuffix(" 00:00:00")
