"""What the corpus contributes to one batch: vectors to fuse, or tokens to concatenate."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..core.layout import Segment
from ..core.segmenter import Segmenter
from .corpus import Corpus
from .corpus_format import signatures
from .query_encoder import QueryEncoder


@dataclass(frozen=True)
class Queries:
    """One query per text: first every input's first text, then the second texts of those that have one."""

    texts: list[str]
    owners: np.ndarray  # the input that each belongs to
    size: int

    @classmethod
    def of(cls, segments: list[Segment], segmenter: Segmenter) -> Self:
        """The pipeline hands over token ids, and the query encoder may have another vocabulary, so go back to text."""
        first, second = [one.first for one in segments], [one.second for one in segments]
        paired = [index for index, tokens in enumerate(second) if tokens]
        texts = segmenter.decode(first + [second[index] for index in paired])
        return cls(texts, np.array([*range(len(first)), *paired]), len(first))

    def mean_by_input(self, values: Tensor) -> Tensor:
        if len(self.texts) == self.size:
            return values
        paired = torch.from_numpy(self.owners[self.size :]).to(values.device)
        return values[: self.size].index_copy(0, paired, (values[paired] + values[self.size :]) / 2)


@dataclass(frozen=True)
class CorpusRetrieval:
    corpus: Corpus
    query_encoder: QueryEncoder
    segmenter: Segmenter
    k: int

    def nearest_rows(self, queries: Queries) -> np.ndarray:
        """[queries, k]. Neither text of an input is its neighbor, in training or in use."""
        own = signatures(queries.texts)
        banned = np.stack([own[: queries.size]] * 2, axis=1)
        banned[queries.owners[queries.size :], 1] = own[queries.size :]
        vectors = self.query_encoder(queries.texts).cpu().numpy()
        return self.corpus.searcher().nearest(vectors, self.k, banned[queries.owners])

    def neighbor_vectors(self, segments: list[Segment]) -> Tensor:
        """[batch, k, corpus width]. A pair's two lists are averaged rank by rank."""
        queries = Queries.of(segments, self.segmenter)
        vectors = self.corpus.searcher().vectors(self.nearest_rows(queries))
        return queries.mean_by_input(torch.from_numpy(vectors))

    def neighbor_tokens(self, segments: list[Segment], max_length: int) -> list[list[int]]:
        """Whole neighbors, nearest first and each closed by a separator, for as long as they fit beside the prompt."""
        queries, searcher, layout = Queries.of(segments, self.segmenter), self.corpus.searcher(), self.segmenter.layout
        found = self.nearest_rows(queries)
        contexts = []
        for index, segment in enumerate(segments):
            room = max_length - len(layout.assemble(segment).ids)
            # A pair's two lists take turns.
            rows = [row for row in dict.fromkeys(found[queries.owners == index].T.flatten().tolist()) if row >= 0]
            context: list[int] = []
            for tokens in self.segmenter.token_ids([searcher.text(row) for row in rows[: self.k]]):
                if len(context) + len(tokens) + 1 > room:
                    break
                context += [*layout.own_tokens(tokens), layout.special["end"]]
            contexts.append(context)
        return contexts
