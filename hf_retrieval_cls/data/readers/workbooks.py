"""Reads workbooks: it chooses the sheet, and turns its cells into text.

openpyxl reads xlsx, since only it gives each cell's number format. calamine reads the kinds that openpyxl cannot.
"""

import io
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...support import UsageError, flag, logger, quote_values
from ..columns import HEADER_SEARCH_ROWS, GridRow, from_grid, header_score
from ..table import ReadOptions, SheetText, Table

if TYPE_CHECKING:
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet.worksheet import Worksheet

_MAX_UNPACKED_BYTES = 2 << 30
_INDEX = "xl/workbook.xml"
# This marks the "Strict Open XML" kind of xlsx, which openpyxl cannot read.
_STRICT_NAMESPACE = b"//purl.oclc.org/ooxml/"


class Sheet(NamedTuple):
    title: str
    visible: bool
    rows: Callable[[], Iterable[list[str]]]  # the cells, from the first row on


def read_workbook(path: Path, options: ReadOptions) -> Table:
    with _refusing_damage(path):
        sheets = _openpyxl_sheets(path) if _is_usual_xlsx(path) else _calamine_sheets(path)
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
        titles = quote_values(sheet.title for sheet in best)
        raise UsageError(f"{path} has the sheets {titles}. Choose with {flag('sheet')}.")
    if sum(value >= 0 for value in merits) > 1:
        logger.warning("%s: only the sheet %r was read. %s picks another.", path, best[0].title, flag("sheet"))
    return best[0]


def _sheet_grid(path: Path, sheet: Sheet) -> Iterator[GridRow]:
    with _refusing_damage(path):
        for number, cells in enumerate(sheet.rows(), 1):
            yield number, cells if any(cells) else []


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    """Word whatever the libraries' parsers raise. A panic of calamine's Rust code is not even an Exception."""
    try:
        yield
    except (UsageError, GeneratorExit, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:
        raise UsageError(
            f"{path} is not a readable xlsx, xls or ods workbook ({error}). Save it as CSV, or unzip an archive."
        ) from error


def _as_cell(value: object, number_format: str | None = None) -> str:
    if isinstance(value, str):
        return value
    text = str(value).removesuffix(" 00:00:00")
    if isinstance(value, bool):
        text = text.upper()
    elif isinstance(value, int | float) and value % 1 == 0:
        # A format of zeros is how a sheet shows 1 as "01".
        text = str(int(value)).zfill(len(number_format) if number_format and set(number_format) == {"0"} else 0)
    return SheetText.of(text, value, number_format)


def _is_usual_xlsx(path: Path) -> bool:
    """Tell an xlsx file from xls, ods, xlsb and strict xlsx, and refuse an archive that is too large to unpack."""
    with path.open("rb") as file:
        if file.read(2) != b"PK":  # an xls file may have a zip archive inside it
            return False
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
            raise UsageError(f"{path} unpacks to over 2 GB. Save it as CSV, which is read in a stream.")
        return _INDEX in archive.namelist() and _STRICT_NAMESPACE not in archive.read(_INDEX)


def _openpyxl_sheets(path: Path) -> list[Sheet]:
    from openpyxl import load_workbook
    from openpyxl.utils.escape import unescape

    def text(cell: "ReadOnlyCell") -> str:
        if not isinstance(cell.value, str):
            return "" if cell.value is None else _as_cell(cell.value, cell.number_format)
        if cell.data_type == "e" and cell.value != "#N/A":
            return SheetText.of("", cell.value)
        # This joins the two halves of an emoji, which some programs escape one by one.
        return unescape(cell.value).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")

    def rows(page: "Worksheet") -> Iterator[list[str]]:
        page.reset_dimensions()  # some writers state a wrong size, which would hide rows
        return (list(map(text, cells)) for cells in page.iter_rows())

    # Given the path, openpyxl would go by its extension.
    workbook = load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    return [Sheet(page.title, page.sheet_state == "visible", partial(rows, page)) for page in workbook.worksheets]


def _calamine_sheets(path: Path) -> list[Sheet]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    def rows(title: str) -> Iterator[list[str]]:
        return (list(map(_as_cell, row)) for row in workbook.get_sheet_by_name(title).to_python(skip_empty_area=False))

    # Given the path, calamine would go by its extension.
    with path.open("rb") as file:
        workbook = CalamineWorkbook.from_filelike(file)
    return [
        Sheet(sheet.name, sheet.visible == SheetVisibleEnum.Visible, partial(rows, sheet.name))
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet
    ]
