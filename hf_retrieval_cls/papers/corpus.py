"""ReFusion's corpus: unlabelled texts with their frozen vectors, and finding each input's neighbors among them."""

import hashlib
import json
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Protocol, Self, cast

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import AutoModelForMaskedLM, PreTrainedConfig, PreTrainedModel

from ..encoding.networks import Slot, empty, family_of, pack_bytes, pool_tokens, position_limit
from ..encoding.pretrained import HubOptions, load_encoder, weights_checksum
from ..encoding.tokenizing import load_tokenizer
from ..encoding.tokens import Segment, Segmenter, batches_by_length, pad_rows
from ..storage.manifest import verify_file
from ..support import JsonObject, UsageError, check_format, require
from .state import pack_json, unpack_json

# The index is asked for this many times k; the stored vectors then put its answers in order.
_SHORTLIST_FACTOR = 6
_MIN_SHORTLIST = 128
# A corpus has not changed its format since the first.
CORPUS_FORMAT = 1
CORPUS_MANIFEST = "corpus.json"
INDEX = "corpus-index.faiss"
DTYPES = {
    "basis": "<f4",  # [2, width] the mean and spread of each dimension
    "codes": "i1",  # [rows, width]
    "scales": "<f4",  # [rows]
    "signatures": "<i8",  # [rows]
    "text_ends": "<i8",  # [rows] byte offsets into `texts`
    "texts": "u1",
}
# A copy without texts lacks these.
TEXT_ARRAYS = ("signatures", "text_ends", "texts")
CorpusArrays = dict[str, np.ndarray]
_MAX_LENGTH = 128


class Index(Protocol):
    """The part of a FAISS index that is used here."""

    def search(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]: ...


class Searcher:
    """A search for nearest neighbors by Euclidean distance, either exact or through an index."""

    def __init__(self, arrays: CorpusArrays, index: Index | None = None) -> None:
        self.arrays = arrays
        self.index = index
        if index is None:
            self._vectors = torch.from_numpy(centered_vectors(arrays, slice(None)))
            self._half_norms = self._vectors.square().sum(1) / 2

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        # The arrays are only read, and may be far too large to copy for each adapter.
        return self

    def nearest(self, queries: np.ndarray, k: int, banned: np.ndarray) -> np.ndarray:
        """Return [queries, k] rows, nearest first, with -1 where none is left.

        `banned` is [queries, any]. It holds the signatures of the texts that each query must not get.
        """
        mean = self.arrays["basis"][0]
        queries = np.ascontiguousarray(queries - mean, dtype=np.float32)
        if self.index is None:
            with torch.autocast("cpu", enabled=False):
                distances = self._half_norms - torch.from_numpy(queries) @ self._vectors.T
            rows = np.broadcast_to(np.arange(distances.shape[1]), distances.shape)
        else:
            _, rows = self.index.search(queries, max(k * _SHORTLIST_FACTOR, _MIN_SHORTLIST))
            gaps = (centered_vectors(self.arrays, row) - query for row, query in zip(rows, queries, strict=True))
            distances = torch.from_numpy(np.stack([np.einsum("kd,kd->k", gap, gap) for gap in gaps]))
        unusable = rows < 0
        if len(known := self.arrays["signatures"]):
            signatures = known[None] if self.index is None else known[rows]
            for column in banned.T:
                unusable |= signatures == column[:, None]
        distances = distances.masked_fill(torch.from_numpy(unusable), torch.inf)
        least_distances, order = distances.topk(min(k, rows.shape[1]), largest=False)
        nearest_rows = np.take_along_axis(rows, order.numpy(), 1)
        found = np.where(least_distances.isfinite().numpy(), nearest_rows, -1)
        return np.pad(found, ((0, 0), (0, k - found.shape[1])), constant_values=-1)

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        """Return the vector of each row, and a vector of zeros where a row is -1."""
        vectors = centered_vectors(self.arrays, rows)
        vectors += self.arrays["basis"][0]
        vectors[rows < 0] = 0
        return vectors

    def text(self, row: int) -> str:
        ends = self.arrays["text_ends"]
        start = ends[row - 1] if row else 0
        return self.arrays["texts"][start : ends[row]].tobytes().decode()


