"""TF-IDF and BM25 over token ids, for the static retriever."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

_K1, _B = 1.5, 0.75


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
