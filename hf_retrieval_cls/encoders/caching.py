"""Reuse, between predictions, of what is derived from a memory or from weights."""

from collections.abc import Callable
from typing import Generic, Self, TypeVar

import torch
from torch import Tensor, nn

Value = TypeVar("Value")


class LastValue(Generic[Value]):
    """A cache of one value. A copy of it is empty."""

    def __init__(self) -> None:
        self._entry: tuple[object, object, Value] | None = None

    def get(self, source: object, build: Callable[[], Value], setting: object = None) -> Value:
        """`build()`, kept for as long as `source` is the same object and `setting` is equal."""
        entry = self._entry
        if entry is None or entry[0] is not source or entry[1] != setting:
            entry = self._entry = (source, setting, build())
        return entry[2]

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()


class WeightCache(LastValue[Value]):
    """For a value that also depends on a few small weights."""

    def __init__(self) -> None:
        super().__init__()
        self._weights: list[Tensor] = []

    def get_for(self, module: nn.Module, source: object, build: Callable[[], Value]) -> Value:
        if module.training or torch.is_grad_enabled():
            return build()
        weights, known = list(module.parameters()), self._weights
        if len(weights) != len(known) or not all(map(_same, weights, known)):
            self._entry, self._weights = None, [weight.clone() for weight in weights]
        return self.get(source, build)


def _same(first: Tensor, second: Tensor) -> bool:
    return (first.device, first.dtype) == (second.device, second.dtype) and first.equal(second)
