"""Reads text files: it unpacks and decodes one, and finds the separator and the quoting of CSV and its relatives."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import BinaryIO

from ...memory.inputs import MAX_TEXT_LENGTH
from ...support import UsageError, flag, logger, quote_values
from ..columns import HEADER_SEARCH_ROWS, GridRow, from_grid, header_score, names_text
from ..table import ReadOptions, Table

MAX_LINE_LENGTH = 10_000_000
MAX_UNPACKED_BYTES = 1 << 30
_UNPACKERS = {".gz": gzip, ".gzip": gzip, ".bz2": bz2, ".xz": lzma}
# The encoding is detected from this much of a file.
_SAMPLE_BYTES = 64 << 20
# "surrogateescape" turns each byte that it cannot decode into one of these characters.
_UNDECODED = re.compile("[\udc80-\udcff]")
DELIMITED = (".csv", ".tsv", ".tab", ".psv")
MAIL_SUFFIXES = (".eml", ".mbox", ".mbx")
_ENVELOPE = re.compile(r"\s*From \S*(?P<date> .*\d:\d\d.* \d{4})?.*\n+[\w-]+:", re.ASCII)
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")
_SEPARATORS = ",;\t|"
# A file of one column is read with this control character as its separator, since texts do not hold it.
_NO_SEPARATOR = "\x1f"
# Ctrl-Z ends files from some Windows tools.
_END_OF_FILE = "\x1a"
_SAMPLE_LINES = 200
_STRAY_QUOTE = re.compile(r' *"(?!(?:[^"]|"")*+"$)')
# Matches a cell that a spreadsheet would run. Writers put an apostrophe before it, which reading takes off.
FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")


class TextFile:
    """A text file, compressed or not, whose lines can be read any number of times."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        with open_unpacked(path) as file:
            sample = file.read(_SAMPLE_BYTES)
        if sample.startswith((b"\x1f\x8b", b"BZh9", b"\xfd7zXZ")):
            raise UsageError(f"{path} is compressed. Unpack it, or end its name in .gz, .bz2 or .xz.")
        self.path = path
        self.encoding = options.encoding or detect_encoding(str(path), sample, options)
        try:
            self.start = sample[:65_536].decode(self.encoding, errors="ignore").lstrip("\ufeff \r\n")
        except (LookupError, UnicodeError) as error:
            raise UsageError(f"There is no text encoding {self.encoding!r}. Give one like utf-8 or cp1252.") from error

    def lines(self, limit: int = MAX_LINE_LENGTH) -> Iterator[str]:
        """Yield the lines with their endings, whichever kind those are."""
        path = self.path
        number = 0
        fix = f"Save the file as UTF-8, or give its {flag('encoding')}."
        try:
            with io.TextIOWrapper(open_unpacked(path), self.encoding, "surrogateescape", newline="") as file:
                for number, line in enumerate(iter(partial(file.readline, limit + 1), ""), 1):
                    if len(line) > limit:
                        raise UsageError(
                            f"{path}, line {number} is over the limit of {limit:,} characters. Shorten it."
                        )
                    if not line.isascii() and (undecoded := _UNDECODED.search(line)):
                        fault = f"the byte 0x{ord(undecoded[0]) - 0xDC00:02x} is not valid {self.encoding}"
                        raise UsageError(f"{path}, line {number}: {fault}. {fix}")
                    yield line.removeprefix("\ufeff")  # files that were joined carry a byte-order mark at each seam
        except UnicodeError as error:
            raise UsageError(f"{path} is not valid {self.encoding} after line {number}. {fix}") from error

    def whole(self, limit: int) -> str:
        text = io.StringIO(newline="")
        for line in self.lines(max(limit, MAX_LINE_LENGTH)):
            text.write(line)
            if text.tell() > limit:
                raise UsageError(f"{self.path} is over the limit of {limit:,} characters. Shorten it.")
        return text.getvalue()


def detect_encoding(place: str, sample: bytes, options: ReadOptions) -> str:
    """Return the encoding of some bytes. Unless they are Unicode, that of the run's main data comes before a guess."""
    import chardet

    # Rarer encodings are left out, as they win over cp1252 on a few accents. Shift JIS proper has no backslash.
    encoding = chardet.detect(
        sample,
        max_bytes=_SAMPLE_BYTES,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        exclude_encodings=["shift_jis_2004"],
        compat_names=False,
    )["encoding"]
    # UTF-8 is the superset of ASCII, for which chardet has no name when it holds control characters.
    if encoding is None or encoding == "ascii":
        return "utf-8"
    if encoding.startswith("utf"):
        return encoding
    if options.main and options.main.encoding:
        return options.main.encoding
    logger.warning(f"{place} is not UTF-8 and was read as {encoding}. If it looks wrong, give its {flag('encoding')}.")
    return encoding


