"""An exported model: the same `Classifier`, over an encoder that runs in ONNX."""

import json
import math
import os
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Self

import numpy as np
from tokenizers import Tokenizer

from ..encoding.keys import NetworkEncoder
from ..encoding.tokens import Layout, Segment, Segmenter, network_inputs
from ..memory.history import MemoryStore
from ..memory.memory import Memory
from ..memory.rows import Views
from ..storage.manifest import CONFIG, GRAPH, Manifest, Provenance, file_checksum, verify_file
from ..storage.memory_files import version_stamp
from ..storage.reader import Source
from ..storage.writer import Contents, link_or_copy, save_folder
from ..support import FORMAT_VERSION, JsonObject, UsageError, require
from .classifier import Classifier
from .readouts import READOUTS
from .scorer import Parts
from .textless import without_texts

TOKENIZER = "tokenizer.json"
REQUIREMENTS = "requirements.txt"
FIXED_FILES = (GRAPH, TOKENIZER, REQUIREMENTS)
# More tokens than this in one pass no longer fit a CPU's cache, and take memory for nothing.
_PASS_TOKENS = 512


class ExportedClassifier(Classifier):
    """A classifier that runs without torch. `load` opens one, and `export` of a torch model writes one."""

    def __init__(self, config: JsonObject, files: "FixedFiles", memory: Memory) -> None:
        readout_class = READOUTS.get(config.get("readout", "kernel"))
        if readout_class is None:
            raise UsageError(f"This export has the readout {config['readout']!r}. Upgrade hf_retrieval_cls.")
        self.provenance = Provenance()
        self._config = config
        self._files = files
        encoder = OnnxEncoder(config, files, memory.kernel.views)
        self._fixed_parts = Parts(encoder, readout_class(config["num_neighbors"]), MemoryStore(memory), None)

    @property
    def _parts(self) -> Parts:
        return self._fixed_parts

    def save_pretrained(self, save_directory: str | PathLike[str], *, include_texts: bool = True) -> None:
        """Save the encoder, the memory and the history as one atomic step. An edit leaves the encoder's file alone.

        Args:
            save_directory: The folder. It may hold an earlier export, but not a torch model.
            include_texts: False leaves out the texts, their words view and the history. The log says what that changes.
        """
        save_folder(partial(self._contents, include_texts), Path(save_directory))
        self._files.note_copy(Path(save_directory))

    @staticmethod
    def _open(folder: Path) -> "ExportedClassifier":
        source = Source(folder)
        if "runtime" not in source.config():
            raise UsageError("It is a torch model, so erase the texts from it by itself.")
        return load_exported(source)

    def _contents(self, include_texts: bool) -> "_ExportContents":
        memory, history = self._parts.store.snapshot()
        stamp = version_stamp(memory)
        if not include_texts:
            memory = without_texts(self._parts.readout, memory)
            history = ()
        return _ExportContents(self.provenance, memory, history, stamp, include_texts, self._config, self._files)

    def __repr__(self) -> str:
        memory = self._parts.store.memory
        size = f"{len(memory.classes):,} classes, {len(memory.own_examples):,} examples"
        precision = "int8" if self._config["int8"] else "float32"
        return f"ExportedClassifier({self._config['encoder_name']!r}, {size}, {precision})"


def load_exported(source: Source) -> ExportedClassifier:
    with source.locked():
        saved = source.read()
        source.file(REQUIREMENTS)  # from the Hub, that fetches it to where the other files are
        files = FixedFiles(source.file(GRAPH).parent, {name: saved.manifest.files[name] for name in FIXED_FILES})
        model = ExportedClassifier(source.config(), files, saved.memory)
    saved.restore(model._parts.store, model.provenance)
    return model


def import_onnxruntime(package: str = "onnxruntime", purpose: str = "An exported model") -> ModuleType:
    # It reads this on import, and would otherwise write a device id and queue events for its maker.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return require("onnxruntime", package, purpose)


