"""The one writer of a saved model. A torch model, an export and a push differ only in their `Contents`."""

import os
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar, TypeVar

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from ..memory.history import History, MemoryStore
from ..memory.labels import label_key, label_keys
from ..memory.memory import Memory, Threshold
from ..memory.rows import DERIVED_KINDS, Example
from ..memory.timeline import Timeline
from ..support import IS_COMMAND, UsageError, logger, quote_value, quote_values
from .atomic import commit, folder_lock, locked_for_reading, staging_folder
from .manifest import (
    CARD,
    COLLECTED,
    CONFIG,
    EARLIER_ENCODERS,
    GRAPH,
    MANIFEST,
    UPLOADS,
    Manifest,
    Provenance,
    check_only_ours,
    file_checksum,
)
from .memory_files import HISTORY, write_history, write_memory
from .reader import Saved, Source, file_names, folder_manifest

_MOST_KEPT = 2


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
    place = folder.resolve()
    with write_errors(folder), staging_folder(folder) as staging:
        contents = take_contents()  # under the lock, so that of two threads the later save has the later memory
        provenance = contents.provenance
        previous = folder_manifest(folder)
        replaced = _check_replaceable(folder, previous, contents) if previous else None
        manifest = stage(contents, staging, (folder, previous) if previous else None)
        if (folder / "corpus.json").exists():  # a corpus that was built into this very folder stays the user's
            ours = {name: checksum for name, checksum in manifest.files.items() if not name.startswith("corpus-")}
            manifest = replace(manifest, files=ours)
        earlier = read_card(folder / CARD) if (folder / CARD).exists() else None
        is_our_card = earlier is None or (previous is not None and CARD in previous.files)
        if is_our_card and ((card := contents.card(str(folder), earlier)) or earlier):
            manifest = with_card(manifest, staging, card)
        manifest.write(staging)

        # Erasing comes before the commit, so that after a kill the same call finds what is left.
        for erase in provenance.before_save.get(place, ()):
            erase()
        if contents.memory.purged and place not in provenance.places and (folder / COLLECTED).exists():
            from .collected import Collected

            Collected(folder).purge(contents.memory.purged)
        _publish(folder, staging, manifest, previous)
        provenance.before_save.pop(place, None)
        provenance.visit(place, manifest, contents.stamp)
        if replaced or (contents.history and contents.history[-1].kind == "retrain"):
            _drop_unneeded_encoders(folder, contents.memory, contents.history)
    if replaced:
        _warn_of_what_goes(folder, replaced, contents.memory)
    elif previous and HISTORY in previous.files and not contents.include_texts:
        logger.warning("%s no longer has its history, which a copy without texts cannot keep.", folder)
    if not contents.include_texts:
        _warn_of_copies(folder)
    return contents


def stage(contents: Contents, staging: Path, on_disk: tuple[Path, Manifest] | None = None) -> Manifest:
    """Write all files but the card and the manifest into an empty folder."""
    write_memory(staging, contents.memory)
    if contents.history:
        write_history(staging, contents.history)
    threshold = contents.memory.threshold
    # Training again would find a threshold for a precision again, so only one that was set by hand is an edit.
    is_set_by_hand = threshold and threshold.score and not threshold.target_precision
    # An earlier save's edits count even where their history is gone.
    was_edited = any(earlier.edited for earlier in contents.provenance.places.values())
    manifest = Manifest(
        files={name: file_checksum(staging / name) for name in sorted(file_names(staging))},
        origin=contents.provenance.origin,
        versions=contents.provenance.versions_up_to(contents.stamp),
        edited=bool(contents.history or contents.memory.edits or is_set_by_hand or was_edited),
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


def _warn_of_copies(folder: Path) -> None:
    """Name the backups, checkpoints, uploads and traffic in a folder, which keep texts that its model lacks."""
    copies = sorted(path.parent.name for path in folder.glob(f"*/{CONFIG}"))
    if any(folder.glob(f"{UPLOADS}/*/*")):
        copies.append(UPLOADS)
    if (folder / COLLECTED).exists():
        copies.append(COLLECTED)
    if copies:
        note = "The texts may still be in %s, inside %s. Delete that to be rid of them."
        logger.warning(note, quote_values(copies), folder)


def link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source.resolve(), target)
    except OSError:
        shutil.copyfile(source, target)  # without its mode, which may be read-only


