"""Reads workbooks: it chooses the sheet, and turns its cells into text.

openpyxl reads xlsx, since only it gives each cell's number format. calamine reads the kinds that openpyxl cannot.
"""

import io
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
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
    rows: Callable[[], Iterable[Sequence[object]]]  # the values, from the first row on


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
        raise UsageError(
            f"{path} has the sheets {quote_values(sheet.title for sheet in best)}. Choose with {flag('sheet')}."
        )
    if sum(value >= 0 for value in merits) > 1:
        logger.warning("%s: only the sheet %r was read. %s picks another.", path, best[0].title, flag("sheet"))
    return best[0]


def _sheet_grid(path: Path, sheet: Sheet) -> Iterator[GridRow]:
    with _refusing_damage(path):
        for number, values in enumerate(sheet.rows(), 1):
            cells = [_as_cell(value) for value in values]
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

    # Given the path, openpyxl would go by its extension.
    workbook = load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    return [Sheet(page.title, page.sheet_state == "visible", partial(_xlsx_rows, page)) for page in workbook.worksheets]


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
        if cell.data_type == "e" and value != "#N/A":
            return SheetText.of("", value)
        # This joins the two halves of an emoji, which some programs escape one by one.
        return unescape(value).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    text = _as_text(value)
    # A format of zeros is how a sheet shows 1 as "01".
    if cell.data_type == "n" and value == int(value) and set(cell.number_format or "") == {"0"}:
        text = text.zfill(len(cell.number_format))
    return SheetText.of(text, value, cell.number_format)


def _calamine_sheets(path: Path) -> list[Sheet]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    def rows(title: str) -> Sequence[Sequence[object]]:
        return workbook.get_sheet_by_name(title).to_python(skip_empty_area=False)

    # Given the path, calamine would go by its extension.
    with path.open("rb") as file:
        workbook = CalamineWorkbook.from_filelike(file)
    return [
        Sheet(sheet.name, sheet.visible == SheetVisibleEnum.Visible, partial(rows, sheet.name))
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet
    ]