class _OpenFiles(NamedTuple):
    checksums: JsonObject
    paths: dict[str, Path]
    searcher: Searcher


class Corpus(nn.Module):
    """A model's corpus.

    A small one lives in the state dict. An indexed one stays in memory-mapped files, which its manifest names.
    """

    def __init__(self, encoder_name: str | None, encoder_checksum: str | None) -> None:
        super().__init__()
        self.encoder = (encoder_name, encoder_checksum)
        self.manifest_json = Slot(pack_json({}))
        for name, dtype in DTYPES.items():
            self.add_module(name, Slot(torch.from_numpy(np.zeros(0, dtype))))
        self._files: _OpenFiles | None = None
        # The searcher is kept with the manifest's tensor that it was made for, which loading weights replaces.
        self._cached_searcher: tuple[torch.Tensor, Searcher] | None = None

    def manifest(self) -> JsonObject:
        """Return the manifest, which is empty while there is no corpus."""
        manifest = unpack_json(self.manifest_json.tensor)
        check_format(manifest.get("format_version", CORPUS_FORMAT), "This model's corpus", CORPUS_FORMAT)
        return manifest

    def fill(self, texts: Sequence[str], vectors: np.ndarray) -> None:
        """Replace the corpus with these texts and their vectors."""
        basis = fit_basis(vectors)
        manifest = {"format_version": CORPUS_FORMAT, "rows": len(texts), "width": vectors.shape[1], "files": {}}
        self._store(manifest, {"basis": basis, **encode_rows(texts, vectors, basis, 0)})

    def attach(self, folder: Path) -> None:
        """Replace the corpus with the one that was built in `folder`."""
        manifest = read_corpus_manifest(folder)
        encoder_name, encoder_checksum = self.encoder
        if manifest["encoder_checksum"] != encoder_checksum:
            raise UsageError(
                f"The corpus {folder} was built by another encoder: {manifest['encoder']!r} with {manifest['layers']} "
                f"layers, while this model asks with {encoder_name!r} ({encoder_checksum}, not "
                f"{manifest['encoder_checksum']}). Rebuild the corpus, or set query_encoder and query_layers to match."
            )
        if INDEX in manifest["files"]:
            self._store(manifest, {})
            self.open_files(lambda name: folder / name)
        else:
            paths = verified_files(manifest, lambda name: folder / name)
            self._store({**manifest, "files": {}}, map_arrays(paths, manifest["width"]))

    def open_files(self, locate: Callable[[str], Path]) -> None:
        """Verify and open the files of an indexed corpus. `locate` gives the path for a file's name."""
        manifest = self.manifest()
        if manifest.get("files"):
            paths = {name: path.resolve() for name, path in verified_files(manifest, locate).items()}
            faiss = require("faiss", "faiss-cpu", "An indexed corpus")
            index = faiss.read_index(str(paths[INDEX]))
            self._files = _OpenFiles(manifest["files"], paths, Searcher(map_arrays(paths, manifest["width"]), index))
            self._cached_searcher = None

    def files(self, include_texts: bool) -> dict[str, Path]:
        """Return the paths of an indexed corpus's files by name. A small corpus has none."""
        left_out = [] if include_texts else [file_name(name) for name in TEXT_ARRAYS]
        names = [name for name in self.manifest().get("files", {}) if name not in left_out]
        return {name: self._checked_files().paths[name] for name in names}

    def searcher(self) -> Searcher:
        if self._cached_searcher and self._cached_searcher[0] is self.manifest_json.tensor:
            return self._cached_searcher[1]
        if not self.manifest():
            raise UsageError("This model fuses from a corpus and has none yet. Train it, or call `set_corpus`.")
        searcher = self._checked_files().searcher if self.is_indexed else Searcher(self._arrays())
        self.use_searcher(searcher)
        return searcher

    def use_searcher(self, searcher: Searcher) -> None:
        """Answer from `searcher` until the corpus changes. It is not saved."""
        self._cached_searcher = (self.manifest_json.tensor, searcher)

    @property
    def is_indexed(self) -> bool:
        return bool(self.manifest().get("files"))

    def own_texts(self) -> list[str]:
        """Return the texts that are in the state dict, which those of an indexed corpus are not."""
        content = self._slot("texts").tensor.numpy().tobytes()
        return [content[start:end].decode() for start, end in pairwise([0, *self._slot("text_ends").tensor.tolist()])]

    def erase(self, is_doomed: Callable[[str], bool]) -> None:
        """Make these texts blank. Their vectors stay, since every key in the memory rests on them."""
        old = self.own_texts()
        texts = ["" if is_doomed(text) else text for text in old]
        if texts != old:
            self._store(self.manifest(), self._arrays() | _text_arrays(texts, 0))

    def state_without_texts(self) -> dict[str, torch.Tensor]:
        """Return the entries of the state dict that differ in a copy without texts."""
        tensors = {name: empty(0, dtype=self._slot(name).tensor.dtype) for name in TEXT_ARRAYS}
        if manifest := self.manifest():
            files = {name: manifest["files"][name] for name in self.files(include_texts=False)}
            tensors["manifest_json"] = pack_json({**manifest, "files": files})
        return {f"{name}._extra_state": tensor for name, tensor in tensors.items()}

    @contextmanager
    def restored_on_error(self) -> Iterator[None]:
        manifest = self.manifest()
        arrays = self._arrays()
        files = self._files
        try:
            yield
        except BaseException:
            self._store(manifest, arrays)
            self._files = files
            raise

    def _checked_files(self) -> _OpenFiles:
        """Return the open files, and refuse to go on unless they include all that the manifest names."""
        if self._files is None or not self.manifest()["files"].items() <= self._files.checksums.items():
            raise UsageError(
                "These weights were trained with an indexed corpus that is not open. "
                "Pass its folder to `set_corpus`, or load the model with `from_pretrained`."
            )
        return self._files

    def _slot(self, name: str) -> Slot:
        return cast(Slot, self.get_submodule(name))

    def _arrays(self) -> CorpusArrays:
        return {name: self._slot(name).tensor.numpy() for name in DTYPES}

    def _store(self, manifest: JsonObject, arrays: CorpusArrays) -> None:
        for name, dtype in DTYPES.items():
            self._slot(name).tensor = torch.from_numpy(np.array(arrays.get(name, []), dtype))
        self.manifest_json.tensor = pack_json(manifest)


