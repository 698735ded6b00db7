"""Replacing the model in a folder, beside whatever else the folder holds."""

import filecmp
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from safetensors import SafetensorError

from ..support.errors import UsageError, logger
from .atomic import commit, locked_for_reading, staging_folder
from .manifest import MANIFEST, RESERVED, Manifest, Provenance, check_only_ours, read_manifest
from .older_formats import was_edited


def folder_manifest(folder: Path) -> Manifest | None:
    return read_manifest(str(folder), _names(folder), lambda name: folder / name)


def check_destination(folder: Path, written: Collection[str]) -> None:
    """Raise now what a save of the files `written` would raise after the work is done."""
    check_writable_folder(folder)
    with locked_for_reading(folder):
        check_only_ours(str(folder), _names(folder), folder_manifest(folder), written)


def check_writable_folder(folder: Path) -> None:
    """It need not exist yet, and is not made."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise UsageError(f"{nearest} is a file. Give a folder to save the model in.")
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise UsageError(f"Cannot write to {folder}: {error.strerror}. Give another folder.") from error


def check_writable_file(path: str, *inputs: str) -> None:
    if Path(path).is_dir() or not Path(path).parent.is_dir():
        raise UsageError(f"Cannot write {path!r}. Give a file name in a folder that exists.")
    if not os.access(Path(path).resolve().parent, os.W_OK):
        raise UsageError(f"Cannot write {path!r}. Give a file name in a folder that you may write to.")
    if any(Path(path).resolve() == Path(name).resolve() for name in inputs):
        raise UsageError(f"The output {path!r} is the input file. Give another name.")
    if Path(path).name in RESERVED and Path(path).with_name(MANIFEST).exists():
        raise UsageError(f"The output {path!r} is a file of a saved model. Give another name.")


@contextmanager
def replacing(folder: Path, provenance: Provenance) -> Iterator[tuple[Path, Manifest | None]]:
    """Locks `folder`. Yields a place to write for `publish`, and the manifest of the model that is there now."""
    check_writable_folder(folder)
    with write_errors(folder), staging_folder(folder) as staging:
        previous = folder_manifest(folder)
        if previous and provenance.has_changed(folder.resolve(), previous):
            raise UsageError(
                f"{folder} has changed since this model was loaded from it or saved to it, and saving would undo that "
                "change. Load it again and repeat your edit, or save to another folder."
            )
        yield staging, previous


def publish(folder: Path, staging: Path, new: Manifest, previous: Manifest | None, provenance: Provenance) -> None:
    """Make the staged files the folder's model. Those that `new` lists and `staging` lacks stay as they are."""
    present = _names(folder)
    staged = _names(staging)
    unchanged = {name for name in staged & present if _is_same(staging / name, folder / name)}
    check_only_ours(str(folder), present, previous, staged, unchanged.__contains__)
    for name in unchanged:
        (staging / name).unlink()
    backup = None
    if previous and _was_edited(folder, previous) and not provenance.descends_from(previous):
        backup = next(name for number in count(1) if (name := f"replaced-{number}") not in present)
        (staging / backup).mkdir()
        for name in present & previous.files.keys():
            link_or_copy(folder / name, staging / backup / name)
    commit(folder, obsolete=[name for name in previous.files if name not in new.files] if previous else [])
    if backup:
        logger.warning(
            "%s held a model with edits or a threshold that this one lacks. It is kept whole in %s: load it from "
            "there, or get its examples with `retrieval-cls memory export`. Delete that folder when you are done.",
            *(folder, folder / backup),
        )


def link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source.resolve(), target)
    except OSError:
        shutil.copy(source, target)


@contextmanager
def write_errors(folder: Path) -> Iterator[None]:
    """A full disk as one OSError, whichever library met it."""
    try:
        yield
    except Exception as error:
        # The tokenizers library raises a bare Exception.
        if not isinstance(error, OSError | SafetensorError) and "(os error" not in str(error):
            raise
        message = f"Cannot save to {folder}: {getattr(error, 'strerror', None) or error}. Fix that, or save elsewhere."
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, message) from error
        raise OSError(message) from error


def _names(folder: Path) -> set[str]:
    return set(os.listdir(folder)) if folder.is_dir() else set()


def _is_same(staged: Path, existing: Path) -> bool:
    return existing.is_file() and (staged.samefile(existing) or filecmp.cmp(staged, existing, shallow=False))


def _was_edited(folder: Path, manifest: Manifest) -> bool:
    if manifest.format_version == 1:
        return any(was_edited(folder / name) for name in manifest.checksums)
    return manifest.edited
