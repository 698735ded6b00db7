"""Reads a folder that has a subfolder for each class, with one text in each file."""

import os
from collections.abc import Iterator
from pathlib import Path

from ...memory.inputs import MAX_TEXT_LENGTH
from ...support.errors import UsageError, logger, quote_values
from ..table import ReadOptions, Table
from .text_files import TextFile, check_unpacks

_TEXT_SUFFIXES = ("", ".txt", ".text", ".md", ".eml")
_SPLITS = {"train", "test", "validation", "valid", "val", "dev"}


def read_class_folders(folder: Path, options: ReadOptions) -> Table:
    """Read each file as a row whose id is its path within the folder. Without subfolders, rows have no label."""
    has_classes = bool(_subfolders(folder))
    texts: list[Path] = []
    others: list[str] = []
    for path in sorted(_visible_files(folder)):
        name = path.relative_to(folder)
        is_text = path.suffix.lower() in _TEXT_SUFFIXES or path.suffix[1:].isdigit()
        is_in_place = len(name.parts) > 1 or not has_classes
        if is_text and is_in_place and path.is_file():
            texts.append(name)
        else:
            others.append(name.as_posix())
    if not texts or (others and not has_classes and len(others) >= len(texts)):
        raise UsageError(f"{folder} is a folder. Give one file in it, or put .txt files in one subfolder per class.")
    if others:
        logger.warning("%s: left out what is not a text file of a class: %s.", folder, quote_values(others))
    rows = ((name.as_posix(), _read_text(folder / name, options), name.parts[0]) for name in texts)
    columns = ["id", "text", "label"] if has_classes else ["id", "text"]
    return Table(str(folder), columns, enumerate(rows, 1), "file")


def split_folders(folder: Path) -> dict[str, Path]:
    """Return the subfolders by name if they are splits that hold a folder per class, or else an empty dict."""
    subfolders = _subfolders(folder)
    if all(path.name in _SPLITS and _subfolders(path) for path in subfolders):
        return {path.name: path for path in subfolders}
    return {}


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini")


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if path.is_dir() and not _is_hidden(path.name)]


def _visible_files(folder: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise error

    yield from (path for path in folder.iterdir() if not path.is_dir() and not _is_hidden(path.name))
    # A class folder may be a link. Links further down are not followed, since they can form a loop.
    for class_folder in _subfolders(folder):
        for parent, folders, names in os.walk(class_folder, onerror=fail):
            folders[:] = [name for name in folders if not _is_hidden(name)]
            links = [name for name in folders if Path(parent, name).is_symlink()]
            yield from (Path(parent, name) for name in names + links if not _is_hidden(name))


def _read_text(path: Path, options: ReadOptions) -> str:
    check_unpacks(path)
    lines = []
    length = 0
    for line in TextFile(path, options.encoding).lines():
        lines.append(line)
        length += len(line)
        if length > MAX_TEXT_LENGTH:
            raise UsageError(f"{path} is over the limit of {MAX_TEXT_LENGTH:,} characters. Shorten it.")
    text = "".join(lines)
    if not text.strip():
        logger.warning("%s is blank.", path)
    return text
