"""The space in which an input meets the memory's keys and class means."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from ...encoders.state import WeightCache
from ...support.caching import LastValue
from ..configuration import RetrievalAugmentedConfig
from ..memory_module import MemoryTensors

_K1 = 1.5
_B = 0.75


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
        self.lexical_index: LastValue[LexicalIndex] = LastValue()

    def space_of(self, memory: MemoryTensors) -> KeySpace:
        return self._cache.get_for(self, memory, lambda: self.space(memory.keys, memory.labels, memory.name_keys))

    def space(self, keys: Tensor, labels: Tensor, name_keys: Tensor) -> KeySpace:
        center = keys.mean(0) if self.centered else keys.new_zeros(keys.shape[1])
        units, lengths = self.project(keys, center)
        sums = torch.zeros_like(name_keys)
        named = name_keys.any(1, keepdim=True)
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
    classes = len(space.counts)
    labels = space.labels[examples]
    if labels.ndim == 2:
        pairs, labels = labels.nonzero().T
        rows = rows[pairs]
        examples = examples[pairs]
    cells, cell_of, removed = (rows * classes + labels).unique(return_inverse=True, return_counts=True)
    row = cells // classes
    label = cells % classes
    remaining = space.sums[label].index_add(0, cell_of, space.units[examples], alpha=-1)
    remaining = remaining * (space.counts[label] > removed)[:, None]
    return cosines.index_put((row, label), (queries[row] * normalize(remaining, dim=-1, eps=1e-6)).sum(-1))


class LexicalIndex:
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
        """[batch, documents], never negative."""
        counts = torch.zeros(len(queries), self.matrix.shape[1])
        for row, tokens in zip(counts, queries, strict=True):
            row.index_add_(0, torch.tensor(tokens, dtype=torch.long), torch.ones(len(tokens)))
        if self.idf is not None:
            counts = normalize(counts * self.idf, dim=1)
        return torch.sparse.mm(self.matrix, counts.T).T
