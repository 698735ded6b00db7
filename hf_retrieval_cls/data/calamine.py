"""The workbooks that openpyxl cannot read: xls, xlsb, ods and strict OOXML."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from .table import Sheet

OLD_OFFICE_MARK = b"\xd0\xcf\x11\xe0"
_STRICT_NAMESPACE = b"//purl.oclc.org/ooxml/"


def needs_calamine(path: Path) -> bool:
    with path.open("rb") as file:
        if file.read(4) == OLD_OFFICE_MARK:
            return True
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if "xl/workbook.xml" not in names:
            return "content.xml" in names or "xl/workbook.bin" in names
        with archive.open("xl/workbook.xml") as workbook:
            return _STRICT_NAMESPACE in workbook.read(4096)


def calamine_sheets(path: Path) -> list[Sheet]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    def rows(title: str) -> Sequence[Sequence[object]]:
        with _panics_as_errors():
            return workbook.get_sheet_by_name(title).to_python(skip_empty_area=False)

    # Not the path, whose extension calamine would go by.
    with path.open("rb") as file, _panics_as_errors():
        workbook = CalamineWorkbook.from_filelike(file)
    return [
        Sheet(sheet.name, sheet.visible == SheetVisibleEnum.Visible, partial(rows, sheet.name))
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet
    ]


@contextmanager
def _panics_as_errors() -> Iterator[None]:
    """A damaged file can make the Rust code panic, which Python sees as a BaseException that it cannot import."""
    try:
        yield
    except BaseException as error:
        if type(error).__name__ != "PanicException":
            raise
        raise ValueError(str(error)) from error
