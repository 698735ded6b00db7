"""The guard that stands before every output, and writing a single file so that it appears only whole.

An output replaces a file only if we wrote that file and nobody has changed it since. A table has no place for a mark of
ours, so the mark is its time: the fraction of the second is set to a checksum of the content. Any other program that
saves the file gives it another time.
"""

import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import BinaryIO, Literal
from uuid import uuid4

from ..support import UsageError
from .atomic import sync_folder
from .manifest import MANIFEST, RESERVED, file_checksum

# One kind does not replace another, so that a slip in a name cannot put a page or predictions over exported examples.
OutputKind = Literal["report", "results", "examples"]

_NANOSECONDS = 10**9


def check_output_file(path: str | PathLike[str], kind: OutputKind, *inputs: str) -> None:
    """Refuse an output that cannot be written, or that would destroy anything. Call it before the work is done."""
    name = str(path)
    file = Path(path)
    if file.is_dir() or not file.parent.is_dir():
        raise UsageError(f"Cannot write {name!r}. Give a file name in a folder that exists.")
    if not os.access(file.resolve().parent, os.W_OK):
        raise UsageError(f"Cannot write {name!r}. Give a file name in a folder that you may write to.")
    if any(file.resolve() == Path(source).expanduser().resolve() for source in inputs):
        raise UsageError(f"The output {name!r} is the input file. Give another name.")
    if file.name in RESERVED and file.with_name(MANIFEST).exists():
        raise UsageError(f"The output {name!r} is a file of a saved model. Give another name.")
    if file.exists() and file.stat().st_size and file.stat().st_mtime_ns % _NANOSECONDS != _mark(file, kind):
        raise UsageError(
            f"{name!r} exists and may hold someone's work, so it stays: it is no earlier output of this kind, or it "
            "has been saved or copied since. Give another name, or delete it first."
        )


@contextmanager
def output_file(path: str | PathLike[str], kind: OutputKind) -> Iterator[BinaryIO]:
    """Write an output, and mark it as ours."""
    with atomic_file(path) as file:
        yield file
        check_output_file(path, kind)  # someone may have saved a sheet there meanwhile
    status = os.stat(path)
    whole_seconds = status.st_mtime_ns - status.st_mtime_ns % _NANOSECONDS
    os.utime(path, ns=(status.st_atime_ns, whole_seconds + _mark(Path(path), kind)))


@contextmanager
def atomic_file(path: str | PathLike[str]) -> Iterator[BinaryIO]:
    """Write through a link. A replaced file keeps its mode, and a new one follows the umask."""
    target = Path(path).resolve()
    part = target.with_name(f".{uuid4().hex}.part")
    try:
        with part.open("xb") as file:
            if target.exists():
                shutil.copymode(target, part)
            yield file
            file.flush()
            os.fsync(file.fileno())
        part.replace(target)
        sync_folder(target.parent)
    finally:
        part.unlink(missing_ok=True)


def _mark(file: Path, kind: OutputKind) -> int:
    """Return nanoseconds that make whole microseconds, which every usual file system keeps."""
    return zlib.crc32(f"{kind} {file_checksum(file)}".encode()) % 10**6 * 1000
