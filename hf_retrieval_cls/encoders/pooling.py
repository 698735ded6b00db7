"""Turns an encoder's token vectors into one key, with the poolings and later modules of sentence-transformers."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from ..support.formats import JsonObject


def pool_tokens(hidden: Tensor, keep: Tensor, mode: str) -> Tensor:
    """Return [batch, hidden] vectors in float32, pooled from the tokens that `keep` marks."""
    hidden = hidden.float()
    weights = keep.unsqueeze(-1).float()
    positions = torch.ones_like(weights).cumsum(1)
    if mode == "max":
        return hidden.masked_fill(weights == 0, torch.finfo(hidden.dtype).min).amax(1)
    if mode == "weighted-mean":
        weights = weights * positions
    elif mode == "last":
        weights = (positions == (weights * positions).amax(1, keepdim=True)).float()
    elif mode == "first":
        weights = (weights.cumsum(1) == 1) * weights
    total = weights.sum(1).clamp(min=1)
    return (hidden * weights).sum(1) / (total.sqrt() if mode == "mean-sqrt" else total)


class Dense(nn.Module):
    def __init__(self, step: JsonObject) -> None:
        super().__init__()
        inputs, outputs = step["in_features"], step["out_features"]
        self.linear = nn.Linear(inputs, outputs, bias=step["bias"])
        self.activation = getattr(nn, step["activation"])()
        self.residual: nn.Module | None = None
        if step["use_residual"]:
            self.residual = nn.Identity() if inputs == outputs else nn.Linear(inputs, outputs, bias=False)

    def forward(self, vectors: Tensor) -> Tensor:
        vectors = vectors.to(self.linear.weight.dtype)
        output = self.activation(self.linear(vectors))
        return (output if self.residual is None else output + self.residual(vectors)).float()


class Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return normalize(vectors, dim=-1)


class Truncate(nn.Module):
    def __init__(self, step: JsonObject) -> None:
        super().__init__()
        self.width = step["out_features"]

    def forward(self, vectors: Tensor) -> Tensor:
        return vectors[..., : self.width].contiguous()


def projection_of(steps: Sequence[JsonObject]) -> nn.Sequential:
    builders = {"Dense": Dense, "Normalize": lambda _: Normalize(), "Truncate": Truncate}
    return nn.Sequential(*(builders[step["type"]](step) for step in steps))
