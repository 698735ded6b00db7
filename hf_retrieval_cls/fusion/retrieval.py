"""Finds each input's neighbors in the corpus, with the frozen encoder that made the corpus's vectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import AutoModelForMaskedLM, PreTrainedConfig, PreTrainedModel

from ..encoders.embedding import pool_tokens
from ..encoders.families import family_of, position_limit
from ..encoders.pretrained import HubOptions, load_encoder, weights_checksum
from ..encoders.state import Slot, empty, pack_bytes
from ..encoders.tokenizing import load_tokenizer
from ..tokens.layout import Segment, pad_rows
from ..tokens.segmenter import Segmenter, batches_by_length
from .corpus import Corpus, signatures

_MAX_LENGTH = 128


class QueryEncoder(nn.Module):
    """A frozen encoder that gives the mean token vector after its first layers.

    It has its own tokenizer, so any family can serve.
    """

    def __init__(self, config: PreTrainedConfig, network: PreTrainedModel | None = None) -> None:
        super().__init__()
        self.network = AutoModelForMaskedLM.from_config(config).base_model if network is None else network
        self.network.requires_grad_(False).eval()
        self.tokenizer_json = Slot(empty(0, dtype=torch.uint8))
        self._tokenizer: Tokenizer | None = None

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
        encodings = self._own_tokenizer().encode_batch([text.strip() for text in texts])
        rows = [encoding.ids for encoding in encodings]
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
        queries = Queries.of(segments, segmenter)
        return queries.mean_by_input(self(queries.texts))

    def _own_tokenizer(self) -> Tokenizer:
        if self._tokenizer is None:
            tokenizer = Tokenizer.from_str(self.tokenizer_json.tensor.numpy().tobytes().decode())
            tokenizer.no_padding()
            tokenizer.enable_truncation(min(_MAX_LENGTH, position_limit(self.network.config)))
            self._tokenizer = tokenizer
        # This is set on every use, because a copy of the tokenizer forgets it.
        if not self._tokenizer.encode_special_tokens:
            self._tokenizer.encode_special_tokens = True
        return self._tokenizer


@dataclass(frozen=True)
class Queries:
    """A batch's queries, one per text: every input's first text, then the second texts of those that have one."""

    texts: list[str]
    owners: np.ndarray  # the input that each belongs to
    size: int  # the number of inputs

    @classmethod
    def of(cls, segments: list[Segment], segmenter: Segmenter) -> Self:
        """Decode the token ids that `forward` gets, since the query encoder may have another vocabulary."""
        first = [segment.first for segment in segments]
        second = [segment.second for segment in segments]
        paired = [index for index, tokens in enumerate(second) if tokens]
        texts = segmenter.decode(first + [second[index] for index in paired])
        owners = np.array([*range(len(first)), *paired])
        return cls(texts, owners, len(first))

    def mean_by_input(self, values: Tensor) -> Tensor:
        """Turn one value per query into one per input. A pair gets the mean of its two."""
        if len(self.texts) == self.size:
            return values
        paired = torch.from_numpy(self.owners[self.size :]).to(values.device)
        pair_means = (values[paired] + values[self.size :]) / 2
        return values[: self.size].index_copy(0, paired, pair_means)


@dataclass(frozen=True)
class CorpusRetrieval:
    corpus: Corpus
    query_encoder: QueryEncoder
    segmenter: Segmenter
    k: int

    def nearest_rows(self, queries: Queries) -> np.ndarray:
        """Return [queries, k] rows of the corpus. Neither text of an input is its neighbor, in training or in use."""
        own = signatures(queries.texts)
        # Each input bans its first text and its second. One without a second text bans its first twice.
        banned = np.stack([own[: queries.size]] * 2, axis=1)
        banned[queries.owners[queries.size :], 1] = own[queries.size :]
        vectors = self.query_encoder(queries.texts).cpu().numpy()
        return self.corpus.searcher().nearest(vectors, self.k, banned[queries.owners])

    def neighbor_vectors(self, segments: list[Segment]) -> Tensor:
        """Return [batch, k, corpus width] vectors. A pair's two lists are averaged rank by rank."""
        queries = Queries.of(segments, self.segmenter)
        vectors = self.corpus.searcher().vectors(self.nearest_rows(queries))
        return queries.mean_by_input(torch.from_numpy(vectors))

    def neighbor_tokens(self, segments: list[Segment], max_length: int) -> list[list[int]]:
        """Return the tokens of as many whole neighbors as fit beside each prompt.

        The nearest comes first, and each is closed by a separator.
        """
        queries = Queries.of(segments, self.segmenter)
        searcher = self.corpus.searcher()
        layout = self.segmenter.layout
        found = self.nearest_rows(queries)
        contexts = []
        for index, segment in enumerate(segments):
            room = max_length - len(layout.assemble(segment).ids)
            # A pair's two lists take turns.
            interleaved = found[queries.owners == index].T.flatten().tolist()
            rows = [row for row in dict.fromkeys(interleaved) if row >= 0]
            context: list[int] = []
            for tokens in self.segmenter.token_ids([searcher.text(row) for row in rows[: self.k]]):
                if len(context) + len(tokens) + 1 > room:
                    break
                context += [*layout.own_tokens(tokens), layout.special["end"]]
            contexts.append(context)
        return contexts
