"""The torch `Encoder`: texts to keys, with ReFusion inside the layers where a model has it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from ..encoders.families import reads_token_types
from ..encoders.packing import plan_packing
from ..encoders.pooling import pool_tokens
from ..fusion.layers import Fusion
from ..fusion.retrieval import CorpusRetrieval, Queries, QueryEncoder
from ..inference.readout import BATCH_SIZE, Encoded
from ..memory.chunk_weights import chunk_weights
from ..memory.memory import Memory
from ..tokens.layout import Input, Segment, network_inputs
from ..tokens.segmenter import Segmenter
from .configuration import RetrievalAugmentedConfig


@contextmanager
def evaluating(module: nn.Module, device: torch.device) -> Iterator[None]:
    """No dropout, no gradient and no autocast, also in the middle of training."""
    was_training = module.training
    if was_training:
        module.eval()
    try:
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            yield
    finally:
        if was_training:
            module.train()


def keys_of(hidden: Tensor, keep: Tensor, config: RetrievalAugmentedConfig, projection: nn.Module | None) -> Tensor:
    keys = torch.cat([pool_tokens(hidden, keep, mode) for mode in config.poolings or [str(config.pooling)]], 1)
    return keys if projection is None else projection(keys)


@dataclass(frozen=True)
class TorchEncoder:
    config: RetrievalAugmentedConfig
    segmenter: Segmenter
    backbone: PreTrainedModel
    projection: nn.Module | None
    query_encoder: QueryEncoder | None
    retrieval: CorpusRetrieval | None
    fusion: Fusion | None
    device: torch.device
    evaluating: Callable[[], AbstractContextManager[None]]

    def encode(
        self,
        texts: Sequence[str],
        text_pairs: Sequence[str | None],
        batch_size: int = BATCH_SIZE,
        advance: Callable[[int], object] | None = None,
    ) -> Encoded:
        def embed(segments: list[Segment]) -> np.ndarray:
            return self.embed(segments).cpu().numpy()

        with self.evaluating():
            encoded = self.segmenter.encode(texts, text_pairs, embed, self.config.hidden_size, batch_size, advance)
            if not self.config.has_static_keys:
                return encoded
            return replace(
                encoded, static_keys=self.static_keys(self.segmenter.segments(texts, text_pairs)).cpu().numpy()
            )

    def fingerprints(self, texts: Sequence[str], text_pairs: Sequence[str | None]) -> np.ndarray:
        return self.segmenter.fingerprints(texts, text_pairs)

    def vectors(self, inputs: list[Input], memory: Memory, own: np.ndarray | None) -> Tensor:
        """[batch, hidden] x of Eq. 1: the keys that `encode` and `focused` would give, with their gradient."""
        keys = self.embed([chunk for found in inputs for chunk in found.chunks])
        if len(keys) == len(inputs):
            return keys
        groups = keys.split([len(found.chunks) for found in inputs])
        weights = chunk_weights(memory, [group.detach().cpu().numpy() for group in groups], own)
        return torch.stack(
            [(group.new_tensor(shares)[:, None] * group).sum(0) for shares, group in zip(weights, groups, strict=True)]
        )

    def embed(self, segments: list[Segment]) -> Tensor:
        """[batch, hidden] in float32."""
        encoder = self.backbone.base_model
        layout = self.segmenter.layout
        contexts: list[list[int]] = [[] for _ in segments]
        if self.retrieval and self.config.fusion == "concat":
            contexts = self.retrieval.neighbor_tokens(segments, self.config.concat_max_length)
        arrays = network_inputs(list(map(layout.assemble, segments, contexts)), layout.special["pad"])
        tokens = {name: torch.from_numpy(array).to(self.device) for name, array in arrays.items()}
        keep = tokens.pop("pooled")
        if not reads_token_types(encoder.config):
            del tokens["token_type_ids"]
        packing = plan_packing(encoder, tokens["attention_mask"])
        fusing: AbstractContextManager[None] = nullcontext()
        if self.retrieval and self.fusion is not None:
            fused = self.fusion(self.retrieval.neighbor_vectors(segments).to(self.device))
            fusing = self.fusion.adding(fused, encoder, packing.starts() if packing else None)
        with fusing:
            hidden = packing.unpack(encoder(**packing.pack(encoder, tokens))[0]) if packing else encoder(**tokens)[0]
        return keys_of(hidden, keep, self.config, self.projection)

    def static_keys(self, segments: list[Segment]) -> Tensor:
        """[batch, query width] the frozen encoder's vectors, or [batch, 0] where the retriever has no use for them."""
        if self.query_encoder is None or not self.config.has_static_keys:
            return torch.zeros(len(segments), 0)
        queries = Queries.of(segments, self.segmenter)
        return queries.mean_by_input(self.query_encoder(queries.texts))
