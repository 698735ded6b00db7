"""What the corpus contributes to one batch: vectors to fuse, or tokens to concatenate."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from .corpus_format import signatures
from .sequences import Segments, Span, pad

if TYPE_CHECKING:
    from .modeling import EncoderForRetrievalAugmentedClassification as Model


@dataclass(frozen=True)
class Queries:
    """One query per text: first every input's first text, then the second texts of those that have one."""

    texts: list[str]
    owners: np.ndarray  # the input that each belongs to
    size: int

    def mean_by_input(self, values: Tensor) -> Tensor:
        if len(self.texts) == self.size:
            return values
        paired = torch.from_numpy(self.owners[self.size :]).to(values.device)
        return values[: self.size].index_copy(0, paired, (values[paired] + values[self.size :]) / 2)


def queries_of(model: "Model", segments: Segments) -> Queries:
    """The pipeline hands over token ids, and the query encoder may have another vocabulary, so go back to text."""
    first, second = segments.first.rows(), segments.second.rows()
    paired = [index for index, tokens in enumerate(second) if tokens]
    texts = model.tokenizer.backend_tokenizer.decode_batch(first + [second[index] for index in paired])
    return Queries(texts, np.array([*range(len(first)), *paired]), len(first))


def nearest_rows(model: "Model", queries: Queries) -> np.ndarray:
    """[queries, k]. Neither text of an input is its neighbor, in training or in use."""
    own = signatures(queries.texts)
    banned = np.stack([own[: queries.size]] * 2, axis=1)
    banned[queries.owners[queries.size :], 1] = own[queries.size :]
    vectors = model.query_encoder(queries.texts).cpu().numpy()
    return model.corpus.searcher().nearest(vectors, model.config.fusion_k, banned[queries.owners])


def neighbor_vectors(model: "Model", segments: Segments) -> Tensor:
    """[batch, k, corpus width]. A pair's two lists are averaged rank by rank."""
    queries = queries_of(model, segments)
    vectors = model.corpus.searcher().vectors(nearest_rows(model, queries))
    return queries.mean_by_input(torch.from_numpy(vectors)).to(segments.first.ids.device)


def neighbor_tokens(model: "Model", segments: Segments) -> Span:
    """Whole neighbors, nearest first and each closed by a separator, for as long as they fit beside the prompt."""
    queries, searcher, layout = queries_of(model, segments), model.corpus.searcher(), model._layout
    found = nearest_rows(model, queries)
    rooms = (model.config.concat_max_length - layout.assemble(segments).attention_mask.sum(1)).tolist()
    contexts, separators = [], []
    for index, room in enumerate(rooms):
        # A pair's two lists take turns.
        rows = [row for row in dict.fromkeys(found[queries.owners == index].T.flatten().tolist()) if row >= 0]
        context: list[int] = []
        ends: list[int] = []
        for tokens in model._token_ids([searcher.text(row) for row in rows[: model.config.fusion_k]]):
            if len(context) + len(tokens) + 1 > room:
                break
            context += [*tokens, layout.special["end"]]
            ends += [0] * len(tokens) + [1]
        contexts.append(context)
        separators.append(ends)
    device = segments.first.ids.device
    ids, keep = pad(contexts, layout.special["pad"], device)
    return Span(torch.where(pad(separators, 0, device).ids.bool(), ids, layout.without_specials(ids)), keep)
