"""Reuse, between predictions, of values that depend on a module's weights."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import nn


class CachingModule(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self._cache: tuple[Any, Any, Any] | None = None

    def train(self, mode: bool = True) -> Self:
        if mode:
            self._cache = None
        return super().train(mode)

    def cached(self, source: Any, build: Callable[[], Any]) -> Any:
        """`build()`, kept for as long as `source` is the same object and no weight can have changed."""
        if self.training or torch.is_grad_enabled():
            self._cache = None
            return build()
        stamp = [(weight.data_ptr(), 0 if weight.is_inference() else weight._version) for weight in self.parameters()]
        cache = self._cache
        if cache is None or cache[0] is not source or cache[1] != stamp:
            cache = self._cache = (source, stamp, build())
        return cache[2]
