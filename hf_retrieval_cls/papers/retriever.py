"""How near an input is to the memory's examples and to its class means."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear, normalize, one_hot

from ..memory.memory import Memory
from ..support import LastValue
from .state import WeightCache

if TYPE_CHECKING:
    from ..model.configuration import RetrievalAugmentedConfig
    from ..model.network import RetrieverWeights

# BM25's usual constants.
_K1 = 1.5
_B = 0.75


class MemoryTensors(NamedTuple):
    """One version of a memory, on a device."""

    keys: Tensor
    static_keys: Tensor
    targets: Tensor  # [n], or for tags [n, classes]
    name_keys: Tensor
    member_rows: Tensor  # with `member_classes`, every label that an example has
    member_classes: Tensor


class ProjectedKeys:
    """The memory as the retriever sees it under one state of its weights."""

    def __init__(self, config: "RetrievalAugmentedConfig", residual: Tensor | None, tensors: MemoryTensors) -> None:
        self._config = config
        self._residual = residual
        self.tensors = tensors
        # A softmax ignores what all keys have in common, and the sigmoid of a tag does not.
        needs_center = config.has_common_direction or config.multi_label
        self._center = tensors.keys.new_zeros(tensors.keys.shape[1])
        if needs_center and (config.similarity == "cosine" or config.scales_dot):
            self._center = tensors.keys.mean(0)
        self.units, self.lengths = self.project(tensors.keys)  # [n, width] and [n]
        names = torch.zeros_like(tensors.name_keys)
        is_named = tensors.name_keys.any(1, keepdim=True)
        if is_named.any():
            names = self.project(tensors.name_keys)[0] * is_named
        self.sums = names.index_add(0, tensors.member_classes, self.units[tensors.member_rows])  # [classes, width]
        self.counts = torch.bincount(tensors.member_classes, minlength=len(names))
        self._mean_square = self.lengths.square().mean().clamp(min=1e-6)

    def project(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Return the directions and the lengths of vectors in the retriever's space."""
        vectors = vectors - self._center
        if self._residual is not None:
            vectors = vectors + linear(vectors, self._residual.float())
        return normalize(vectors, dim=-1, eps=1e-6), vectors.norm(dim=-1)

    def scores(self, cosines: Tensor, query_lengths: Tensor, key_lengths: Tensor) -> Tensor:
        """Return what the softmax of Eq. 4 takes: a cosine or a dot product, over a temperature."""
        config = self._config
        if config.similarity == "cosine":
            return cosines / config.retriever_temperature
        dots = cosines * query_lengths[:, None] * key_lengths
        # Encoders differ too much in their vectors' lengths for a fixed factor, such as the root of the width.
        return dots / (self._mean_square * config.retriever_temperature) if config.scales_dot else dots

    def label_rows(self, rows: Tensor) -> Tensor:
        """Mark, in [..., classes], the labels of these rows."""
        targets = self.tensors.targets[rows]
        return targets if self._config.multi_label else one_hot(targets, len(self.counts)).bool()

    def class_cosines(self, queries: Tensor, hidden: Tensor | None) -> Tensor:
        """Return [batch, classes] cosines to the class means, less each input's hidden rows. An empty class gets 0."""
        cosines = queries @ normalize(self.sums, dim=-1, eps=1e-6).T
        if hidden is None:
            return cosines
        texts, rows = hidden.nonzero().T
        pairs, labels = self.label_rows(rows).nonzero().T
        classes = len(self.counts)
        # A cell is one input and one class that it has hidden rows of.
        cells, cell_of, removed = (texts[pairs] * classes + labels).unique(return_inverse=True, return_counts=True)
        text = cells // classes
        label = cells % classes
        remaining = self.sums[label].index_add(0, cell_of, self.units[rows[pairs]], alpha=-1)
        remaining = remaining * (self.counts[label] > removed)[:, None]
        return cosines.index_put((text, label), (queries[text] * normalize(remaining, dim=-1, eps=1e-6)).sum(-1))


class Retriever(NamedTuple):
    """What is derived from a memory, cached in the `RetrieverWeights` of a model."""

    config: "RetrievalAugmentedConfig"
    weights: "RetrieverWeights"
    device: torch.device

    def tensors(self, memory: Memory) -> MemoryTensors:
        def build() -> MemoryTensors:
            keys = np.ascontiguousarray(memory.kernel.views.part(memory.rows.keys))
            arrays = [keys, memory.rows.arrays["static_keys"], memory.targets, memory.name_keys, *memory.memberships]
            # Or training could not use what a prediction has cached.
            with torch.inference_mode(False):
                return MemoryTensors(*(torch.from_numpy(array).to(self.device) for array in arrays))

        return self.weights.caches.setdefault("tensors", LastValue()).get(memory, build, self.device)

    def projected(self, memory: Memory) -> ProjectedKeys:
        tensors = self.tensors(memory)
        cache = cast(WeightCache, self.weights.caches.setdefault("projected", WeightCache()))
        return cache.get_for(self.weights, tensors, lambda: ProjectedKeys(self.config, self.weights.residual, tensors))


class LexicalIndex:
    """TF-IDF or BM25 over token ids, for the static retriever."""

    def __init__(self, documents: Sequence[Sequence[int]], vocabulary: int, metric: str) -> None:
        entries = [(row, *item) for row, tokens in enumerate(documents) for item in Counter(tokens).items()]
        rows, tokens, counts = torch.tensor(entries, dtype=torch.long).reshape(-1, 3).T
        size = len(documents)
        frequency = torch.bincount(tokens, minlength=vocabulary).float()
        self.idf: Tensor | None = None
        if metric == "tf-idf":
            # Smoothed idf; tokens that no document has are left out of the query.
            self.idf = (torch.log((1 + size) / (1 + frequency)) + 1) * (frequency > 0)
            weights = counts * self.idf[tokens]
            weights = weights / torch.zeros(size).index_add(0, rows, weights.square()).sqrt()[rows]
        else:
            # The 1 inside the log keeps the idf of very common tokens positive.
            idf = torch.log1p((size - frequency + 0.5) / (frequency + 0.5))
            lengths = torch.tensor([len(document) for document in documents], dtype=torch.float32)
            weights = idf[tokens] * counts * (_K1 + 1) / (counts + _K1 * (1 - _B + _B * lengths[rows] / lengths.mean()))
        self.matrix = torch.sparse_coo_tensor(
            torch.stack([rows, tokens]), weights.float(), (size, vocabulary), check_invariants=True
        ).coalesce()

    def scores(self, queries: Sequence[list[int]]) -> Tensor:
        """Return [batch, documents] scores, which are never negative."""
        counts = torch.zeros(len(queries), self.matrix.shape[1])
        for row, tokens in zip(counts, queries, strict=True):
            row.index_add_(0, torch.tensor(tokens, dtype=torch.long), torch.ones(len(tokens)))
        if self.idf is not None:
            counts = normalize(counts * self.idf, dim=1)
        return torch.sparse.mm(self.matrix, counts.T).T
