"""Reads a folder that has a subfolder for each class, with a text, a mail or a mailbox in each file."""

from collections.abc import Iterator
from pathlib import Path

from ...memory.inputs import MAX_TEXT_LENGTH
from ...memory.labels import STEP
from ...support import UsageError, flag, logger, quote_values
from ..table import ReadOptions, Table
from .text_files import MAIL_SUFFIXES, TextFile, format_suffix, is_mailbox

_TEXT_SUFFIXES = ("", ".txt", ".text", ".md", *MAIL_SUFFIXES)
SPLITS = {"train", "test", "validation", "valid", "val", "dev"}


def read_class_folders(folder: Path, options: ReadOptions) -> Table:
    """Read each file as a row whose id is its path within the folder. Without subfolders, rows have no label."""
    has_classes = bool(_subfolders(folder))
    texts: list[Path] = []
    others: list[str] = []
    for path in sorted(visible_files(folder)):
        name = path.relative_to(folder)
        is_text = path.suffix.lower() in _TEXT_SUFFIXES or path.suffix[1:].isdigit()
        is_in_place = len(name.parts) > 1 or not has_classes
        if is_text and is_in_place and path.is_file():
            texts.append(name)
        else:
            others.append(name.as_posix())
    if not texts or (others and not has_classes and len(others) >= len(texts)):
        raise UsageError(
            f"{folder} is a folder. Give one file in it, a folder of Parquet files, or one with .txt files in a "
            "subfolder per class."
        )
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


def read_mails(path: Path, options: ReadOptions) -> Table:
    return _table(str(path), path.parent, [Path(path.name)], options, [])


def _table(source: str, folder: Path, names: list[Path], options: ReadOptions, label_columns: list[str]) -> Table:
    """Return a row per text or mail. Where there are mails, every row has a subject and a body in place of a text."""
    mailboxes = {name for name in names if is_mailbox(folder / name)}
    has_mail = bool(mailboxes) or any(format_suffix(name) in MAIL_SUFFIXES for name in names)

    def rows() -> Iterator[list[object]]:
        for name in names:
            by_column = {"label": STEP.join(name.parts[:-1]), "folder": name.parts[0]}
            labels = [by_column[column] for column in label_columns]
            path = folder / name
            if not has_mail:
                yield [name.as_posix(), _read_text(path, options), *labels]
                continue
            from .mail_files import Mail, read_mail_file, read_mailbox

            if name in mailboxes:
                for number, mail in enumerate(read_mailbox(path, options), 1):
                    yield [f"{name.as_posix()}#{number}", *mail, *labels]
            else:
                found = read_mail_file(path, options) if format_suffix(name) in MAIL_SUFFIXES else None
                yield [name.as_posix(), *(found or Mail("", _read_text(path, options))), *labels]

    columns = ["id", "subject", "body"] if has_mail else ["id", "text"]
    return Table(source, columns + label_columns, enumerate(rows(), 1), "mail" if mailboxes else "file")


def split_folders(folder: Path) -> dict[str, Path]:
    """Return the subfolders by name if they are splits that hold a folder per class, or else an empty dict."""
    subfolders = _subfolders(folder)
    if all(path.name in SPLITS and _subfolders(path) for path in subfolders):
        return {path.name: path for path in subfolders}
    return {}


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini", "table_of_contents")


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if path.is_dir() and not _is_hidden(path.name)]


def visible_files(folder: Path, *, follows_links: bool = True) -> Iterator[Path]:
    """Yield the files at any depth. A class folder may be a link, but links further down can form a loop."""
    for path in folder.iterdir():
        if _is_hidden(path.name):
            continue
        if path.is_dir() and (follows_links or not path.is_symlink()):
            yield from visible_files(path, follows_links=False)
        else:
            yield path


def _read_text(path: Path, options: ReadOptions) -> str:
    text = TextFile(path, options).whole(MAX_TEXT_LENGTH)
    if not text.strip():
        logger.warning("%s is blank.", path)
    return text
