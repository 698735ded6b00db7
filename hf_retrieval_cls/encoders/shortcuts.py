"""Two ways in which `fit` makes a pass through the encoder cheap. A finished model has neither.

It multiplies in bfloat16 where the processor is quick at that. And while only the upper half of the layers trains, the
lower half gives a text the same states every time, so it runs once.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from ..memory.views import layer_number
from ..support.formats import JsonObject
from ..tokens.layout import Assembled
from .families import known_family, layers_of
from .packing import Packing

# That holds 170,000 tokens of a base-size encoder. Any further text takes the whole pass each time.
_MOST_BYTES = 1 << 29
# In a narrower encoder, converting the numbers costs more than multiplying them.
_LEAST_BFLOAT16_WIDTH = 256
# The upper half of a shallower encoder learns too little, so all of it trains.
_LEAST_LAYERS = 12
LayerOutput = Tensor | tuple[Tensor, ...]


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
                is_known = all(ids in self._states for ids in inputs)
                stack.enter_context((self._recalling if is_known else self._noting)(encoder, inputs, packing))
            yield

    @contextmanager
    def _noting(
        self, encoder: PreTrainedModel, inputs: list[tuple[int, ...]], packing: Packing | None
    ) -> Iterator[None]:
        """Run the lower half without dropout, so that it does not matter which texts are known, and keep its states."""

        def note(_: nn.Module, __: object, output: LayerOutput) -> None:
            self._gives_tuples = isinstance(output, tuple)
            states = output[0] if isinstance(output, tuple) else output
            for ids, row_states in zip(inputs, packing.unpack(states) if packing else states, strict=True):
                if ids not in self._states and self._bytes < _MOST_BYTES:
                    self._states[ids] = row_states[: len(ids)].detach().clone()
                    self._bytes += self._states[ids].nbytes

        layers = layers_of(encoder)[: lower_half(encoder)]
        with ExitStack() as stack:
            for module in (encoder.embeddings, *layers):
                stack.callback(module.train, module.training)
                module.eval()
            stack.enter_context(layers[-1].register_forward_hook(note))
            yield

    @contextmanager
    def _recalling(
        self, encoder: PreTrainedModel, inputs: list[tuple[int, ...]], packing: Packing | None
    ) -> Iterator[None]:
        """Have each lower layer answer at once with the states that the last of them gave before."""
        states = pad_sequence([self._states[ids] for ids in inputs], batch_first=True)
        if packing:
            states = packing.into_rows(states)
        output = (states,) if self._gives_tuples else states
        with ExitStack() as stack:
            for layer in layers_of(encoder)[: lower_half(encoder)]:
                layer.forward = lambda *_, **__: output
                stack.callback(delattr, layer, "forward")
            yield
