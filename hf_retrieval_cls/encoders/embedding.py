"""All that embedding needs: an encoder built from its config, and the pooling of its token vectors into a key."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from transformers import (
    MODEL_FOR_MASKED_LM_MAPPING,
    MODEL_FOR_TEXT_ENCODING_MAPPING,
    AutoModel,
    AutoModelForMaskedLM,
    AutoModelForTextEncoding,
    PreTrainedConfig,
    PreTrainedModel,
)

from ..support.formats import JsonObject

# These keep a table of token types, and never learned to use a second one.
_WITHOUT_TOKEN_TYPES = ("roberta", "xlm-roberta", "mpnet", "distilbert", "modernbert")


def encoder_from_config(config: PreTrainedConfig, *, word_head: bool, decoder: bool = False) -> PreTrainedModel:
    model = auto_class_for(config, decoder).from_config(config)
    return model if word_head else model.base_model


def auto_class_for(config: PreTrainedConfig, decoder: bool) -> type[AutoModel]:
    if decoder:
        return AutoModel
    # A masked language model's encoder has no pooler, whose weights many checkpoints lack.
    if type(config) in MODEL_FOR_MASKED_LM_MAPPING and not config.is_encoder_decoder:
        return AutoModelForMaskedLM
    return AutoModelForTextEncoding if type(config) in MODEL_FOR_TEXT_ENCODING_MAPPING else AutoModel


def reads_token_types(config: PreTrainedConfig) -> bool:
    return config.model_type not in _WITHOUT_TOKEN_TYPES and getattr(config, "type_vocab_size", 0) > 1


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