def open_unpacked(path: Path) -> BinaryIO:
    return _UNPACKERS.get(path.suffix.lower(), io).open(path, "rb")


def check_unpacks(path: Path) -> None:
    """Refuse a damaged or oversized archive before any of its rows is used."""
    if path.suffix.lower() not in _UNPACKERS:
        return
    try:
        with open_unpacked(path) as file:
            while file.read(1 << 20):
                if file.tell() > MAX_UNPACKED_BYTES:
                    raise UsageError(f"{path} unpacks to over 1 GB. Unpack it, and give the unpacked file.")
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise UsageError(
            f"{path} is a damaged archive ({error}). Download it again, or if it is unpacked already, take "
            f"{path.suffix} off its name."
        ) from error


def format_suffix(path: Path) -> str:
    """Return the suffix that names the format, which is .csv for both a.csv and a.csv.gz."""
    name = path.stem if path.suffix.lower() in _UNPACKERS else path.name
    return Path(name).suffix.lower()


def is_mailbox(path: Path) -> bool:
    """Say whether a file starts as a mailbox does. Under another name, it needs the usual date in that line."""
    with open_mail(path) as file:
        found = _ENVELOPE.match(file.read(1024))
    return found is not None and (found["date"] is not None or format_suffix(path) in MAIL_SUFFIXES)


def open_mail(path: Path) -> io.TextIOWrapper:
    """Open a file without an editor's byte-order mark and line endings. Each mail's own charset is left undecoded."""
    with open_unpacked(path) as file:
        is_wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    if is_wide:
        return io.TextIOWrapper(open_unpacked(path), "utf-16", "replace")
    return io.TextIOWrapper(open_unpacked(path), "utf-8-sig", "surrogateescape")


def read_text(file: TextFile, options: ReadOptions, *, labelled: bool) -> Table:
    """Read a table. Unless its name or the options say that it is one, it may have fastText's lines, or bare texts."""
    is_described = options.separator or options.text_column or options.header_row is not None
    if is_described or format_suffix(file.path) in DELIMITED:
        return _read_delimited(file, options)
    first = next(filter(str.strip, file.lines()), "")
    if _FASTTEXT_LABEL.search(first):
        rows = ((_FASTTEXT_LABEL.sub("", line), _FASTTEXT_LABEL.findall(line)) for line in file.lines())
        return Table(str(file.path), ["text", "label"], enumerate(rows, 1))
    # Excel saves "Unicode Text" as tab-separated .txt.
    if labelled or ("\t" in first and header_score(first.split("\t"), options)):
        return _read_delimited(file, options)
    # A blank line is a row too, so that output lines match input lines.
    return Table(str(file.path), ["text"], enumerate(([line] for line in file.lines()), 1))


def _read_delimited(file: TextFile, options: ReadOptions) -> Table:
    # The limit is global to the process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT_LENGTH))
    # A first line such as "sep=;" is Excel's own way to name the separator.
    declaration = re.fullmatch(r'"?sep=(.)"?\s*', next(file.lines(), ""), re.IGNORECASE)
    skipped_lines = 1 if declaration else 0
    separator = _checked_separator(options) or (declaration[1] if declaration else _detect_separator(file, options))
    quoting = options.quoting is not False
    may_be_unquoted = separator == "\t" or (options.main is not None and options.main.quoting is False)
    if options.quoting is None and may_be_unquoted and _quotes_are_text(file, separator):
        logger.warning("%s: quotes do not enclose its cells, so they were read as text.", file.path)
        quoting = False
    table = from_grid(str(file.path), _read_cells(file, skipped_lines, separator, quoting), options)
    table.separator = separator if len(table.columns) > 1 else None
    if quoting and len(table.columns) > 1:
        _warn_of_quoting_slips(file, table, separator)
    return table


def _checked_separator(options: ReadOptions) -> str:
    separator = "\t" if options.separator in ("tab", "\\t") else options.separator
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise UsageError(f"separator={separator!r} is not valid. Give one character, such as ';', or 'tab'.")
    return separator or ""


def _detect_separator(file: TextFile, options: ReadOptions) -> str:
    """Return the separator that yields column names, or failing that, the one that yields rows of one width."""
    sample = list(islice(file.lines(), _SAMPLE_LINES))
    of_main = _checked_separator(options.main) if options.main else ""
    merits = {separator: _separator_merit(sample, separator, options) for separator in of_main + _SEPARATORS}
    best = max(merits, key=lambda separator: merits[separator])
    _, score, even_share = merits[best]
    if even_share == 0 and score < 2:
        return _NO_SEPARATOR
    rivals = [separator for separator in merits if merits[separator] == merits[best]]
    if len(rivals) > 1 and even_share == 1 and best != of_main:
        if "\t" in rivals and format_suffix(file.path) in (".tsv", ".tab"):
            return "\t"
        raise UsageError(
            f"{file.path} splits evenly at both {rivals[0]!r} and {rivals[1]!r}. Choose with {flag('separator')}."
        )
    return best


