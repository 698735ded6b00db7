"""`inputs_embeds`, `hidden_states` and `attentions` at the caller's positions.

The encoder's own positions are others: padding is gone, the template is in, and a long text takes several passes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize
from transformers import PreTrainedModel
from transformers.utils import ModelOutput

from ..tokens.layout import Decode, Input, Layout, Segment, pad_rows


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
            self._layouts |= {id(first): _with_own_special_tokens(layout, tokens)}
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
