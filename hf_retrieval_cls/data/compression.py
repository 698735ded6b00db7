"""Text files packed with gzip, bzip2 or xz."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, cast

from ..core.errors import UsageError

COMPRESSED_SUFFIXES = (".gz", ".gzip", ".bz2", ".xz")
MAX_UNPACKED_BYTES = 1 << 30
_UNPACKERS: dict[bytes, Callable[[Path, str], object]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}


def open_unpacked(path: Path) -> BinaryIO:
    return cast(BinaryIO, (_unpacker(path) or open)(path, "rb"))


def check_unpacks(path: Path) -> None:
    """Refuse a damaged or oversized archive before any of its rows is used."""
    if _unpacker(path) is None:
        return
    try:
        with open_unpacked(path) as file:
            while file.read(1 << 20):
                if file.tell() > MAX_UNPACKED_BYTES:
                    raise UsageError(f"{path} unpacks to over 1 GB. Unpack it, and give the unpacked file.")
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise UsageError(f"{path} is a damaged archive ({error}). Download or compress it again.") from error


def _unpacker(path: Path) -> Callable[[Path, str], object] | None:
    """The content decides, since a browser may unpack a download and keep its name."""
    with path.open("rb") as file:
        start = file.read(10)
    return next((unpacker for mark, unpacker in _UNPACKERS.items() if re.match(mark, start)), None)


def format_suffix(path: Path) -> str:
    """The suffix that names the format: .csv for both a.csv and a.csv.gz."""
    name = path.stem if path.suffix.lower() in COMPRESSED_SUFFIXES else path.name
    return Path(name).suffix.lower()
