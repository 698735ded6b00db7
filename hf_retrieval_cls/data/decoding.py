"""From a text file's bytes to its lines."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

from ..core.errors import UsageError, logger
from .table import MAX_LINE_LENGTH

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SAMPLE = 1 << 20
_UNDECODED = re.compile("[\udc80-\udcff]")


def detect_encoding(path: Path, given: str | None) -> str:
    if given is not None:
        try:
            b"a".decode(given, errors="ignore")
        except LookupError as error:
            raise UsageError(f"There is no text encoding {given!r}. Give one like utf-8 or cp1252.") from error
        return given
    with path.open("rb") as file:
        sample = file.read(_SAMPLE)
        for mark, encoding in _MARKS:
            if sample.startswith(mark):
                return encoding
        even, odd = sample[0::2].count(0), sample[1::2].count(0)
        if max(even, odd) > len(sample) / 8 and min(even, odd) < max(even, odd) / 8:
            return "utf-16-be" if even > odd else "utf-16-le"
        if b"\0" in sample[:4096] and sample.count(0) > 8:
            raise UsageError(f"{path} is not a text file. Save it as CSV, JSON Lines, Parquet or xlsx.")
        # The first bytes outside ASCII decide; a later line that disagrees is reported when it is read.
        while sample and sample.isascii():
            sample = file.read(_SAMPLE)
    text = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(sample, final=len(sample) < _SAMPLE)
    broken = len(_UNDECODED.findall(text))
    if broken <= len(re.findall("[^\x00-\x7f]", text)) - broken:
        return "utf-8"
    return _legacy_encoding(path, sample)


def lines(path: Path, encoding: str) -> Iterator[str]:
    """Lines with their endings, whichever kind those are."""
    with path.open(encoding=encoding, errors="surrogateescape", newline="") as file:
        number = 0
        try:
            while line := file.readline(MAX_LINE_LENGTH + 1):
                number += 1
                if len(line) > MAX_LINE_LENGTH:
                    raise UsageError(
                        f"{path}, line {number} is over the limit of {MAX_LINE_LENGTH:,} characters. Shorten it."
                    )
                if not line.isascii() and (bad := _UNDECODED.search(line)):
                    raise UsageError(
                        f"{path}, line {number}: the byte 0x{ord(bad[0]) - 0xDC00:02x} is not valid {encoding}. "
                        "Save the file as UTF-8, or give its --encoding."
                    )
                # Files that were joined carry a mark at each seam.
                yield line.removeprefix("\ufeff")
        except UnicodeError as error:
            raise UsageError(
                f"{path} is not valid {encoding} after line {number}. Save it as UTF-8, or give its --encoding."
            ) from error


def _legacy_encoding(path: Path, sample: bytes) -> str:
    # Western text has accents here and there. Long runs of high bytes are another alphabet, which cp1252 would garble.
    high = sum(byte > 0x7F for byte in sample)
    in_runs = sum(len(run) for run in re.findall(rb"[\x80-\xff]{4,}", sample))
    if in_runs > high / 3:
        from charset_normalizer import from_bytes

        guess = from_bytes(sample[:100_000]).best()
        hint = f", perhaps {guess.encoding}" if guess else ""
        raise UsageError(f"{path} is neither Unicode nor cp1252. Give its --encoding{hint}, or save it as UTF-8.")
    logger.warning("%s is not UTF-8 and was read as cp1252. If accents look wrong, give its --encoding.", path)
    return "cp1252"