def _separator_merit(sample: list[str], separator: str, options: ReadOptions) -> tuple[bool, int, float]:
    """Return whether the first row is a header, the best header's score, and the share of rows of the usual width."""
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(filter(any, csv.reader(sample, delimiter=separator, skipinitialspace=True)))
    if not rows:
        return False, 0, 0.0
    # A valid first row wins over texts that happen to hold column names.
    starts_with_header = names_text(rows[0], options)
    head = rows[:1] if starts_with_header else rows[:HEADER_SEARCH_ROWS]
    score = max(header_score(row, options) for row in head)
    widths = [len(row) for row in rows]
    # A file of one column has no separator, however many commas its texts have.
    splits_header = not score or any(len(row) > 1 and header_score(row, options) for row in head)
    is_table = splits_header and (mode(widths) > 1 or starts_with_header)
    return starts_with_header, score, widths.count(mode(widths)) / len(widths) if is_table else 0.0


def _read_cells(file: TextFile, skipped_lines: int, separator: str, quoting: bool) -> Iterator[GridRow]:
    reader = csv.reader(
        islice(file.lines(), skipped_lines, None),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
        skipinitialspace=separator != " ",
        strict=True,
    )
    start = skipped_lines + 1
    try:
        for cells in reader:
            unescaped = [cell.removeprefix("'") if FORMULA.match(cell) else cell for cell in cells]
            yield start, [] if cells == [_END_OF_FILE] else unescaped
            start = skipped_lines + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            problem = f"a cell is over the limit of {MAX_TEXT_LENGTH:,} characters. Shorten it, or close its quote."
        else:
            problem = (
                'a quote is not closed, or text follows its end. Write a quote inside a quoted cell as "", '
                f"or give {flag('quoting', False)} if quotes are ordinary text in this file."
            )
        raise UsageError(f"{file.path}, line {start}: {problem}") from error


def _quotes_are_text(file: TextFile, separator: str) -> bool:
    """Tell whether every line is a whole row, and some cell opens with a quote that does not enclose it.

    Many TSV writers never quote. Then a text that opens with a quote would break the file, or swallow the next rows.
    """
    widths: set[int] = set()
    has_stray_quote = False
    for line in filter(str.strip, file.lines()):
        cells = line.rstrip("\r\n").split(separator)
        if widths or len(cells) > 1:  # a title may stand above the table
            widths.add(len(cells))
        if len(widths) > 1:
            return False
        has_stray_quote = has_stray_quote or any(map(_STRAY_QUOTE.match, cells))
    return has_stray_quote


def _warn_of_quoting_slips(file: TextFile, table: Table, separator: str) -> None:
    """Warn of signs of a missing or a stray quote. Either can leave valid CSV, so the signs are no proof."""
    # Unlike the reader of the rows, this one keeps the space that follows a comma in prose.
    reader = csv.reader(file.lines(), delimiter=separator)
    width = header_width = len(table.columns)
    header_is_spaced = False
    start = 1
    uneven = []
    merged = []
    with suppress(csv.Error):
        for cells in reader:
            is_spaced = separator in ",;" and any(re.fullmatch(r" .*\S", cell) for cell in cells[1:])
            if start == table.header_number:
                header_width = len(cells)
                header_is_spaced = is_spaced
            elif start > table.header_number and "".join(cells).strip():
                if reader.line_num > start and _reads_as_rows(separator.join(cells), separator, width):
                    merged.append(start)
                elif not header_is_spaced and (is_spaced or len(cells) != header_width):
                    uneven.append(start)
            start = reader.line_num + 1
    if uneven:
        fault = f"the cells do not line up with the header. If a text there contains {separator!r}, put it in quotes."
        logger.warning("%s, line %s: %s", table.name, quote_values(uneven), fault)
    if merged:
        fault = f"a quoted cell runs over lines that look like rows. If they are, give {flag('quoting', False)}."
        logger.warning("%s, line %s: %s", table.name, quote_values(merged), fault)


def _reads_as_rows(record: str, separator: str, width: int) -> bool:
    """Tell whether each line of a record that spans several lines could be a row of its own."""
    lines = record.splitlines()
    # Prose has a space after a comma, and a greeting ends in one.
    is_prose = f"{separator} " in record or (width == 2 and lines[0].endswith(separator))
    return not is_prose and all(line.count(separator) == width - 1 for line in lines if line)