def check_destination(folder: Path, written: Collection[str]) -> Manifest | None:
    """Raise now what a save of the files `written` would raise after the work. Return the folder's manifest."""
    check_writable_folder(folder)
    with locked_for_reading(folder):
        if previous := folder_manifest(folder):
            _check_kind(folder, previous, is_export=GRAPH in written)
        check_only_ours(str(folder), file_names(folder), previous, written)
    return previous


def _check_kind(folder: Path, previous: Manifest, is_export: bool) -> None:
    if is_export and not previous.is_export:
        raise UsageError(f"{folder} holds a torch model, which the export would replace. Give another folder.")
    if previous.is_export and not is_export:
        raise UsageError(
            f"{folder} holds an export, which a torch model would replace. {_retrain_call(folder)} trains it again "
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
    if not existing.is_file() or staged.stat().st_size != existing.stat().st_size:
        return False
    # `filecmp` reads such small blocks that a large memory's keys would take twice as long.
    with staged.open("rb") as new, existing.open("rb") as old:
        blocks = iter(partial(new.read, 1 << 18), b"")
        return staged.samefile(existing) or all(block == old.read(len(block)) for block in blocks)


# What would be lost if a model were saved over another that it does not descend from.


def _check_replaceable(folder: Path, previous: Manifest, contents: Contents) -> Saved | None:
    """Refuse a save that would lose someone's work. Return the folder's model, unless this one descends from it."""
    _check_kind(folder, previous, contents.is_export)
    if contents.provenance.has_changed(folder.resolve(), previous):
        raise UsageError(
            f"{folder} has changed since this model was loaded from it or saved to it, and saving would undo that "
            "change. Load it again and repeat your edit, or save to another folder."
        )
    if contents.provenance.descends_from(previous) or not (saved := read_overwritten(folder, previous.edited)):
        return None
    check_keeps_edits(folder, saved, contents.memory.examples)
    entries = [entry.summary for entry in contents.history]
    lacks_retraining = any(entry.summary not in entries for entry in saved.history if entry.kind == "retrain")
    if contents.provenance.origin == previous.origin and lacks_retraining:
        raise _refusal(folder, "lose its retraining")
    return saved


def read_overwritten(folder: Path, was_edited: bool) -> Saved | None:
    """Read the model that a save would replace. A damaged one may be replaced, unless it held edits."""
    try:
        return Source(folder).read(verify_encoder=False)
    except UsageError as error:
        if was_edited:
            raise UsageError(f"{folder} holds an edited model that cannot be read, so it stays. {error}") from error
        return None


def check_keeps_edits(folder: Path, saved: Saved, examples: Iterable[Example]) -> None:
    """Refuse to put a model with these examples in place of one whose edits it lacks."""
    old = saved.memory
    new = list(examples)
    timeline = Timeline(old, saved.history)
    changes = [change for entry in timeline.since() for change in timeline.changes(entry)]
    edited = {change.after.id for change in changes if change.after}
    # Where the history has lost entries, any example may have been edited.
    has_gaps = len(saved.history) < old.last_entry_id
    present = {(one.digest, label_keys(one.labels)) for one in new}
    lost = [
        one.id
        for one in old.examples
        if one.id in edited or (one.kind == "example" and (one.correction or has_gaps))
        if (one.digest, label_keys(one.labels)) not in present
    ]
    kept = {one.digest for one in old.examples}
    removed = {change.example.digest for change in changes if not change.after}
    absent = [one for one in new if one.kind == "example" and one.digest not in kept]
    revived = [one.id for one in absent if one.digest in removed or old.has_erased(one.digest)]
    faults = [f"lose the edits of the examples {quote_values(lost, 5)}"] if lost else []
    faults += [f"bring back the removed examples {quote_values(revived, 5)}"] if revived else []
    if faults:
        raise _refusal(folder, " and ".join(faults))


def _warn_of_what_goes(folder: Path, saved: Saved, memory: Memory) -> None:
    """Say what a replaced model had beside its examples, and the new one lacks."""
    old = saved.memory
    thresholds = {label_key(label_class.name): label_class.threshold for label_class in memory.classes}
    gone = [f"its threshold of {old.least_score:.3g}"] if _is_dropped(old.threshold, memory.threshold) else []
    if old.abstains_on_unfamiliar and not memory.abstains_on_unfamiliar:
        gone.append("abstain_unfamiliar")
    for label_class in old.classes:
        if _is_dropped(label_class.threshold, thresholds.get(label_key(label_class.name))):
            gone.append(f"the threshold of {quote_value(label_class.name)}")
    if gone:
        logger.warning(
            f"The model that was in {folder} abstained by {' and '.join(gone)}, and the new one does not. Set that "
            "again with `retrieval-cls memory threshold`. `retrain` would have kept it."
        )
    if saved.history:
        note = "%s had a history of %d edits, which starts anew. `retrain` keeps it."
        logger.warning(note, folder, len(saved.history))


def _retrain_call(folder: Path) -> str:
    return f"`retrieval-cls retrain {folder}`" if IS_COMMAND.get() else f"`retrain({str(folder)!r})`"


def _refusal(folder: Path, fault: str) -> UsageError:
    return UsageError(
        f"{folder} holds an edited model, and this one would {fault}, so nothing was written. "
        f"{_retrain_call(folder)} trains it again and keeps every edit. To start afresh, give another folder or "
        "delete this one."
    )


def _is_dropped(old: Threshold | None, new: Threshold | None) -> bool:
    """Say whether the new model lacks a threshold. One that was set again for the same precision is not lacking."""
    if old is None or not old.score:
        return False
    if new is None:
        return True
    has_same_promise = old.target_precision is not None and new.target_precision == old.target_precision
    return not has_same_promise and new.score != old.score


# The encoders that `retrain` has replaced, which are kept inside a model's folder so that it can be taken back.
#
# Each is a saved model without examples or history. So its only texts are those of a corpus.


def earlier_encoder(folder: Path, entry_id: int) -> Path:
    """Return where the encoder is kept that this entry of the history replaced."""
    return folder / EARLIER_ENCODERS / str(entry_id)


def find_earlier_encoder(provenance: Provenance, entry_id: int) -> Path:
    """Look for it in each folder that this model has been in."""
    for place in reversed(provenance.places):
        if isinstance(place, Path) and (kept := earlier_encoder(place, entry_id)).is_dir():
            manifest = folder_manifest(kept)
            if manifest and manifest.origin == provenance.origin:  # the folder may since hold another model
                return kept
    raise UsageError(
        f"That edit is a retraining, and the encoder from before it is gone, so it cannot be undone. A folder "
        f"keeps the last {_MOST_KEPT} under {EARLIER_ENCODERS}/, and a copy that was saved elsewhere has none."
    )


def save_encoder(store: MemoryStore, save: Callable[[Path], object], memory: Memory, folder: Path) -> None:
    """Save the model that has this store, with the settings of `memory` and none of the user's texts."""
    before = store.snapshot()
    store.restore(memory.filtered(lambda example: example.kind in DERIVED_KINDS))
    try:
        save(folder)
    finally:
        store.restore(*before)


def keep_encoder(store: MemoryStore, save: Callable[[Path], object], provenance: Provenance, swap_id: int) -> None:
    """Keep a model's encoder for its next entry, which takes back this swap, beside the one that the swap replaced."""
    folder = find_earlier_encoder(provenance, swap_id).parents[1]
    kept = earlier_encoder(folder, store.memory.last_entry_id + 1)
    with folder_lock(folder):
        manifest = folder_manifest(folder)
        if manifest and provenance.has_changed(folder, manifest):
            raise UsageError(f"{folder} has changed since this model was loaded. Load it again, and repeat this.")
        shutil.rmtree(kept, ignore_errors=True)  # a revert that was never saved has left it
        save_encoder(store, save, store.memory, kept)


def _drop_unneeded_encoders(folder: Path, memory: Memory, history: History) -> None:
    """Keep only the encoders from before the last retrainings in force, and those that a revert can bring back."""
    timeline = Timeline(memory, history)
    swaps = [entry for entry in history if entry.kind == "retrain"]
    newest = max((entry.id for entry in swaps if "reverted" not in entry.summary), default=0)
    needed = [entry.id for entry in timeline.since(among=swaps)][-_MOST_KEPT:]
    needed += [entry.id for entry in swaps if entry.id > newest and entry is timeline.chain(entry)[-1]]
    for path in (folder / EARLIER_ENCODERS).glob("*"):
        if path.name.isdecimal() and int(path.name) not in needed:
            shutil.rmtree(path, ignore_errors=True)  # the save has been made, and must not be reported as failed


@contextmanager
def work_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty place to prepare a swap in. Only one retraining of a folder can have it."""
    work = folder / EARLIER_ENCODERS / ".work"
    try:
        lock = FileLock(work.with_suffix(".lock")).acquire(blocking=False)
    except Timeout as error:
        raise UsageError(f"{folder} is being retrained already. Wait for that to end.") from error
    with lock:
        shutil.rmtree(work, ignore_errors=True)  # what a killed run has left
        try:
            yield work
        finally:
            shutil.rmtree(work, ignore_errors=True)
