"""The space in which an input meets the memory's keys and class means."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from ..encoders.caching import WeightCache
from .configuration import RetrievalAugmentedConfig
from .memory_module import MemoryTensors


@dataclass(frozen=True)
class KeySpace:
    center: Tensor  # [hidden]
    units: Tensor  # [n, hidden] projected keys of length 1
    lengths: Tensor  # [n] their lengths before that
    labels: Tensor  # [n], or for tags [n, classes]
    sums: Tensor  # [classes, hidden] of the units
    counts: Tensor  # [classes]


class Retriever(nn.Module):
    def __init__(self, config: RetrievalAugmentedConfig) -> None:
        super().__init__()
        learned = config.objective in ("joint", "em-l", "r-l")
        # Added to the identity and zero at first, so training starts from the encoder's own geometry.
        self.residual = nn.Parameter(torch.zeros(config.hidden_size, config.hidden_size)) if learned else None
        self.centered = config.similarity == "cosine" and (config.has_common_direction or config.multi_label)
        self.dot = config.similarity == "dot"
        self.temperature = config.retriever_temperature
        self._cache: WeightCache[KeySpace] = WeightCache()

    def space_of(self, memory: MemoryTensors) -> KeySpace:
        return self._cache.get_for(self, memory, lambda: self.space(memory.keys, memory.labels, memory.name_keys))

    def space(self, keys: Tensor, labels: Tensor, name_keys: Tensor) -> KeySpace:
        center = keys.mean(0) if self.centered else keys.new_zeros(keys.shape[1])
        units, lengths = self.project(keys, center)
        sums, named = torch.zeros_like(name_keys), name_keys.any(1, keepdim=True)
        if named.any():
            sums = self.project(name_keys, center)[0] * named
        if labels.ndim == 2:
            return KeySpace(center, units, lengths, labels, sums + labels.T.float() @ units, labels.sum(0))
        sums = sums.index_add(0, labels, units)
        return KeySpace(center, units, lengths, labels, sums, torch.bincount(labels, minlength=len(name_keys)))

    def project(self, vectors: Tensor, center: Tensor) -> tuple[Tensor, Tensor]:
        """Directions and lengths."""
        vectors = vectors - center
        if self.residual is not None:
            vectors = vectors + linear(vectors, self.residual.float())
        return normalize(vectors, dim=-1, eps=1e-6), vectors.norm(dim=-1)

    def scores(self, cosines: Tensor, query_lengths: Tensor, key_lengths: Tensor) -> Tensor:
        """What the softmax of Eq. 4 takes: the paper's dot product, or a cosine over a temperature."""
        return cosines * query_lengths[:, None] * key_lengths if self.dot else cosines / self.temperature


def class_cosines(queries: Tensor, space: KeySpace, excluded: Tensor | None) -> Tensor:
    """[batch, classes] cosines to the class means, less each row's excluded examples. An empty class scores 0."""
    cosines = queries @ normalize(space.sums, dim=-1, eps=1e-6).T
    if excluded is None:
        return cosines
    rows, examples = excluded.nonzero().T
    classes, labels = len(space.counts), space.labels[examples]
    if labels.ndim == 2:
        pairs, labels = labels.nonzero().T
        rows, examples = rows[pairs], examples[pairs]
    cells, cell_of, removed = (rows * classes + labels).unique(return_inverse=True, return_counts=True)
    row, label = cells // classes, cells % classes
    remaining = space.sums[label].index_add(0, cell_of, space.units[examples], alpha=-1)
    remaining = remaining * (space.counts[label] > removed)[:, None]
    return cosines.index_put((row, label), (queries[row] * normalize(remaining, dim=-1, eps=1e-6)).sum(-1))
