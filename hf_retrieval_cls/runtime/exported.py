"""The ONNX `Encoder`."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from ..inference.classifier import Classifier
from ..inference.kernel import Kernel
from ..inference.readout import BATCH_SIZE, Encoded
from ..memory.history import MemoryStore
from ..storage.atomic import locked_for_reading
from ..storage.manifest import CONFIG, MANIFEST, RESTORE, Manifest, Provenance, file_checksum, verify_file
from ..storage.memory_files import HISTORY_FILES, version_stamp, write_history, write_memory
from ..storage.reader import saved_state
from ..storage.writer import folder_manifest, link_or_copy, publish, replacing
from ..support.caching import LastValue
from ..support.errors import UsageError, require
from ..support.formats import JsonObject
from ..tokens.layout import Layout, Segment, network_inputs
from ..tokens.segmenter import Segmenter

# More tokens than this in one pass no longer fit a CPU's cache, and take memory for nothing.
_PASS_TOKENS = 512
GRAPH = "encoder.onnx"
TOKENIZER = "tokenizer.json"
REQUIREMENTS = "requirements.txt"
FIXED_FILES = (GRAPH, TOKENIZER, REQUIREMENTS)


class OnnxEncoder:
    def __init__(self, graph: Path, tokenizer: Path, layout: Layout, width: int, *, int8: bool) -> None:
        onnxruntime = require("onnxruntime", "onnxruntime", "An exported model")
        options = onnxruntime.SessionOptions()
        # torch and NumPy take their number of threads from here, and onnxruntime does not.
        threads = os.environ.get("OMP_NUM_THREADS", "")
        options.intra_op_num_threads = int(threads) if threads.isdecimal() else 0
        # Between passes, NumPy and a server's own threads need the cores.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = onnxruntime.InferenceSession(str(graph), options, providers=["CPUExecutionProvider"])
        self._inputs = [graph_input.name for graph_input in self._session.get_inputs()]
        self._width = width
        self._int8 = int8
        backend = Tokenizer.from_file(str(tokenizer))
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True
        self.segmenter = Segmenter(
            layout, lambda texts: backend.encode_batch(texts, add_special_tokens=False), backend.decode_batch
        )

    def encode(
        self,
        texts: Sequence[str],
        text_pairs: Sequence[str | None],
        batch_size: int = BATCH_SIZE,
        advance: Callable[[int], object] | None = None,
    ) -> Encoded:
        return self.segmenter.encode(texts, text_pairs, self._embed, self._width, batch_size, advance)

    def fingerprints(self, texts: Sequence[str], text_pairs: Sequence[str | None]) -> np.ndarray:
        return self.segmenter.fingerprints(texts, text_pairs)

    def _embed(self, segments: list[Segment]) -> np.ndarray:
        """`segments` come longest first."""
        layout = self.segmenter.layout
        rows = list(map(layout.assemble, segments))
        keys = []
        while rows:
            # Under int8 even padding can tip a rounding, so each text goes alone and no other can change its answer.
            width = len(rows[0].ids)
            alike = sum(len(row.ids) >= 0.9 * width for row in rows)
            size = 1 if self._int8 else max(1, min(alike, _PASS_TOKENS // max(1, width)))
            arrays = network_inputs(rows[:size], layout.special["pad"])
            keys += self._session.run(None, {name: arrays[name] for name in self._inputs})
            rows = rows[size:]
        return np.concatenate(keys)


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
            versions = self.provenance.versions_up_to(version_stamp(memory))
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
        memory = self.store.memory
        precision = "int8" if self.settings["int8"] else "float32"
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
    with locked_for_reading(folder):
        if (manifest := folder_manifest(folder)) is None:
            raise UsageError(f"{folder / MANIFEST} is missing. {RESTORE}")
        for name, checksum in manifest.checksums.items():
            if name not in HISTORY_FILES:
                verify_file(folder / name, checksum, RESTORE)
        memory, history = saved_state(folder, manifest)
        fixed = {name: manifest.files[name] for name in FIXED_FILES}
        model = classifier_from(folder, json.loads((folder / CONFIG).read_bytes()), MemoryStore(memory), fixed)
    model.store.restore(memory, history)
    model.provenance.take_over(folder.resolve(), manifest, version_stamp(memory))
    return model
