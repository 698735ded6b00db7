"""The torch `Encoder`: texts to keys, with ReFusion inside the layers where a model has it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import ModelOutput

from ..memory.edits import chunk_weights
from ..memory.memory import Memory
from ..memory.rows import Encoded, Views, layer_number
from ..support import IS_SHIPPED_COPY
from .chunking import Decode
from .keys import NetworkEncoder
from .networks import pool_tokens, reads_token_types
from .tokens import BATCH_SIZE, Input, Layout, Segment, Segmenter, fingerprints_of, network_inputs, pad_rows

if TYPE_CHECKING:
    from ..model.configuration import RetrievalAugmentedConfig
    from ..papers.corpus import CorpusRetrieval, QueryEncoder
    from ..papers.fusion import Fusion
    from .shortcuts import Shortcuts


# `inputs_embeds`, `hidden_states` and `attentions` at the caller's positions.
#
# The encoder's own positions are others: padding is gone, the template is in, and a long text takes several passes.


class _Placed(int):
    """A token id that knows its place in the caller's flattened batch, wherever the layout moves it."""

    place: int


@dataclass
class TokenStates:
    """Follows the tokens of one call of `forward` through the encoder."""

    shape: tuple[int, int]
    inputs_embeds: Tensor | None
    wanted: list[str]  # "hidden_states", "attentions" or both
    found: dict[str, tuple[Tensor, ...]] = field(default_factory=dict)
    _layouts: dict[int, Layout] = field(default_factory=dict)  # by the `id` of each of the caller's chunks

    def read(self, layout: Layout, input_ids: Tensor, is_real: Tensor, decode: Decode) -> list[Input]:
        places = torch.arange(input_ids.numel()).view(self.shape)
        inputs = []
        for ids, row_places, keep in zip(input_ids, places, is_real, strict=True):
            tokens = list(map(_placed, ids[keep].tolist(), row_places[keep].tolist()))
            inputs.append(layout.read(tokens, decode))
            first, *later = inputs[-1].chunks
            self._layouts[id(first)] = _with_own_special_tokens(layout, tokens)
            self._layouts |= {id(chunk): layout for chunk in later}
        return inputs

    def watching(
        self, encoder: PreTrainedModel, segments: Sequence[Segment], contexts: Sequence[list[int]]
    ) -> Callable[..., ModelOutput]:
        """Return what to call in place of the encoder, for one pass over these segments."""
        if id(segments[0]) not in self._layouts:  # they are neighbors that are encoded again
            return encoder
        rows = [self._layouts[id(one)].assemble(one, context) for one, context in zip(segments, contexts, strict=True)]
        places = pad_rows([[getattr(token, "place", -1) for token in row.ids] for row in rows], -1)
        return partial(self._run, encoder, torch.from_numpy(places).to(encoder.device))

    def _run(self, encoder: PreTrainedModel, places: Tensor, **inputs: object) -> ModelOutput:
        if self.inputs_embeds is not None:
            of_template = encoder.get_input_embeddings()(inputs.pop("input_ids"))
            given = self.inputs_embeds.flatten(0, 1).to(of_template)[places]
            inputs["inputs_embeds"] = torch.where(places[..., None] >= 0, given, of_template)
        output = encoder(**inputs | {f"output_{name}": True for name in self.wanted})
        for name in self.wanted:
            layers = output.get(name, output.get(f"encoder_{name}", ()))
            to_caller = self._states if name == "hidden_states" else self._attention
            moved = tuple(to_caller(layer, places) for layer in layers)
            self.found[name] = tuple(map(torch.add, self.found[name], moved)) if name in self.found else moved
        return output

    def _states(self, layer: Tensor, places: Tensor) -> Tensor:
        states = layer.new_zeros(*self.shape, layer.shape[-1])
        states.flatten(0, 1)[places[places >= 0]] = layer[places >= 0]
        return states

    def _attention(self, layer: Tensor, places: Tensor) -> Tensor:
        size, length = self.shape
        attention = layer.new_zeros(size, layer.shape[1], length, length)
        is_placed = places >= 0
        chunks, queries, keys = (is_placed[:, :, None] & is_placed[:, None]).nonzero(as_tuple=True)
        rows = places[chunks, queries] // length
        weights = layer[chunks, :, queries, keys]
        attention[rows, :, places[chunks, queries] % length, places[chunks, keys] % length] = weights
        return attention


def nearest_ids(inputs_embeds: Tensor, table: Tensor) -> Tensor:
    """Name the token that each embedding is most like. The ids part a pair and a long text, and serve any search."""
    with torch.no_grad(), torch.autocast(table.device.type, enabled=False):
        units = normalize(table.float(), dim=1)
        return torch.stack([(row.to(units) @ units.T).argmax(1) for row in inputs_embeds])


def _placed(token: int, place: int) -> int:
    placed = _Placed(token)
    placed.place = place
    return placed


def _with_own_special_tokens(layout: Layout, tokens: list[int]) -> Layout:
    """Have the layout put the caller's own start, end and separator around a text, so that they keep their places."""
    special = dict(layout.special)
    if tokens[:1] == [special["start"]]:
        special["start"] = tokens[0]
    if tokens[-1:] == [special["end"]]:
        special["end"] = tokens[-1]
    separator = [token for token in tokens[1:-1] if token in special["between"]]
    if separator == special["between"]:
        special["between"] = separator
    return replace(layout, special=special)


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
    config: "RetrievalAugmentedConfig",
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
class TorchEncoder(NetworkEncoder):
    config: "RetrievalAugmentedConfig"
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
            encoded = super().encode(texts, text_pairs, batch_size, advance)
            if not self.config.has_static_keys:
                return encoded
            static_keys = self.static_keys(self.segmenter.segments(texts, text_pairs))
            return encoded.with_arrays(static_keys=static_keys.cpu().numpy())

    @property
    def _width(self) -> int:
        return self.config.hidden_size

    def _embed(self, segments: list[Segment]) -> np.ndarray:
        with torch.no_grad():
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
            from .shortcuts import plan_packing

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
