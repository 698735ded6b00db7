"""Reads a folder that has a subfolder for each class, with one text or mail in each file."""

import os
from collections.abc import Iterator
from pathlib import Path

from ...memory.inputs import MAX_TEXT_LENGTH
from ...memory.levels import STEP
from ...support.errors import UsageError, flag, quote_values
from ...support.log import logger
from ..table import ReadOptions, Table
from .mail_files import read_mail
from .text_files import TextFile, check_unpacks, format_suffix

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
    label_columns = ["label"] if has_classes else []
    if any(len(name.parts) > 2 for name in texts):
        label_columns.append("folder")
        logger.warning(
            f"{folder}: a folder within a folder is a class of its own, named like 'Billing > Refund'. For the upper "
            f"folders alone, give {flag('label_column', 'folder')}."
        )
    return _table(str(folder), folder, texts, options, label_columns)


def read_mail_file(path: Path, options: ReadOptions) -> Table:
    return _table(str(path), path.parent, [Path(path.name)], options, [])


def _table(source: str, folder: Path, names: list[Path], options: ReadOptions, label_columns: list[str]) -> Table:
    """Return a row per file. Where there are mails, every row has a subject and a body in place of a text."""
    has_mail = any(format_suffix(name) == ".eml" for name in names)

    def cells(name: Path) -> list[object]:
        path = folder / name
        check_unpacks(path)
        mail = read_mail(path, options) if format_suffix(name) == ".eml" else None
        subject, body = mail or ("", _read_text(path, options))
        by_column = {"label": STEP.join(name.parts[:-1]), "folder": name.parts[0]}
        labels = [by_column[column] for column in label_columns]
        return [name.as_posix(), subject, body, *labels] if has_mail else [name.as_posix(), body, *labels]

    columns = ["id", "subject", "body"] if has_mail else ["id", "text"]
    return Table(source, columns + label_columns, enumerate(map(cells, names), 1), "file")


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
