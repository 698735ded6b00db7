"""Plain text files: unpacking, the encoding, their lines, and fastText's labels within a line."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, cast

from ...support.errors import UsageError, flag
from ...support.log import logger
from ..table import ReadOptions, Table

_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")
MAX_LINE_LENGTH = 10_000_000
MAX_UNPACKED_BYTES = 1 << 30
_UNPACKERS: dict[str, Callable[[Path, str], object]] = {
    ".gz": gzip.open,
    ".gzip": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
# The encoding is detected from this much of a file.
_SAMPLE_BYTES = 64 << 20
# "surrogateescape" turns each byte that it cannot decode into one of these characters.
_UNDECODED = re.compile("[\udc80-\udcff]")


class TextFile:
    """A text file, compressed or not, whose lines can be read any number of times."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        with open_unpacked(path) as file:
            sample = file.read(_SAMPLE_BYTES)
        self.path = path
        self.encoding = options.encoding or detect_encoding(str(path), sample, options)
        try:
            self.start = sample[:65_536].decode(self.encoding, errors="ignore").lstrip("\ufeff \r\n")
        except (LookupError, UnicodeError) as error:
            raise UsageError(f"There is no text encoding {self.encoding!r}. Give one like utf-8 or cp1252.") from error

    def lines(self, limit: int = MAX_LINE_LENGTH) -> Iterator[str]:
        """Yield the lines with their endings, whichever kind those are."""
        number = 0
        try:
            with io.TextIOWrapper(open_unpacked(self.path), self.encoding, "surrogateescape", newline="") as file:
                while line := file.readline(limit + 1):
                    number += 1
                    if len(line) > limit:
                        raise UsageError(
                            f"{self.path}, line {number} is over the limit of {limit:,} characters. Shorten it."
                        )
                    undecoded = None if line.isascii() else _UNDECODED.search(line)
                    if undecoded:
                        byte = ord(undecoded[0]) - 0xDC00
                        fault = f"the byte 0x{byte:02x} is not valid {self.encoding}"
                        raise UsageError(f"{self.path}, line {number}: {fault}. {_fix()}")
                    # Files that were joined carry a byte-order mark at each seam.
                    yield line.removeprefix("\ufeff")
        except UnicodeError as error:
            raise UsageError(f"{self.path} is not valid {self.encoding} after line {number}. {_fix()}") from error

    def whole(self, limit: int) -> str:
        lines = []
        length = 0
        for line in self.lines(max(limit, MAX_LINE_LENGTH)):
            lines.append(line)
            length += len(line)
            if length > limit:
                raise UsageError(f"{self.path} is over the limit of {limit:,} characters. Shorten it.")
        return "".join(lines)


def _fix() -> str:
    return f"Save the file as UTF-8, or give its {flag('encoding')}."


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
    opener = _UNPACKERS.get(path.suffix.lower(), open)
    return cast(BinaryIO, opener(path, "rb"))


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


def is_fasttext(first_line: str) -> bool:
    return _FASTTEXT_LABEL.search(first_line) is not None


def read_fasttext(file: TextFile) -> Table:
    rows = ((_FASTTEXT_LABEL.sub("", line), _FASTTEXT_LABEL.findall(line)) for line in file.lines())
    return Table(str(file.path), ["text", "label"], enumerate(rows, 1))