def file_name(array: str) -> str:
    return f"corpus-{array}.bin"


def signatures(texts: Sequence[str]) -> np.ndarray:
    """Hash the letters and digits, which survive tokenising and decoding, to find a text's own copy."""
    digests = []
    for text in texts:
        letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text[:4000]).casefold()))
        digests.append(hashlib.blake2b(letters[:200].encode(), digest_size=8).digest())
    return np.frombuffer(b"".join(digests), dtype=DTYPES["signatures"]).copy()


def fit_basis(vectors: np.ndarray) -> np.ndarray:
    """Return [2, width], the mean and the spread of each dimension.

    Encoders have a few huge dimensions, which would use up the range of a byte if left unscaled.
    """
    spread = vectors.std(0)
    least_spread = max(0.1 * float(spread.mean()), 1e-4)
    return np.stack([vectors.mean(0), np.maximum(spread, least_spread)]).astype("<f4")


def encode_rows(texts: Sequence[str], vectors: np.ndarray, basis: np.ndarray, text_offset: int) -> CorpusArrays:
    """Return the arrays for new rows, with a byte for each dimension. Their texts start at byte `text_offset`."""
    mean, spread = basis
    standardized = (vectors - mean) / spread
    scales = np.maximum(np.abs(standardized).max(1), 1e-12) / 127
    return {
        "codes": np.rint(standardized / scales[:, None]).astype(DTYPES["codes"]),
        "scales": scales.astype(DTYPES["scales"]),
        **_text_arrays(texts, text_offset),
    }


