"""Checksums that catch damage and mix-ups. They are no defence against tampering."""

import zlib
from pathlib import Path

from .errors import UsageError


def file_checksum(path: Path) -> str:
    """The size and the CRC-32. JSON counts without carriage returns, which git adds on Windows."""
    is_text, size, crc = path.suffix in (".json", ".jsonl"), 0, 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            if is_text:
                block = block.replace(b"\r", b"")
            size, crc = size + len(block), zlib.crc32(block, crc)
    return f"{size}:{crc:08x}"


def verify_file(path: Path, expected: str, fix: str) -> None:
    if not path.is_file():
        raise UsageError(f"{path} is missing. {fix}")
    size, wanted = path.stat().st_size, int(expected.split(":")[0])
    if size < wanted:
        raise UsageError(f"{path} is cut off or replaced: it has {size:,} bytes, not {wanted:,}. {fix}")
    if file_checksum(path) != expected:
        raise UsageError(f"{path} is damaged or replaced: its checksum is not the one it was saved with. {fix}")
