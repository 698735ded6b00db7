"""An exported folder, opened and saved."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from ..core.atomic import reading
from ..core.caching import LastValue
from ..core.checksums import file_checksum, verify_file
from ..core.classifier import Classifier
from ..core.errors import UsageError
from ..core.folder import folder_manifest, link_or_copy, publish, replacing
from ..core.formats import JsonObject
from ..core.kernel import Kernel
from ..core.layout import Layout
from ..core.manifest import CONFIG, MANIFEST, RESTORE, Manifest
from ..core.memory_files import HISTORY_FILES, stamp, write_history, write_memory
from ..core.provenance import Provenance
from ..core.reloading import saved_state
from ..core.store import MemoryStore
from .encoder import OnnxEncoder

GRAPH, TOKENIZER, REQUIREMENTS = "encoder.onnx", "tokenizer.json", "requirements.txt"
FIXED_FILES = (GRAPH, TOKENIZER, REQUIREMENTS)


@dataclass(frozen=True, repr=False, eq=False)
class ExportedClassifier(Classifier):
    """It has the predicting and editing methods of the model that it was exported from."""

    settings: JsonObject = field(default_factory=dict)
    # The checksums of the files that never change, and the folders that may hold them, the latest last.
    fixed: Mapping[str, str | None] = field(default_factory=dict)
    provenance: Provenance = field(default_factory=Provenance)
    sources: list[Path] = field(default_factory=list)

    @property
    def classifier(self) -> Classifier:
        return self

    def save_pretrained(self, save_directory: str | PathLike[str]) -> None:
        folder = Path(save_directory)
        with replacing(folder, self.provenance) as (staging, previous):
            memory, history = self.store.snapshot()
            write_memory(staging, memory)
            if history:
                write_history(staging, history)
            files = {path.name: file_checksum(path) for path in staging.iterdir()} | dict(self.fixed)
            if not (previous and folder.resolve() in self.provenance.places):
                self._copy_fixed_files(staging)
            config = self.settings | {"file_checksums": {name: files[name] for name in (GRAPH, TOKENIZER)}}
            (staging / CONFIG).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
            versions = self.provenance.versions_up_to(stamp(memory))
            files |= {CONFIG: file_checksum(staging / CONFIG), MANIFEST: None}
            manifest = Manifest(files, self.provenance.origin, versions, edited=bool(history))
            manifest.write(staging)
            publish(folder, staging, manifest, previous, self.provenance)
            self.provenance.visit(folder.resolve(), manifest, versions[-1])
        if folder.resolve() not in self.sources:
            self.sources.append(folder.resolve())

    def _copy_fixed_files(self, staging: Path) -> None:
        source = next((folder for folder in reversed(self.sources) if (folder / GRAPH).exists()), self.sources[0])
        for name, checksum in self.fixed.items():
            if checksum:
                verify_file(source / name, checksum, "Put it back, then save again.")
            link_or_copy(source / name, staging / name)

    def __repr__(self) -> str:
        memory, precision = self.store.memory, "int8" if self.settings["int8"] else "float32"
        size = f"{len(memory.classes):,} classes, {len(memory.own_examples):,} examples"
        return f"ExportedClassifier({self.settings['encoder_name']!r}, {size}, {precision})"


def classifier_from(
    folder: Path, settings: JsonObject, store: MemoryStore, fixed: Mapping[str, str | None]
) -> ExportedClassifier:
    layout = Layout(**settings["layout"])
    encoder = OnnxEncoder(folder / GRAPH, folder / TOKENIZER, layout, settings["hidden_size"], int8=settings["int8"])
    readout = Kernel(settings["num_neighbors"], LastValue())
    return ExportedClassifier(encoder, readout, store, settings=settings, fixed=fixed, sources=[folder.resolve()])


def load_exported(folder: Path) -> ExportedClassifier:
    with reading(folder):
        if (manifest := folder_manifest(folder)) is None:
            raise UsageError(f"{folder / MANIFEST} is missing. {RESTORE}")
        for name, checksum in manifest.checksums.items():
            if name not in HISTORY_FILES:
                verify_file(folder / name, checksum, RESTORE)
        memory, history = saved_state(folder, manifest)
        fixed = {name: manifest.files[name] for name in FIXED_FILES}
        model = classifier_from(folder, json.loads((folder / CONFIG).read_bytes()), MemoryStore(memory), fixed)
    model.store.restore(memory, history)
    model.provenance.take_over(folder.resolve(), manifest, stamp(memory))
    return model