class FixedFiles:
    """The files that no edit changes. They stay on disk, and a pickle carries them with it."""

    def __init__(self, folder: Path, checksums: Mapping[str, str | None]) -> None:
        self.checksums = dict(checksums)
        self._folders = [folder.resolve()]  # each held them at some time, the latest last

    def note_copy(self, folder: Path) -> None:
        self._folders = [*(other for other in self._folders if other != folder.resolve()), folder.resolve()]

    def latest(self, name: str) -> Path:
        return self._folders[-1] / name

    def intact_folder(self) -> Path:
        """Find a folder that still has these very files."""
        faults = []
        for folder in reversed(self._folders):
            try:
                for name, checksum in self.checksums.items():
                    if checksum or not (folder / name).exists():
                        verify_file(folder / name, checksum or "", "Put it back, then try again.")
            except UsageError as error:
                faults.append(error)
            else:
                return folder
        raise faults[0]

    def __getstate__(self) -> tuple[dict[str, str | None], dict[str, bytes]]:
        folder = self.intact_folder()
        return self.checksums, {name: (folder / name).read_bytes() for name in self.checksums}

    def __setstate__(self, state: tuple[dict[str, str | None], dict[str, bytes]]) -> None:
        self.checksums, contents = state
        self._folders = [Path(tempfile.mkdtemp())]
        weakref.finalize(self, shutil.rmtree, self._folders[0], ignore_errors=True)
        for name, content in contents.items():
            self.latest(name).write_bytes(content)


@dataclass(frozen=True)
class _ExportContents(Contents):
    config: JsonObject
    files: FixedFiles

    is_export = True

    def write_encoder(self, staging: Path, manifest: Manifest, on_disk: tuple[Path, Manifest] | None) -> Manifest:
        fixed = self.files.checksums
        is_known = on_disk is not None and on_disk[0].resolve() in self.provenance.places
        if not (on_disk and is_known and fixed.items() <= on_disk[1].files.items()):
            folder = self.files.intact_folder()
            for name in fixed:
                link_or_copy(folder / name, staging / name)
        checksums = {name: fixed[name] for name in (GRAPH, TOKENIZER)}
        config = self.config | {"format_version": FORMAT_VERSION, "file_checksums": checksums}
        (staging / CONFIG).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
        return replace(manifest, files=manifest.files | fixed | {CONFIG: file_checksum(staging / CONFIG)})


class OnnxEncoder(NetworkEncoder):
    def __init__(self, config: JsonObject, files: FixedFiles, views: Views) -> None:
        self._config = config
        self._files = files

        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        # torch and NumPy take their number of threads from here, and onnxruntime does not.
        threads = os.environ.get("OMP_NUM_THREADS", "")
        options.intra_op_num_threads = int(threads) if threads.isdecimal() else 0
        # Between passes, NumPy and a server's own threads need the cores.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # That fused kernel is several times as slow as the two that it replaces.
        self._session = onnxruntime.InferenceSession(
            str(files.latest(GRAPH)), options, ["CPUExecutionProvider"], disabled_optimizers=["SkipLayerNormFusion"]
        )
        self._inputs = [graph_input.name for graph_input in self._session.get_inputs()]

        tokenizer = Tokenizer.from_file(str(files.latest(TOKENIZER)))
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True
        tokenize = partial(tokenizer.encode_batch, add_special_tokens=False)
        self.segmenter = Segmenter(Layout(**config["layout"]), tokenize, tokenizer.decode_batch, views)

    @property
    def _width(self) -> int:
        return self._config["hidden_size"]

    def __reduce__(self) -> tuple[type[Self], tuple[JsonObject, FixedFiles, Views]]:
        return type(self), (self._config, self._files, self.segmenter.views)

    def _embed(self, segments: list[Segment]) -> np.ndarray:
        layout = self.segmenter.layout
        rows = list(map(layout.assemble, segments))
        step = self._config.get("width_step", 1)
        keys = []
        while rows:
            # An int8 graph without a step rounds by blocks, in a way that depends on the size of the pass.
            most = 1 if self._config["int8"] and step == 1 else max(1, _PASS_TOKENS // max(1, len(rows[0].ids)))
            # A text's width follows from its own length, so no other text can change its key.
            widths = [min(step * math.ceil(len(row.ids) / step), layout.max_length) for row in rows[:most]]
            size = len(list(takewhile(widths[0].__eq__, widths)))
            arrays = network_inputs(rows[:size], layout.special["pad"], widths[0])
            keys += self._session.run(None, {name: arrays[name] for name in self._inputs})
            rows = rows[size:]
        return np.concatenate(keys)
