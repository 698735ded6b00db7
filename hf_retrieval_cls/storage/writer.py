"""The one writer of a saved model. A torch model, an export and a push differ only in their `Contents`."""

import filecmp
import os
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, TypeVar

from safetensors import SafetensorError

from ..memory.history import History
from ..memory.memory import Memory, Threshold
from ..support.errors import UsageError, quote_values
from ..support.log import logger
from .atomic import commit, staging_folder
from .earlier_encoders import drop_unneeded
from .manifest import CARD, COLLECTED, CONFIG, MANIFEST, UPLOADS, Manifest, Provenance, check_only_ours, file_checksum
from .memory_files import HISTORY, write_history, write_memory
from .overwriting import check_keeps_edits, check_keeps_retraining, read_overwritten, retrain_call, warn_of_what_goes
from .reader import file_names, folder_manifest


@dataclass(frozen=True)
class Contents(ABC):
    """What one save or push writes. Edits that are made meanwhile are not part of it."""

    provenance: Provenance
    memory: Memory
    history: History
    stamp: str  # of the memory with its texts
    include_texts: bool

    is_export: ClassVar[bool] = False

    @abstractmethod
    def write_encoder(self, staging: Path, manifest: Manifest, on_disk: tuple[Path, Manifest] | None) -> Manifest:
        """Write the config and the encoder's files, and add their checksums to the manifest.

        Files of the model that is `on_disk` may be listed and not written, and then stay as they are.
        """

    def card(self, address: str, earlier: str | None) -> str | None:
        """Return the model card, or None to leave the `earlier` one as it is."""
        return None


AnyContents = TypeVar("AnyContents", bound=Contents)


def save_folder(take_contents: Callable[[], AnyContents], folder: Path) -> AnyContents:
    """Replace the model in a folder as one step, beside whatever else the folder holds."""
    check_writable_folder(folder)
    with write_errors(folder), staging_folder(folder) as staging:
        contents = take_contents()  # under the lock, so that of two threads the later save has the later memory
        provenance = contents.provenance
        previous = folder_manifest(folder)
        check_kind(folder, previous, contents.is_export)
        if previous and provenance.has_changed(folder.resolve(), previous):
            raise UsageError(
                f"{folder} has changed since this model was loaded from it or saved to it, and saving would undo that "
                "change. Load it again and repeat your edit, or save to another folder."
            )
        replaced = None
        if previous and not provenance.descends_from(previous):
            replaced = read_overwritten(folder, previous.edited)
        if replaced:
            check_keeps_edits(folder, replaced, contents.memory.examples)
            check_keeps_retraining(folder, replaced, provenance.origin, contents.history)
        manifest = stage(contents, staging, (folder, previous) if previous else None)
        if (folder / "corpus.json").exists():  # a corpus that was built into this very folder stays the user's
            ours = {name: checksum for name, checksum in manifest.files.items() if not name.startswith("corpus-")}
            manifest = replace(manifest, files=ours)
        earlier = read_card(folder / CARD) if (folder / CARD).exists() else None
        is_ours = earlier is None or (previous is not None and CARD in previous.files)
        card = contents.card(str(folder), earlier) if is_ours else None
        if is_ours and not contents.is_export and (card or earlier):
            manifest = with_card(manifest, staging, card)
        manifest.write(staging)
        # Erasing comes before the commit, so that after a kill the same call finds what is left.
        provenance.before_save.run(folder.resolve())
        if contents.memory.purged and folder.resolve() not in provenance.places and (folder / COLLECTED).exists():
            from .collected import Collected

            Collected(folder).purge(contents.memory.purged)
        _publish(folder, staging, manifest, previous)
        provenance.before_save.forget(folder.resolve())
        provenance.visit(folder.resolve(), manifest, contents.stamp)
        if replaced or (contents.history and contents.history[-1].kind == "retrain"):
            drop_unneeded(folder, contents.history)
    if replaced:
        warn_of_what_goes(folder, replaced, contents.memory)
    elif previous and HISTORY in previous.files and not contents.include_texts:
        logger.warning("%s no longer has its history, which a copy without texts cannot keep.", folder)
    if not contents.include_texts and (note := _note_on_copies(folder)):
        logger.warning("%s", note)
    return contents


