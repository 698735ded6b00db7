"""Making a pass through the encoder cheap. No result depends on it, so a saved model does without this code."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from ..memory.rows import layer_number
from ..support import JsonObject
from .networks import family_of, known_family, layers_of
from .tokens import Assembled

# Attention costs the square of a row's width, so rows are not made longer than this for packing's sake.
_ROW_TOKENS = 96
_MIN_SAVING = 0.1
# That holds 170,000 tokens of a base-size encoder. Any further text takes the whole pass each time.
_MOST_BYTES = 1 << 29
# In a narrower encoder, converting the numbers costs more than multiplying them.
_LEAST_BFLOAT16_WIDTH = 256
# The upper half of a shallower encoder learns too little, so all of it trains.
_LEAST_LAYERS = 12
LayerOutput = Tensor | tuple[Tensor, ...]


# Packs several short inputs into one row of the encoder's batch, so that no time goes into padding.
#
# A random batch is about half padding. Each input keeps its own positions and attends only to itself, so its vectors
# are those that it would have had alone.


@dataclass(frozen=True)
class Packing:
    keep: Tensor  # [batch, width] true for the real tokens of the padded batch
    places: Tensor  # [batch, width] where each lies in the flattened rows
    shape: tuple[int, int]

    def starts(self) -> tuple[Tensor, Tensor]:
        """Return the row and column of each input's first token."""
        return self.places[:, 0] // self.shape[1], self.places[:, 0] % self.shape[1]

    def pack(self, encoder: PreTrainedModel, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        size, width = self.keep.shape
        first_position = encoder.embeddings.padding_idx + 1 if family_of(encoder.config).position_offset else 0
        owners = self.into_rows(torch.arange(1, size + 1)[:, None].expand(-1, width))
        apart = owners[:, None, :, None] != owners[:, None, None, :]
        return {
            **{name: self.into_rows(values) for name, values in inputs.items()},
            "position_ids": self.into_rows(torch.arange(first_position, first_position + width).expand(size, -1)),
            "attention_mask": apart.to(encoder.dtype) * torch.finfo(encoder.dtype).min,
        }

    def unpack(self, hidden: Tensor) -> Tensor:
        return hidden.flatten(0, 1)[self.places]

    def into_rows(self, values: Tensor) -> Tensor:
        """Move [batch, width, ...] values to their places in the rows."""
        flat = values.new_zeros(math.prod(self.shape), *values.shape[2:])
        flat[self.places[self.keep]] = values[self.keep]
        return flat.unflatten(0, self.shape)


def plan_packing(encoder: PreTrainedModel, attention_mask: Tensor) -> Packing | None:
    """Plan the rows, or return None if it gains little, as on an accelerator, which small batches do not fill."""
    family = known_family(encoder.config)
    if len(attention_mask) < 3 or attention_mask.device.type != "cpu" or not (family and family.takes_own_mask):
        return None
    keep = attention_mask.bool()
    lengths = keep.sum(1).tolist()
    if sum(lengths) > (1 - _MIN_SAVING) * keep.numel():
        return None
    row_lengths = [0] * max(1, sum(lengths) // max(_ROW_TOKENS, *lengths))
    row_and_column = {}
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        row = row_lengths.index(min(row_lengths))
        row_and_column[index] = (row, row_lengths[row])
        row_lengths[row] += lengths[index]
    width = max(row_lengths)
    if len(row_lengths) * width > (1 - _MIN_SAVING) * keep.numel():
        return None
    starts = torch.tensor([row * width + column for _, (row, column) in sorted(row_and_column.items())])
    return Packing(keep, (starts[:, None] + torch.arange(keep.shape[1])) * keep, (len(row_lengths), width))


# Two ways in which `fit` makes a pass through the encoder cheap. A finished model has neither.
#
# It multiplies in bfloat16 where the processor is quick at that. And while only the upper half of the layers trains,
# the lower half gives a text the same states every time, so it runs once.


def lower_half(encoder: PreTrainedModel) -> int:
    """Count the layers that may stay frozen: those up to the `middle` view's, so that no view needs a state below."""
    layers = len(layers_of(encoder))
    return layer_number("middle", layers) if layers >= _LEAST_LAYERS else 0


def has_bfloat16_cpu() -> bool:
    """Say whether the CPU multiplies twice as fast in bfloat16. Any other would be far slower in it."""
    features: JsonObject = getattr(torch.cpu, "get_capabilities", dict)()  # an older torch cannot tell
    return any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))


class Shortcuts:
    """What one pretrained encoder and its copies share, for as long as their lower halves stay as they are."""

    def __init__(self, *, may_round: bool, keeps_states: bool) -> None:
        self._rounds = may_round and has_bfloat16_cpu()
        self._keeps_states = keeps_states
        self._states: dict[tuple[int, ...], Tensor] = {}  # [tokens, width] by an input's token ids
        self._bytes = 0
        self._gives_tuples = False

    def __deepcopy__(self, _: object) -> Self:
        return self

    @contextmanager
    def taken(self, encoder: PreTrainedModel, rows: Sequence[Assembled], packing: Packing | None) -> Iterator[None]:
        """Surround one pass of these inputs through the encoder."""
        with ExitStack() as stack:
            is_wide = encoder.config.hidden_size >= _LEAST_BFLOAT16_WIDTH
            if self._rounds and is_wide and encoder.device.type == "cpu":
                stack.enter_context(torch.autocast("cpu", torch.bfloat16))
            if self._keeps_states and known_family(encoder.config) and lower_half(encoder):
                inputs = [tuple(row.ids) for row in rows]
                layers = layers_of(encoder)[: lower_half(encoder)]
                if all(ids in self._states for ids in inputs):
                    # Each lower layer answers at once with the states that the last of them gave before.
                    output = self._recalled(inputs, packing)
                    for layer in layers:
                        layer.forward = lambda *_, **__: output
                        stack.callback(delattr, layer, "forward")
                else:
                    # Without dropout, it does not matter which texts are known.
                    for module in (encoder.embeddings, *layers):
                        stack.callback(module.train, module.training)
                        module.eval()
                    hook = layers[-1].register_forward_hook(lambda _, __, output: self._note(inputs, packing, output))
                    stack.enter_context(hook)
            yield

    def _note(self, inputs: list[tuple[int, ...]], packing: Packing | None, output: LayerOutput) -> None:
        self._gives_tuples = isinstance(output, tuple)
        states = output[0] if isinstance(output, tuple) else output
        for ids, row_states in zip(inputs, packing.unpack(states) if packing else states, strict=True):
            if ids not in self._states and self._bytes < _MOST_BYTES:
                self._states[ids] = row_states[: len(ids)].detach().clone()
                self._bytes += self._states[ids].nbytes

    def _recalled(self, inputs: list[tuple[int, ...]], packing: Packing | None) -> LayerOutput:
        states = pad_sequence([self._states[ids] for ids in inputs], batch_first=True)
        if packing:
            states = packing.into_rows(states)
        return (states,) if self._gives_tuples else states