def _text_arrays(texts: Sequence[str], text_offset: int) -> CorpusArrays:
    encoded = [text.encode() for text in texts]
    return {
        "signatures": signatures(texts),
        "text_ends": (text_offset + np.cumsum([len(text) for text in encoded])).astype(DTYPES["text_ends"]),
        "texts": np.frombuffer(b"".join(encoded), dtype=DTYPES["texts"]).copy(),
    }


def centered_vectors(arrays: CorpusArrays, rows: np.ndarray | slice) -> np.ndarray:
    """Return the stored vectors less their mean. Their distances are the same, and lose less to rounding."""
    vectors = np.asarray(arrays["codes"][rows]).astype(np.float32)
    vectors *= arrays["scales"][rows][..., None]
    vectors *= arrays["basis"][1]
    return vectors


def read_corpus_manifest(folder: Path) -> JsonObject:
    path = folder / CORPUS_MANIFEST
    try:
        manifest = json.loads(path.read_text(encoding="utf-8"))
        version = manifest["format_version"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(
            f"{path} is missing or damaged. Run `retrieval-cls index` to build or finish the corpus."
        ) from error
    check_format(version, f"The corpus {folder}", CORPUS_FORMAT)
    return manifest


def verified_files(manifest: JsonObject, locate: Callable[[str], Path]) -> dict[str, Path]:
    paths = {name: locate(name) for name in manifest["files"]}
    for name, path in paths.items():
        verify_file(path, manifest["files"][name], "Copy it again, or rebuild the corpus with `retrieval-cls index`.")
    return paths


def map_arrays(paths: dict[str, Path], width: int) -> CorpusArrays:
    """Map the arrays' files into memory. A missing or empty file gives an empty array."""
    arrays: CorpusArrays = {}
    for name, dtype in DTYPES.items():
        path = paths.get(file_name(name))
        present = path is not None and path.stat().st_size > 0
        array = np.memmap(str(path), dtype=dtype, mode="r") if present else np.zeros(0, dtype)
        arrays[name] = array.reshape(-1, width) if name in ("basis", "codes") else array
    return arrays


# Finds each input's neighbors in the corpus, with the frozen encoder that made the corpus's vectors.


class QueryEncoder(nn.Module):
    """A frozen encoder of any family, with its own tokenizer. It averages the tokens after its first layers."""

    def __init__(self, config: PreTrainedConfig, network: PreTrainedModel | None = None) -> None:
        super().__init__()
        self.network = AutoModelForMaskedLM.from_config(config).base_model if network is None else network
        self.network.requires_grad_(False).eval()
        self.tokenizer_json = Slot(empty(0, dtype=torch.uint8))

    @classmethod
    def from_name(cls, name: str, layers: int | None, hub: HubOptions) -> Self:
        network = load_encoder(name, hub, word_head=False, first_layers=lambda total: layers or max(1, total // 3))
        encoder = cls(network.config, network)
        tokenizer = load_tokenizer(name, hub).backend_tokenizer
        encoder.tokenizer_json.tensor = pack_bytes(tokenizer.to_str().encode())
        return encoder

    def train(self, mode: bool = True) -> Self:
        # Dropout would give a text other neighbors in training than in use.
        return super().train(False)

    def checksum(self) -> str:
        weights = [weight for _, weight in sorted(self.network.named_parameters(), key=lambda item: item[0])]
        layers = self.network.get_submodule(family_of(self.network.config).layers)
        return f"{len(layers)}:{weights_checksum(weights)}"

    @torch.no_grad()
    def forward(self, texts: Sequence[str], batch_size: int = 64) -> Tensor:
        """Return [texts, width] vectors in float32."""
        if not self._tokenizer.encode_special_tokens:  # a copy of the tokenizer forgets this
            self._tokenizer.encode_special_tokens = True
        rows = [encoding.ids for encoding in self._tokenizer.encode_batch([text.strip() for text in texts])]
        config = self.network.config
        device = self.network.device
        vectors = torch.empty(len(rows), config.hidden_size, device=device)
        with torch.autocast(device.type, enabled=False):
            for batch in batches_by_length(list(map(len, rows)), batch_size):
                batch_rows = [rows[index] for index in batch]
                ids = torch.from_numpy(pad_rows(batch_rows, config.pad_token_id or 0)).to(device)
                keep = torch.from_numpy(pad_rows([[1] * len(row) for row in batch_rows], 0)).to(device)
                hidden = self.network(input_ids=ids, attention_mask=keep).last_hidden_state
                vectors[batch] = pool_tokens(hidden, keep, "mean")
        return vectors

    def keys_of(self, segments: list[Segment], segmenter: Segmenter) -> Tensor:
        texts, paired = _queries(segments, segmenter)
        return _mean_by_input(self(texts), paired)

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        tokenizer = Tokenizer.from_str(self.tokenizer_json.tensor.numpy().tobytes().decode())
        tokenizer.no_padding()
        tokenizer.enable_truncation(min(_MAX_LENGTH, position_limit(self.network.config)))
        return tokenizer


def _queries(segments: list[Segment], segmenter: Segmenter) -> tuple[list[str], list[int]]:
    """Return every input's first text and then any second texts, with the inputs that those belong to.

    They are decoded from the token ids that `forward` gets, since the query encoder may have another vocabulary.
    """
    paired = [index for index, segment in enumerate(segments) if segment.second]
    tokens = [segment.first for segment in segments] + [segments[index].second for index in paired]
    return segmenter.decode(tokens), paired


def _mean_by_input(values: Tensor, paired: list[int]) -> Tensor:
    """Turn one value per query into one per input. A pair gets the mean of its two."""
    if not paired:
        return values
    size = len(values) - len(paired)
    rows = torch.tensor(paired, device=values.device)
    return values[:size].index_copy(0, rows, (values[rows] + values[size:]) / 2)


@dataclass(frozen=True)
class CorpusRetrieval:
    corpus: Corpus
    query_encoder: QueryEncoder
    segmenter: Segmenter
    k: int

    def nearest_rows(self, segments: list[Segment]) -> tuple[np.ndarray, list[int]]:
        """Return [queries, k] rows of the corpus, and the inputs that have a second query."""
        texts, paired = _queries(segments, self.segmenter)
        first, second = np.split(signatures(texts), [len(segments)])
        # Neither text of an input is its neighbor, in training or in use. One without a second bans its first twice.
        banned = np.stack([first, first], axis=1)
        banned[paired, 1] = second
        vectors = self.query_encoder(texts).cpu().numpy()
        return self.corpus.searcher().nearest(vectors, self.k, np.concatenate([banned, banned[paired]])), paired

    def neighbor_vectors(self, segments: list[Segment]) -> Tensor:
        """Return [batch, k, corpus width] vectors. A pair's two lists are averaged rank by rank."""
        rows, paired = self.nearest_rows(segments)
        return _mean_by_input(torch.from_numpy(self.corpus.searcher().vectors(rows)), paired)

    def neighbor_tokens(self, segments: list[Segment], max_length: int) -> list[list[int]]:
        """Return as many whole neighbors as fit beside each prompt, the nearest first, each closed by a separator."""
        searcher = self.corpus.searcher()
        layout = self.segmenter.layout
        found, paired = self.nearest_rows(segments)
        owners = np.array([*range(len(segments)), *paired])
        contexts = []
        for index, segment in enumerate(segments):
            room = max_length - len(layout.assemble(segment).ids)
            # A pair's two lists take turns.
            interleaved = found[owners == index].T.flatten().tolist()
            rows = [row for row in dict.fromkeys(interleaved) if row >= 0]
            context: list[int] = []
            for tokens in self.segmenter.token_ids([searcher.text(row) for row in rows[: self.k]]):
                if len(context) + len(tokens) + 1 > room:
                    break
                context += [*layout.own_tokens(tokens), layout.special["end"]]
            contexts.append(context)
        return contexts
