"""CSV, TSV and their relatives."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from statistics import mode

from ...memory.inputs import MAX_TEXT_LENGTH
from ...support.errors import UsageError, logger, quote_values
from ..columns import header_score, names_text
from ..table import ReadOptions, Table
from .grid import HEADER_SEARCH_ROWS, GridRow, from_grid
from .text_files import TextFile, format_suffix

_SEPARATORS = ",;\t|"
_SAMPLE_LINES = 200
# A cell that a spreadsheet would run. Writers put an apostrophe before it, and reading takes that off again.
FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")


def read_delimited(file: TextFile, options: ReadOptions) -> Table:
    # The limit is global to the process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT_LENGTH))
    # Excel's own way to name the separator.
    declared = re.fullmatch(r'"?sep=(.)"?\s*', next(file.lines(), ""), re.IGNORECASE)
    separator = _given(options.separator) or (declared[1] if declared else _detect(file, options))

    def grid(quoting: bool) -> Iterator[GridRow]:
        return _cells(file, int(declared is not None), separator, quoting)

    quoting = options.quoting is not False
    if options.quoting is None and separator == "\t" and _quotes_are_text(grid(True), grid(False)):
        logger.warning("%s: quotes do not enclose its cells, so they were read as text.", file.path)
        quoting = False
    table = from_grid(str(file.path), grid(quoting), options)
    if quoting and len(table.columns) > 1:
        _warn_of_quoting_slips(file, table, separator)
    return table


def _given(separator: str | None) -> str | None:
    separator = "\t" if separator in ("tab", "\\t") else separator
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise UsageError(f"separator={separator!r} is not valid. Give one character, such as ';', or 'tab'.")
    return separator


def _detect(file: TextFile, options: ReadOptions) -> str:
    """The separator that yields column names; failing that, the one that yields rows of one width."""
    sample = list(islice(file.lines(), _SAMPLE_LINES))

    def merit(separator: str) -> tuple[bool, int, float]:
        rows: list[list[str]] = []
        with suppress(csv.Error):
            rows.extend(filter(any, csv.reader(sample, delimiter=separator, skipinitialspace=True)))
        if not rows:
            return False, 0, 0.0
        # A valid first row wins over texts that happen to hold column names.
        starts_with_header = names_text(rows[0], options, surely=True)
        head = rows[:1] if starts_with_header else rows[:HEADER_SEARCH_ROWS]
        names = max(header_score(row, options) for row in head)
        widths = [len(row) for row in rows]
        share = widths.count(mode(widths)) / len(widths) if mode(widths) > 1 or starts_with_header else 0.0
        # A file of one column has no separator, however many commas its texts have.
        split_header = any(len(row) > 1 and header_score(row, options) for row in head)
        return starts_with_header, names, share if split_header or not names else 0.0

    merits = {separator: merit(separator) for separator in _SEPARATORS}
    best = max(merits, key=lambda separator: merits[separator])
    _, names, share = merits[best]
    if share == 0 and names < 2:
        return "\x1f"
    rivals = [separator for separator in merits if merits[separator] == merits[best]]
    if len(rivals) > 1 and share == 1:
        if "\t" in rivals and format_suffix(file.path) in (".tsv", ".tab"):
            return "\t"
        raise UsageError(f"{file.path} splits evenly at both {rivals[0]!r} and {rivals[1]!r}. Choose with --separator.")
    return best


def _cells(file: TextFile, skipped: int, separator: str, quoting: bool) -> Iterator[GridRow]:
    reader = csv.reader(
        islice(file.lines(), skipped, None),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
        skipinitialspace=separator != " ",
        strict=True,
    )
    start = skipped + 1
    try:
        for cells in reader:
            # Ctrl-Z ends files from some Windows tools.
            yield start, [] if cells == ["\x1a"] else [_unguarded(cell) for cell in cells]
            start = skipped + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            problem = f"a cell is over the limit of {MAX_TEXT_LENGTH:,} characters. Shorten it, or close its quote."
        else:
            problem = (
                'a quote is not closed, or text follows its end. Write a quote inside a quoted cell as "", '
                "or give --no-quoting if quotes are ordinary text in this file."
            )
        raise UsageError(f"{file.path}, line {start}: {problem}") from error


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def _quotes_are_text(quoted: Iterator[GridRow], literal: Iterator[GridRow]) -> bool:
    """Many TSV writers never quote. Then a text that opens with a quote breaks the file, or swallows the next rows."""
    try:
        if not any("\t" in cell and "\n" in cell for _, cells in quoted for cell in cells):
            return False
    except UsageError:
        pass
    widths = {len(cells) for _, cells in literal if len(cells) > 1}
    return len(widths) == 1


def _warn_of_quoting_slips(file: TextFile, table: Table, separator: str) -> None:
    """A missing or a stray quote can leave valid CSV, so these signs of one are no proof."""
    # Unlike the reader of the rows, this one keeps the space that follows a comma in prose.
    reader = csv.reader(file.lines(), delimiter=separator)
    width = len(table.columns)
    start = 1
    usual_shape = (width, False)
    uneven = []
    merged = []
    with suppress(csv.Error):
        for cells in reader:
            shape = len(cells), separator in ",;" and any(re.fullmatch(r" .*\S", cell) for cell in cells[1:])
            if start == table.header_number:
                usual_shape = shape
            elif start > table.header_number and "".join(cells).strip():
                if reader.line_num > start and _reads_as_rows(separator.join(cells), separator, width):
                    merged.append(start)
                elif shape != usual_shape and not usual_shape[1]:
                    uneven.append(start)
            start = reader.line_num + 1
    if uneven:
        logger.warning(
            "%s, line %s: the cells do not line up with the header. If a text there contains %r, put it in quotes.",
            *(table.name, quote_values(uneven), separator),
        )
    if merged:
        logger.warning(
            "%s, line %s: a quoted cell runs over lines that look like rows. If they are, give --no-quoting.",
            *(table.name, quote_values(merged)),
        )


def _reads_as_rows(record: str, separator: str, width: int) -> bool:
    lines = record.splitlines()
    # Prose has a space after a comma, and a greeting ends in one.
    if f"{separator} " in record or (width == 2 and lines[0].endswith(separator)):
        return False
    return all(line.count(separator) == width - 1 for line in lines if line)
