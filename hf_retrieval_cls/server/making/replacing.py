"""Starting again: a new model takes a folder's place in one step, and the old one is set aside inside it, whole."""

from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from ...storage.atomic import commit, staging_folder, sync_folder
from ...storage.manifest import EARLIER_ENCODERS
from ...storage.reader import Source, folder_manifest
from ...storage.writer import link_or_copy, work_folder

if TYPE_CHECKING:
    from ...model.modeling import EncoderForRetrievalAugmentedClassification


def replace_model(folder: Path, model: "EncoderForRetrievalAugmentedClassification") -> str:
    """Return the name of the subfolder that has the old model. What was erased from that stays erased."""
    old = Source(folder)
    store = model._parts.store
    with work_folder(folder) as work:
        purged = old.read(verify_encoder=False).memory.purged
        store.annotate(lambda memory: replace(memory, purged=purged))
        if erased := [one.id for one in store.memory.own_examples if store.memory.has_erased(one.digest)]:
            model.remove_examples(erased, purge=True)
        if "int8" in old.config():  # whoever reads an export may have no torch
            model.export(work, int8=old.config()["int8"])
        else:
            model.save_pretrained(work)
        new_files = _files_of(work)

        with staging_folder(folder) as staging:
            old_files = _files_of(folder)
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
