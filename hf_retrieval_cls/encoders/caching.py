"""Reuse, between predictions, of what is derived from weights."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ..support.caching import LastValue, Value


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
