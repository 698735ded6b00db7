"""What only the papers' modules keep beside their weights: a cache that follows them, and JSON in a slot."""

import json
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ..encoding.networks import pack_bytes
from ..support import LastValue, Value


class WeightCache(LastValue[Value]):
    """A cache of one value that also depends on a few small weights."""

    def __init__(self) -> None:
        super().__init__()
        self._weights: list[Tensor] = []

    def get_for(self, module: nn.Module, source: object, build: Callable[[], Value]) -> Value:
        if module.training or torch.is_grad_enabled():
            return build()
        weights = list(module.parameters())
        known = self._weights
        if len(weights) != len(known) or not all(map(_same, weights, known)):
            self._entry = None
            self._weights = [weight.clone() for weight in weights]
        return self.get(source, build)


def _same(first: Tensor, second: Tensor) -> bool:
    return (first.device, first.dtype) == (second.device, second.dtype) and first.equal(second)


def pack_json(value: object) -> Tensor:
    return pack_bytes(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode())


def unpack_json(tensor: Tensor) -> Any:
    return json.loads(tensor.numpy().tobytes())
