"""Checking an output's place before the work is done, and writing a single file so that it appears only whole."""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

from ..support.errors import UsageError
from .atomic import locked_for_reading
from .manifest import GRAPH, MANIFEST, RESERVED, check_only_ours
from .reader import file_names, folder_manifest
from .writer import check_kind, check_writable_folder


@contextmanager
def atomic_file(path: str | Path) -> Iterator[BinaryIO]:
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
    finally:
        part.unlink(missing_ok=True)


def check_writable_file(path: str, *inputs: str) -> None:
    if Path(path).is_dir() or not Path(path).parent.is_dir():
        raise UsageError(f"Cannot write {path!r}. Give a file name in a folder that exists.")
    if not os.access(Path(path).resolve().parent, os.W_OK):
        raise UsageError(f"Cannot write {path!r}. Give a file name in a folder that you may write to.")
    if any(Path(path).resolve() == Path(name).resolve() for name in inputs):
        raise UsageError(f"The output {path!r} is the input file. Give another name.")
    if Path(path).name in RESERVED and Path(path).with_name(MANIFEST).exists():
        raise UsageError(f"The output {path!r} is a file of a saved model. Give another name.")


def check_destination(folder: Path, written: Collection[str]) -> None:
    """Raise now what a save of the files `written` would raise after the work is done."""
    check_writable_folder(folder)
    with locked_for_reading(folder):
        previous = folder_manifest(folder)
        check_kind(folder, previous, is_export=GRAPH in written)
        check_only_ours(str(folder), file_names(folder), previous, written)
