"""Writing a file that appears only when it is complete."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

from boltons.fileutils import atomic_save


@contextmanager
def atomic_file(path: str | Path) -> Iterator[BinaryIO]:
    """A link is written through. A replaced file keeps its mode, and a new one follows the umask."""
    target = Path(path).resolve()
    part = target.with_name(f".{uuid4().hex}.part")
    try:
        with atomic_save(str(target), part_file=part.name) as file:
            yield file
    finally:
        part.unlink(missing_ok=True)  # boltons leaves it when the last flush meets a full disk
