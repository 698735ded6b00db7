"""The torch `Encoder`: texts to keys, with ReFusion inside the layers where a model has it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from ..core.interfaces import BATCH_SIZE, Encoded
from ..encoders.families import family_of
from ..encoders.packing import plan_packing
from ..encoders.segmenter import Segmenter
from ..encoders.sequences import Segments, masked_mean
from ..fusion.layers import Fusion
from ..fusion.query_encoder import QueryEncoder
from ..fusion.retrieval import CorpusRetrieval, Queries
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


@dataclass(frozen=True)
class TorchEncoder:
    config: RetrievalAugmentedConfig
    segmenter: Segmenter
    backbone: PreTrainedModel
    query_encoder: QueryEncoder | None
    retrieval: CorpusRetrieval | None
    fusion: Fusion | None
    evaluating: Callable[[], AbstractContextManager[None]]

    def encode(
        self,
        texts: Sequence[str],
        text_pairs: Sequence[str | None],
        batch_size: int = BATCH_SIZE,
        advance: Callable[[int], object] | None = None,
    ) -> Encoded:
        size = len(texts)
        keys, static_keys = (np.empty((size, width), np.float32) for width in self.config.key_widths)
        fingerprints, truncated, complete = np.empty(size, np.int64), np.empty(size, bool), np.empty(size, bool)
        with self.evaluating():
            for batch in self.segmenter.batches(texts, text_pairs, batch_size):
                keys[batch.rows] = self.embed(batch.segments).cpu().numpy()
                static_keys[batch.rows] = self.static_keys(batch.segments).cpu().numpy()
                fingerprints[batch.rows] = batch.segments.fingerprints().cpu().numpy()
                complete[batch.rows] = self.segmenter.layout.is_complete(batch.segments).cpu().numpy()
                truncated[batch.rows] = batch.truncated
                if advance:
                    advance(len(batch.rows))
        unknown_share = np.zeros(size)
        # Enough characters for all the tokens that are read.
        read = 8 * self.config.max_length
        for row in np.flatnonzero(~complete).tolist():
            both = f"{texts[row][:read]} {(text_pairs[row] or '')[:read]}"
            unknown_share[row] = self.segmenter.unknown_share(both.strip())
        return Encoded(
            list(texts), list(text_pairs), keys, static_keys, fingerprints, truncated, complete, unknown_share
        )

    def embed(self, segments: Segments) -> Tensor:
        """[batch, hidden] in float32: x of Eq. 1, and the key under which an example is remembered."""
        encoder, context = self.backbone.base_model, None
        if self.retrieval and self.config.fusion == "concat":
            context = self.retrieval.neighbor_tokens(segments, self.config.concat_max_length)
        inputs = self.segmenter.layout.assemble(segments, context)
        tokens = {"input_ids": inputs.input_ids, "attention_mask": inputs.attention_mask}
        if family_of(encoder.config).token_types and encoder.config.type_vocab_size > 1:
            tokens["token_type_ids"] = inputs.token_type_ids
        packing = plan_packing(encoder, inputs.attention_mask)
        fusing: AbstractContextManager[None] = nullcontext()
        if self.retrieval and self.fusion is not None:
            fused = self.fusion(self.retrieval.neighbor_vectors(segments))
            fusing = self.fusion.adding(fused, encoder, packing.starts() if packing else None)
        with fusing:
            hidden = packing.unpack(encoder(**packing.pack(encoder, tokens))[0]) if packing else encoder(**tokens)[0]
        if self.config.pooling == "mean":
            return masked_mean(hidden, inputs.own)
        return (hidden[inputs.mask] if self.config.pooling == "mask" else hidden[:, 0]).float()

    def static_keys(self, segments: Segments) -> Tensor:
        """[batch, query width] the frozen encoder's vectors, or [batch, 0] where the retriever has no use for them."""
        if self.query_encoder is None or not self.config.has_static_keys:
            return torch.zeros(len(segments.first.ids), 0)
        queries = Queries.of(segments, self.segmenter)
        return queries.mean_by_input(self.query_encoder(queries.texts))
