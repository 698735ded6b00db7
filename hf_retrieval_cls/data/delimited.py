"""CSV, TSV and their relatives."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ..core.errors import UsageError, logger
from .columns import header_score
from .decoding import detect_encoding, lines
from .options import ReadOptions
from .table import HEADER_SEARCH_ROWS, MAX_CELL_LENGTH, NumberedCells, Table, from_grid

_SEPARATORS = ",;\t|"
_SAMPLE_LINES = 200
# A cell that a spreadsheet would run. Writers put an apostrophe before it, and reading takes that off again.
FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")


def read_delimited(path: Path, options: ReadOptions) -> Table:
    encoding = detect_encoding(path, options.encoding)
    sample = list(islice(lines(path, encoding), _SAMPLE_LINES))
    # Excel's own way to name the separator.
    declared = re.fullmatch(r'"?sep=(.)"?\s*', sample[0], re.IGNORECASE) if sample else None
    skip = int(declared is not None)
    separator = _given(options.separator) or (declared[1] if declared else _detect(path, sample, options))
    # The limit is global to the process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_LENGTH))

    def grid(quoting: bool) -> Iterator[NumberedCells]:
        return _cells(path, islice(lines(path, encoding), skip, None), skip, separator, quoting)

    quoting = options.quoting is not False
    if options.quoting is None and separator == "\t" and _quotes_are_text(grid(True), grid(False)):
        logger.warning("%s: quotes do not enclose its cells, so they were read as text.", path)
        quoting = False
    return from_grid(str(path), grid(quoting), options)


def _given(separator: str | None) -> str | None:
    separator = "\t" if separator in ("tab", "\\t") else separator
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise UsageError(f"separator={separator!r} is not valid. Give one character, such as ';', or 'tab'.")
    return separator


def _detect(path: Path, sample: list[str], options: ReadOptions) -> str:
    """The separator that yields column names; failing that, the one that yields rows of one width."""

    def merit(separator: str) -> tuple[int, float]:
        rows: list[list[str]] = []
        with suppress(csv.Error):
            for row in csv.reader(sample, delimiter=separator, skipinitialspace=True):
                rows += [row] if any(row) else []
        names = max((header_score(row, options) for row in rows[:HEADER_SEARCH_ROWS]), default=0)
        widths = [len(row) for row in rows]
        usual = max(set(widths), key=widths.count, default=1)
        share = widths.count(usual) / len(widths) if usual > 1 else 0.0
        # A file of one column has no separator, however many commas its texts have.
        split_header = any(len(row) > 1 and header_score(row, options) for row in rows[:HEADER_SEARCH_ROWS])
        return names, share if split_header or not names else 0.0

    merits = {separator: merit(separator) for separator in _SEPARATORS}
    best = max(merits, key=lambda separator: merits[separator])
    if merits[best][1] == 0 and merits[best][0] < 2:
        return "\x1f"
    rivals = [separator for separator in merits if merits[separator] == merits[best]]
    if len(rivals) > 1 and merits[best][1] == 1:
        if "\t" in rivals and path.suffix.lower() in (".tsv", ".tab"):
            return "\t"
        raise UsageError(f"{path} splits evenly at both {rivals[0]!r} and {rivals[1]!r}. Choose with --separator.")
    return best


def _cells(path: Path, source: Iterable[str], skipped: int, separator: str, quoting: bool) -> Iterator[NumberedCells]:
    reader = csv.reader(
        source,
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
            problem = f"a cell is over the limit of {MAX_CELL_LENGTH:,} characters. Shorten it, or close its quote."
        else:
            problem = (
                'a quote is not closed, or text follows its end. Write a quote inside a quoted cell as "", '
                "or give --no-quoting if quotes are ordinary text in this file."
            )
        raise UsageError(f"{path}, line {start}: {problem}") from error


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def _quotes_are_text(quoted: Iterator[NumberedCells], literal: Iterator[NumberedCells]) -> bool:
    """Many TSV writers never quote. Then a text that opens with a quote breaks the file, or swallows the next rows."""
    try:
        if not any("\t" in cell and "\n" in cell for _, cells in quoted for cell in cells):
            return False
    except UsageError:
        pass
    widths = {len(cells) for _, cells in literal if len(cells) > 1}
    return len(widths) == 1