def stage(contents: Contents, staging: Path, on_disk: tuple[Path, Manifest] | None = None) -> Manifest:
    """Write all files but the card and the manifest into an empty folder."""
    write_memory(staging, contents.memory)
    if contents.history:
        write_history(staging, contents.history)
    manifest = Manifest(
        files={name: file_checksum(staging / name) for name in sorted(file_names(staging))},
        origin=contents.provenance.origin,
        versions=contents.provenance.versions_up_to(contents.stamp),
        edited=bool(contents.history) or _is_edited(contents.memory) or contents.provenance.was_edited,
    )
    manifest = contents.write_encoder(staging, manifest, on_disk)
    names = sorted({*file_names(staging), *manifest.files, MANIFEST})
    return replace(manifest, files={name: manifest.files.get(name) for name in names})


def with_card(manifest: Manifest, staging: Path, card: str | None) -> Manifest:
    if card is not None:
        (staging / CARD).write_bytes(card.encode())
    return replace(manifest, files=manifest.files | {CARD: None})


def read_card(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")


def _note_on_copies(folder: Path) -> str | None:
    """Name the backups, checkpoints, uploads and traffic in a folder, which keep texts that its model lacks."""
    copies = sorted(path.parent.name for path in folder.glob(f"*/{CONFIG}"))
    if any(folder.glob(f"{UPLOADS}/*/*")):
        copies.append(UPLOADS)
    if (folder / COLLECTED).exists():
        copies.append(COLLECTED)
    if not copies:
        return None
    return f"The texts may still be in {quote_values(copies)}, inside {folder}. Delete that to be rid of them."


def link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source.resolve(), target)
    except OSError:
        shutil.copyfile(source, target)  # without its mode, which may be read-only


def check_kind(folder: Path, previous: Manifest | None, is_export: bool) -> None:
    if is_export and previous and not previous.is_export:
        raise UsageError(f"{folder} holds a torch model, which the export would replace. Give another folder.")
    if previous and previous.is_export and not is_export:
        raise UsageError(
            f"{folder} holds an export, which a torch model would replace. {retrain_call(folder)} trains it again "
            "and keeps it an export. Otherwise give another folder."
        )


def _publish(folder: Path, staging: Path, new: Manifest, previous: Manifest | None) -> None:
    """Make the staged files the folder's model. Those that `new` lists and `staging` lacks stay as they are."""
    present = file_names(folder)
    staged = file_names(staging)
    unchanged = {name for name in staged & present if _is_same(staging / name, folder / name)}
    check_only_ours(str(folder), present, previous, staged, unchanged.__contains__)
    for name in unchanged:
        (staging / name).unlink()
    commit(folder, obsolete=[name for name in previous.files if name not in new.files] if previous else [])


def _is_edited(memory: Memory) -> bool:
    """Say whether someone's work is in it. Training again would find a threshold for a precision again."""
    threshold = memory.threshold or Threshold(0.0)
    return bool(memory.edits or (threshold.score and not threshold.target_precision))


def check_writable_folder(folder: Path) -> None:
    """Refuse a folder that cannot be written to. It need not exist yet, and is not made."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise UsageError(f"{nearest} is a file. Give a folder to save the model in.")
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise UsageError(f"Cannot write to {folder}: {error.strerror}. Give another folder.") from error


@contextmanager
def write_errors(folder: Path) -> Iterator[None]:
    """Report a full disk as one OSError, whichever library met it."""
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


def _is_same(staged: Path, existing: Path) -> bool:
    return existing.is_file() and (staged.samefile(existing) or filecmp.cmp(staged, existing, shallow=False))
