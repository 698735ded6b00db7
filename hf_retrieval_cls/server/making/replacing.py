"""Starting again: a new model takes a folder's place in one step, and the old one is set aside inside it, whole."""

from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from ...evaluation.remeasuring import reestimate
from ...storage.atomic import commit, staging_folder, sync_folder
from ...storage.manifest import EARLIER_ENCODERS
from ...storage.reader import Source, folder_manifest
from ...storage.writer import link_or_copy, work_folder

if TYPE_CHECKING:
    from ...model.modeling import EncoderForRetrievalAugmentedClassification


def replace_model(folder: Path, model: "EncoderForRetrievalAugmentedClassification") -> str:
    """Return the name of the subfolder that has the old model. What was erased from that stays erased."""
    old = Source(folder)
    while True:
        with work_folder(folder) as work:
            purged = old.read(verify_encoder=False).memory.purged
            _save_without(model, purged, work, old.config().get("int8"))
            with staging_folder(folder) as staging:
                # Saving takes too long to keep all edits waiting, so a text may have been erased meanwhile.
                if old.read(verify_encoder=False).memory.purged == purged:
                    return _swap(folder, work, staging)


def _save_without(
    model: "EncoderForRetrievalAugmentedClassification", purged: frozenset[str], work: Path, int8: bool | None
) -> None:
    """`int8` is None unless the old model is an export, whose readers may have no torch."""
    store = model._parts.store
    store.annotate(lambda memory: replace(memory, purged=purged))
    if erased := [one.id for one in store.memory.own_examples if store.memory.has_erased(one.digest)]:
        model.remove_examples(erased, purge=True)
        if model.estimate:
            reestimate(model)
    if int8 is None:
        model.save_pretrained(work)
    else:
        model.export(work, int8=int8)


def _swap(folder: Path, work: Path, staging: Path) -> str:
    old_files = _files_of(folder)
    new_files = _files_of(work)
    aside = folder / f"replaced-{datetime.now(UTC):%Y-%m-%d-%H%M%S}"
    (aside / EARLIER_ENCODERS).mkdir(parents=True)
    for name in old_files | new_files:
        if (folder / name).is_file():
            link_or_copy(folder / name, aside / name)
    sync_folder(aside)
    for name in new_files:
        (work / name).rename(staging / name)
    commit(folder, obsolete=sorted(old_files - new_files))
    for encoder in (folder / EARLIER_ENCODERS).glob("[!.]*"):
        encoder.rename(aside / EARLIER_ENCODERS / encoder.name)
    return aside.name


def _files_of(folder: Path) -> set[str]:
    manifest = folder_manifest(folder)
    return set(manifest.files) if manifest else set()
