"""The frozen encoder that keys the corpus and asks it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import AutoModelForMaskedLM, PreTrainedConfig, PreTrainedModel

from ..encoders.families import family_of, position_limit
from ..encoders.pooling import pool_tokens
from ..encoders.pretrained import HubOptions, load_encoder, load_tokenizer
from ..encoders.state import Slot, empty, pack_bytes, weights_checksum
from ..tokens.layout import Segment, pad_rows
from ..tokens.segmenter import Segmenter, batches_by_length
from .corpus import Corpus
from .corpus_format import signatures

_MAX_LENGTH = 128


class QueryEncoder(nn.Module):
    """The mean token vector after an encoder's first layers. It has its own tokenizer, so any family can serve."""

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
        encoder.tokenizer_json.tensor = pack_bytes(load_tokenizer(name, hub).backend_tokenizer.to_str().encode())
        return encoder

    def train(self, mode: bool = True) -> Self:
        # Dropout would give a text other neighbors in training than in use.
        return super().train(False)

    def checksum(self) -> str:
        weights = [weight for _, weight in sorted(self.network.named_parameters(), key=lambda item: item[0])]
        return f"{len(self.network.get_submodule(family_of(self.network.config).layers))}:{weights_checksum(weights)}"

    @torch.no_grad()
    def forward(self, texts: Sequence[str], batch_size: int = 64) -> Tensor:
        """[texts, width] in float32."""
        rows = [encoding.ids for encoding in self._own_tokenizer().encode_batch([text.strip() for text in texts])]
        config = self.network.config
        device = self.network.device
        vectors = torch.empty(len(rows), config.hidden_size, device=device)
        with torch.autocast(device.type, enabled=False):
            for batch in batches_by_length(list(map(len, rows)), batch_size):
                ids = torch.from_numpy(pad_rows([rows[index] for index in batch], config.pad_token_id or 0)).to(device)
                keep = torch.from_numpy(pad_rows([[1] * len(rows[index]) for index in batch], 0)).to(device)
                hidden = self.network(input_ids=ids, attention_mask=keep).last_hidden_state
                vectors[batch] = pool_tokens(hidden, keep, "mean")
        return vectors

    def _own_tokenizer(self) -> Tokenizer:
        if self._tokenizer is None:
            tokenizer = Tokenizer.from_str(self.tokenizer_json.tensor.numpy().tobytes().decode())
            tokenizer.no_padding()
            tokenizer.enable_truncation(min(_MAX_LENGTH, position_limit(self.network.config)))
            self._tokenizer = tokenizer
        # Set on every use, because a copy of the tokenizer forgets it.
        if not self._tokenizer.encode_special_tokens:
            self._tokenizer.encode_special_tokens = True
        return self._tokenizer


@dataclass(frozen=True)
class Queries:
    """One query per text: first every input's first text, then the second texts of those that have one."""

    texts: list[str]
    owners: np.ndarray  # the input that each belongs to
    size: int

    @classmethod
    def of(cls, segments: list[Segment], segmenter: Segmenter) -> Self:
        """The pipeline hands over token ids, and the query encoder may have another vocabulary, so go back to text."""
        first = [one.first for one in segments]
        second = [one.second for one in segments]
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
        queries = Queries.of(segments, self.segmenter)
        searcher = self.corpus.searcher()
        layout = self.segmenter.layout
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
