"""The torch `Encoder`: texts to keys, with ReFusion inside the layers where a model has it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import ModelOutput

from ..encoders.embedding import pool_tokens, reads_token_types
from ..memory.chunk_weights import chunk_weights
from ..memory.memory import Memory
from ..memory.rows import Encoded, Keyed
from ..memory.views import Views, layer_number
from ..support.errors import IS_SHIPPED_COPY
from ..tokens.layout import Input, Layout, Segment, network_inputs
from ..tokens.segmenter import BATCH_SIZE, Segmenter, fingerprints_of
from .configuration import RetrievalAugmentedConfig
from .token_states import TokenStates

if TYPE_CHECKING:
    from ..encoders.shortcuts import Shortcuts
    from ..fusion.layers import Fusion
    from ..fusion.retrieval import CorpusRetrieval, QueryEncoder


@contextmanager
def evaluating(module: nn.Module, device: torch.device) -> Iterator[None]:
    """Switch off dropout, gradients and autocast, also in the middle of training."""
    was_training = module.training
    if was_training:
        module.eval()
    try:
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            yield
    finally:
        if was_training:
            module.train()


def keys_of(
    network: Callable[..., ModelOutput],
    tokens: dict[str, Tensor],
    keep: Tensor,
    config: RetrievalAugmentedConfig,
    projection: nn.Module | None,
    layers: Sequence[str],
    unpack: Callable[[Tensor], Tensor] = lambda hidden: hidden,
) -> Tensor:
    """Run the network once. Return its vectors, and after them the means of these layers over the tokens in `keep`."""
    settings: dict[str, Tensor | bool] = {"output_hidden_states": bool(layers)}
    if config.question is not None:
        settings["use_cache"] = False
    if config.has_decoder:
        start = getattr(config.encoder_config, "decoder_start_token_id", None)
        settings["decoder_input_ids"] = torch.full_like(keep[:, :1], config.pad_token_id if start is None else start)
    output = network(**tokens, **settings)
    if config.has_decoder:
        vectors = output[0][:, 0].float()
    else:
        hidden = unpack(output[0])
        vectors = torch.cat([pool_tokens(hidden, keep, mode) for mode in config.poolings or [str(config.pooling)]], 1)
    views = [vectors if projection is None else projection(vectors)]
    for name in layers:
        states = output["encoder_hidden_states" if config.has_decoder else "hidden_states"]
        views.append(pool_tokens(unpack(states[layer_number(name, len(states) - 1)]), keep, "mean"))
    return torch.cat(views, 1)


@dataclass(frozen=True)
class TorchEncoder:
    config: RetrievalAugmentedConfig
    segmenter: Segmenter
    backbone: PreTrainedModel
    projection: nn.Module | None
    query_encoder: "QueryEncoder | None"
    retrieval: "CorpusRetrieval | None"
    fusion: "Fusion | None"
    device: torch.device
    evaluating: Callable[[], AbstractContextManager[None]]
    states: TokenStates | None  # where `forward` was asked about single tokens
    shortcuts: "Shortcuts | None"

    def encode(
        self,
        texts: Sequence[str],
        text_pairs: Sequence[str | None],
        batch_size: int = BATCH_SIZE,
        advance: Callable[[int], object] | None = None,
    ) -> Encoded:
        with self.evaluating():
            width = self.config.hidden_size
            encoded = self.segmenter.encode(texts, text_pairs, self._all_views, width, batch_size, advance)
            if not self.config.has_static_keys:
                return encoded
            static_keys = self.static_keys(self.segmenter.segments(texts, text_pairs))
            return encoded.with_arrays(static_keys=static_keys.cpu().numpy())

    def keyed(self, inputs: list[Input]) -> Keyed:
        """Encode inputs whose texts are not at hand."""
        with torch.no_grad():
            return self.segmenter.keyed(inputs, self._all_views, self.config.hidden_size, BATCH_SIZE, None)

    def _all_views(self, segments: list[Segment]) -> np.ndarray:
        return self.embed(segments, self.segmenter.views.layers).cpu().numpy()

    def vectors(self, inputs: list[Input], memory: Memory, *, leave_out: bool) -> Tensor:
        """Return x of Eq. 1: the [batch, width] vectors that `encode` and `pool_chunks` give, with their gradient."""
        keys = self.embed([chunk for found in inputs for chunk in found.chunks])
        if len(keys) == len(inputs):
            return keys
        groups = keys.split([len(found.chunks) for found in inputs])
        left_out = fingerprints_of(inputs) if leave_out else None
        weights = chunk_weights(memory, [group.detach().cpu().numpy() for group in groups], left_out)
        return torch.stack(
            [(group.new_tensor(shares)[:, None] * group).sum(0) for shares, group in zip(weights, groups, strict=True)]
        )

    def embed(self, segments: list[Segment], layers: Sequence[str] = ()) -> Tensor:
        """Return the [batch, width] vectors of segments in float32, with the views of these layers after them."""
        encoder = self.backbone.base_model
        layout = self.segmenter.layout
        contexts: list[list[int]] = [[] for _ in segments]
        if self.retrieval and self.config.fusion == "concat":
            contexts = self.retrieval.neighbor_tokens(segments, self.config.concat_max_length)
        rows = list(map(layout.assemble, segments, contexts))
        arrays = network_inputs(rows, layout.special["pad"])
        tokens = {name: torch.from_numpy(array).to(self.device) for name, array in arrays.items()}
        keep = tokens.pop("pooled")
        if not reads_token_types(encoder.config):
            del tokens["token_type_ids"]
        packing = None
        if not (IS_SHIPPED_COPY or self.states):  # packing only saves time, so a saved model does without that code
            from ..encoders.packing import plan_packing

            packing = plan_packing(encoder, tokens["attention_mask"])
        fusing: AbstractContextManager[None] = nullcontext()
        if self.retrieval and self.fusion is not None:
            fused = self.fusion(self.retrieval.neighbor_vectors(segments).to(self.device))
            fusing = self.fusion.adding(fused, encoder, packing.starts() if packing else None)
        with fusing, self.shortcuts.taken(encoder, rows, packing) if self.shortcuts else nullcontext():
            if packing is None:
                network = self.states.watching(encoder, segments, contexts) if self.states else encoder
                return keys_of(network, tokens, keep, self.config, self.projection, layers)
            packed = packing.pack(encoder, tokens)
            return keys_of(encoder, packed, keep, self.config, self.projection, layers, packing.unpack)

    def static_keys(self, segments: list[Segment]) -> Tensor:
        """Return the frozen encoder's vectors, or [batch, 0] where the retriever has no use for them."""
        if self.query_encoder is None or not self.config.has_static_keys:
            return torch.zeros(len(segments), 0)
        return self.query_encoder.keys_of(segments, self.segmenter)


def segmenter_of(tokenizer: PreTrainedTokenizerBase, layout: Layout, views: Views) -> Segmenter:
    return Segmenter(
        layout,
        # Never with padding or truncation: switching those on a shared tokenizer is not thread-safe.
        lambda texts: tokenizer(texts, add_special_tokens=False, verbose=False).encodings,
        lambda rows: tokenizer.backend_tokenizer.decode_batch(rows),
        views,
    )
