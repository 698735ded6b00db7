"""Reads workbooks: it opens one with openpyxl or calamine, chooses the sheet, and turns its cells into text."""

import io
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from ...support.errors import UsageError, flag, quote_values
from ...support.log import logger
from ..columns import header_score
from ..table import ReadOptions, Sheet, SheetText, Table
from .grid import HEADER_SEARCH_ROWS, GridRow, from_grid

if TYPE_CHECKING:
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet.worksheet import Worksheet

_MAX_UNPACKED_BYTES = 2 << 30
# An xls file starts with these bytes.
OLD_OFFICE_MARK = b"\xd0\xcf\x11\xe0"
# This marks the "Strict Open XML" kind of xlsx, which openpyxl cannot read.
_STRICT_NAMESPACE = b"//purl.oclc.org/ooxml/"


def read_workbook(path: Path, options: ReadOptions) -> Table:
    try:
        sheets = _open_sheets(path)
    except UsageError:
        raise
    except Exception as error:  # the libraries pass on whatever their parsers raise
        raise UsageError(
            f"{path} is not a readable xlsx, xls or ods workbook ({error}). Save it as CSV, or unzip an archive."
        ) from error
    sheet = _choose_sheet(path, sheets, options)
    name = f"{path}, sheet {sheet.title!r}" if len(sheets) > 1 else str(path)
    return from_grid(name, _sheet_grid(path, sheet), options, "row")


def _choose_sheet(path: Path, sheets: list[Sheet], options: ReadOptions) -> Sheet:
    """Return the sheet that the options name, or else the visible one that has the best header."""
    if not sheets:
        raise UsageError(f"{path} has no sheet of cells. Save it again as xlsx or CSV.")
    wanted = options.sheet or (options.main.sheet if options.main else None)
    for sheet in sheets:
        if wanted and sheet.title.casefold() == wanted.casefold():
            return sheet
    if options.sheet is not None:
        titles = quote_values(sheet.title for sheet in sheets)
        raise UsageError(f"{path} has no sheet {options.sheet!r}. Give {flag('sheet')} one of: {titles}.")
    visible = [sheet for sheet in sheets if sheet.visible] or sheets
    if len(visible) == 1:
        return visible[0]

    def merit(sheet: Sheet) -> int:
        """Score the sheet's best header from 0 to 2. An empty sheet gets -1."""
        head = [cells for _, cells in islice(_sheet_grid(path, sheet), HEADER_SEARCH_ROWS) if cells]
        return max((min(header_score(cells, options), 2) for cells in head), default=-1)

    merits = [merit(sheet) for sheet in visible]
    best = [sheet for sheet, value in zip(visible, merits, strict=True) if value == max(merits)]
    if len(best) > 1 and max(merits) >= 0:
        raise UsageError(
            f"{path} has the sheets {quote_values(sheet.title for sheet in best)}. Choose with {flag('sheet')}."
        )
    if sum(value >= 0 for value in merits) > 1:
        logger.warning("%s: only the sheet %r was read. %s picks another.", path, best[0].title, flag("sheet"))
    return best[0]


def _sheet_grid(path: Path, sheet: Sheet) -> Iterator[GridRow]:
    try:
        for number, values in enumerate(sheet.rows(), 1):
            cells = [_as_cell(value) for value in values]
            yield number, cells if any(cells) else []
    except Exception as error:
        raise UsageError(f"{path}: the sheet {sheet.title!r} cannot be read ({error}). Save it as CSV.") from error


def _as_cell(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else SheetText.of(_as_text(value), value)


def _as_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).removesuffix(" 00:00:00")


def _open_sheets(path: Path) -> list[Sheet]:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
                raise UsageError(f"{path} unpacks to over 2 GB. Save it as CSV, which is read in a stream.")
    if needs_calamine(path):
        return calamine_sheets(path)
    # Unlike calamine, openpyxl streams, and gives each cell's number format.
    from openpyxl import load_workbook

    # Given the path, openpyxl would go by its extension.
    workbook = load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    return [Sheet(page.title, page.sheet_state == "visible", partial(_xlsx_rows, page)) for page in workbook.worksheets]


def needs_calamine(path: Path) -> bool:
    """Tell whether openpyxl cannot read this kind of workbook: xls, ods, xlsb or strict xlsx."""
    with path.open("rb") as file:
        if file.read(4) == OLD_OFFICE_MARK:
            return True
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if "xl/workbook.xml" not in names:
            return "content.xml" in names or "xl/workbook.bin" in names
        with archive.open("xl/workbook.xml") as workbook:
            return _STRICT_NAMESPACE in workbook.read(4096)


def _xlsx_rows(sheet: "Worksheet") -> Iterator[list[object]]:
    # Some writers state a wrong size, which would hide rows.
    sheet.reset_dimensions()
    return ([_xlsx_value(cell) for cell in cells] for cells in sheet.iter_rows())


def _xlsx_value(cell: "ReadOnlyCell") -> object:
    from openpyxl.utils.escape import unescape

    value = cell.value
    if value is None:
        return None
    if isinstance(value, str):
        is_error = cell.data_type == "e" and value != "#N/A"
        return SheetText.of("", value) if is_error else _with_pairs_joined(unescape(value))
    text = _as_text(value)
    # A format of zeros is how a sheet shows 1 as "01".
    if cell.data_type == "n" and value == int(value) and set(cell.number_format or "") == {"0"}:
        text = text.zfill(len(cell.number_format))
    return SheetText.of(text, value, cell.number_format)


def _with_pairs_joined(text: str) -> str:
    """Join the two halves of an emoji, which some programs escape one by one."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def calamine_sheets(path: Path) -> list[Sheet]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    def rows(title: str) -> Sequence[Sequence[object]]:
        with _panics_as_errors():
            return workbook.get_sheet_by_name(title).to_python(skip_empty_area=False)

    # Given the path, calamine would go by its extension.
    with path.open("rb") as file, _panics_as_errors():
        workbook = CalamineWorkbook.from_filelike(file)
    return [
        Sheet(sheet.name, sheet.visible == SheetVisibleEnum.Visible, partial(rows, sheet.name))
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet
    ]


@contextmanager
def _panics_as_errors() -> Iterator[None]:
    """Turn a panic of calamine's Rust code, which a damaged file can cause, into a ValueError.

    Python sees a panic as a BaseException whose class it cannot import.
    """
    try:
        yield
    except BaseException as error:
        if type(error).__name__ != "PanicException":
            raise
        raise ValueError(str(error)) from error
