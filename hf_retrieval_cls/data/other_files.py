"""How the reading options of a run apply to its other files, such as the evaluation file and the unlabelled texts.

The options describe the main data. Each also applies to another file where it fits that file.
"""

import logging
from collections import deque
from dataclasses import replace
from os import PathLike
from pathlib import Path

from ..memory.fields import Fields
from ..support.errors import UsageError
from ..support.log import logger
from .readers.text_files import check_unpacks, is_unicode
from .readers.workbooks import has_sheet
from .sources import DataSource, open_rows
from .table import ReadOptions


def options_for(source: DataSource, main: ReadOptions, fields: Fields | None) -> ReadOptions:
    """Return the options for another source. `fields` are the main data's columns, which it uses where it has them."""
    own = ReadOptions(fields=fields or _named_fields(main))
    path = Path(source).expanduser() if isinstance(source, str | PathLike) else None
    if path is None or not path.is_file():
        return own
    check_unpacks(path)
    if main.encoding and not is_unicode(path):
        own = replace(own, encoding=main.encoding)
    if main.sheet and has_sheet(path, main.sheet):
        own = replace(own, sheet=main.sheet)
    with_layout = replace(own, separator=main.separator, header_row=main.header_row, quoting=main.quoting)
    return (
        with_layout if with_layout != own and not _is_readable(path, own) and _is_readable(path, with_layout) else own
    )


def _named_fields(options: ReadOptions) -> Fields | None:
    """Return the columns that the options name, for a run without main data."""
    text = tuple(part for name in options.text_column or [] for part in name.split(","))
    label = tuple(options.label_column.split(",")) if options.label_column else ()
    fields = Fields(text, options.pair_column, label, options.id_column)
    return None if fields == Fields(text=()) else fields


def _is_readable(path: Path, options: ReadOptions) -> bool:
    def silence(_: logging.LogRecord) -> bool:
        return False

    logger.addFilter(silence)  # the notes come when the file is really read
    try:
        deque(open_rows(path, options, labelled=False, split="train")[2], maxlen=0)
    except UsageError:
        return False
    finally:
        logger.removeFilter(silence)
    return True
