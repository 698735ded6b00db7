"""The corpus: unlabelled texts and their frozen vectors, searched once per input."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, cast

import numpy as np
import torch
from torch import nn

from ..encoders.state import Slot, empty, pack_json, unpack_json
from ..support.errors import UsageError, require
from ..support.formats import JsonObject, check_format
from .corpus_format import (
    CORPUS_FORMAT,
    DTYPES,
    INDEX,
    TEXT_ARRAYS,
    Arrays,
    centered_vectors,
    encode_rows,
    file_name,
    fit_basis,
    map_arrays,
    read_manifest,
    verified_files,
)

# The index is asked for this many times k; the stored vectors then put its answers in order.
_SHORTLIST = 6


class Index(Protocol):
    """What is used of a FAISS index."""

    def search(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]: ...


class Searcher:
    """Nearest neighbors by Euclidean distance: exact, or through an index."""

    def __init__(self, arrays: Arrays, index: Index | None = None) -> None:
        self.arrays = arrays
        self.index = index
        if index is None:
            self._vectors = torch.from_numpy(centered_vectors(arrays, slice(None)))
            self._half_norms = self._vectors.square().sum(1) / 2

    def nearest(self, queries: np.ndarray, k: int, banned: np.ndarray) -> np.ndarray:
        """[queries, k] rows, nearest first, -1 where none is left. `banned` is [queries, any] signatures."""
        queries = np.ascontiguousarray(queries - self.arrays["basis"][0], dtype=np.float32)
        if self.index is None:
            with torch.autocast("cpu", enabled=False):
                distances = self._half_norms - torch.from_numpy(queries) @ self._vectors.T
            rows = np.broadcast_to(np.arange(distances.shape[1]), distances.shape)
            known = self.arrays["signatures"][None]
        else:
            rows = self.index.search(queries, max(k * _SHORTLIST, 128))[1]
            gaps = (centered_vectors(self.arrays, row) - query for row, query in zip(rows, queries, strict=True))
            distances = torch.from_numpy(np.stack([np.einsum("kd,kd->k", gap, gap) for gap in gaps]))
            known = self.arrays["signatures"][rows]
        unusable = rows < 0
        for column in banned.T:
            unusable |= known == column[:, None]
        best, order = distances.masked_fill(torch.from_numpy(unusable), torch.inf).topk(
            min(k, rows.shape[1]), largest=False
        )
        found = np.where(best.isfinite().numpy(), np.take_along_axis(rows, order.numpy(), 1), -1)
        return np.pad(found, ((0, 0), (0, k - found.shape[1])), constant_values=-1)

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        """Zero where a row is -1."""
        vectors = centered_vectors(self.arrays, rows)
        vectors += self.arrays["basis"][0]
        vectors[rows < 0] = 0
        return vectors

    def text(self, row: int) -> str:
        ends = self.arrays["text_ends"]
        return self.arrays["texts"][ends[row - 1] if row else 0 : ends[row]].tobytes().decode()


@dataclass(frozen=True)
class _OpenFiles:
    manifest: JsonObject
    paths: dict[str, Path]
    searcher: Searcher

    def __deepcopy__(self, memo: dict[int, object]) -> "_OpenFiles":
        # Read-only, and far too large to copy for each adapter.
        return self


class Corpus(nn.Module):
    """A small corpus lives in the state dict. An indexed one stays in memory-mapped files, which its manifest names."""

    def __init__(self, encoder_name: str | None, encoder_checksum: str | None) -> None:
        super().__init__()
        self.encoder = (encoder_name, encoder_checksum)
        self.manifest_json = Slot(pack_json({}))
        for name, dtype in DTYPES.items():
            self.add_module(name, Slot(torch.from_numpy(np.zeros(0, dtype))))
        self._files: _OpenFiles | None = None
        self._ready: tuple[torch.Tensor, Searcher] | None = None

    def manifest(self) -> JsonObject:
        """Empty while there is no corpus."""
        manifest = unpack_json(self.manifest_json.tensor)
        check_format(manifest.get("format_version", CORPUS_FORMAT), "This model's corpus", CORPUS_FORMAT)
        return manifest

    def fill(self, texts: Sequence[str], vectors: np.ndarray) -> None:
        basis = fit_basis(vectors)
        manifest = {"format_version": CORPUS_FORMAT, "rows": len(texts), "width": vectors.shape[1], "files": {}}
        self._store(manifest, {"basis": basis, **encode_rows(texts, vectors, basis, 0)})

    def attach(self, folder: Path) -> None:
        manifest = read_manifest(folder)
        if manifest["encoder_checksum"] != self.encoder[1]:
            raise UsageError(
                f"The corpus {folder} was built by another encoder: {manifest['encoder']!r} with {manifest['layers']} "
                f"layers, while this model asks with {self.encoder[0]!r} ({self.encoder[1]}, not "
                f"{manifest['encoder_checksum']}). Rebuild the corpus, or set query_encoder and query_layers to match."
            )
        if INDEX in manifest["files"]:
            self._store(manifest, {})
            self.open_files(lambda name: folder / name)
        else:
            paths = verified_files(manifest, lambda name: folder / name)
            self._store({**manifest, "files": {}}, map_arrays(paths, manifest["width"]))

    def open_files(self, locate: Callable[[str], Path]) -> None:
        manifest = self.manifest()
        if manifest.get("files"):
            paths = {name: path.resolve() for name, path in verified_files(manifest, locate).items()}
            index = require("faiss", "faiss-cpu", "An indexed corpus").read_index(str(paths[INDEX]))
            self._files = _OpenFiles(manifest, paths, Searcher(map_arrays(paths, manifest["width"]), index))
            self._ready = None

    def files(self, include_texts: bool) -> dict[str, Path]:
        left_out = [] if include_texts else [file_name(name) for name in TEXT_ARRAYS]
        return {name: self._open().paths[name] for name in self.manifest().get("files", {}) if name not in left_out}

    def searcher(self) -> Searcher:
        if self._ready is None or self._ready[0] is not self.manifest_json.tensor:
            manifest = self.manifest()
            if not manifest:
                raise UsageError("This model fuses from a corpus and has none yet. Train it, or call `set_corpus`.")
            if manifest["files"]:
                searcher = self._open().searcher
            else:
                searcher = Searcher({name: self._slot(name).tensor.numpy() for name in DTYPES})
            self._ready = (self.manifest_json.tensor, searcher)
        return self._ready[1]

    def use_searcher(self, searcher: Searcher) -> None:
        """Answer from `searcher` until the corpus changes. It is not saved."""
        self._ready = (self.manifest_json.tensor, searcher)

    def state_without_texts(self) -> dict[str, torch.Tensor]:
        """The entries of the state dict that differ in a copy without texts."""
        tensors = {name: empty(0, dtype=self._slot(name).tensor.dtype) for name in TEXT_ARRAYS}
        if manifest := self.manifest():
            files = {name: manifest["files"][name] for name in self.files(include_texts=False)}
            tensors["manifest_json"] = pack_json({**manifest, "files": files})
        return {f"{name}._extra_state": tensor for name, tensor in tensors.items()}

    @contextmanager
    def restored_on_error(self) -> Iterator[None]:
        tensors = {name: self._slot(name).tensor for name in (*DTYPES, "manifest_json")}
        files = self._files
        ready = self._ready
        try:
            yield
        except BaseException:
            for name, tensor in tensors.items():
                self._slot(name).tensor = tensor
            self._files = files
            self._ready = ready
            raise

    def _open(self) -> _OpenFiles:
        if self._files is None or not self.manifest()["files"].items() <= self._files.manifest["files"].items():
            raise UsageError(
                "These weights were trained with an indexed corpus that is not open. "
                "Pass its folder to `set_corpus`, or load the model with `from_pretrained`."
            )
        return self._files

    def _slot(self, name: str) -> Slot:
        return cast(Slot, self.get_submodule(name))

    def _store(self, manifest: JsonObject, arrays: Arrays) -> None:
        for name, dtype in DTYPES.items():
            self._slot(name).tensor = torch.from_numpy(np.array(arrays.get(name, []), dtype))
        self.manifest_json.tensor = pack_json(manifest)
