"""What any model needs of its encoder's network: building and pooling it, its family, and the state beside it."""

import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, normalize
from transformers import (
    MODEL_FOR_MASKED_LM_MAPPING,
    MODEL_FOR_TEXT_ENCODING_MAPPING,
    AutoModel,
    AutoModelForMaskedLM,
    AutoModelForTextEncoding,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from ..support import JsonObject, UsageError, quote_values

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


def available_accelerator() -> torch.device | None:
    return torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None


# Describes what prompts, fusion and packing must know of an encoder's family. Embedding needs none of it.


@dataclass(frozen=True)
class Family:
    layers: str
    projections: dict[str, str]
    # The masked-word head up to its vocabulary matrix, of which the prompt head needs only a few rows.
    word_features: Callable[[PreTrainedModel, Tensor], Tensor]
    # Positions that the model spends on its padding offset.
    position_offset: int = 0
    # False where a ready-made attention mask would override the layers' own sliding windows.
    takes_own_mask: bool = True

    @property
    def packed(self) -> bool:
        """Tell whether one module computes query, key and value side by side."""
        return len(set(self.projections.values())) == 1

    def path(self, layer: int, projection: str) -> str:
        return f"{self.layers}.{layer}.{self.projections[projection]}"


def _projections(parent: str, query: str, key: str, value: str) -> dict[str, str]:
    return {"query": f"{parent}.{query}", "key": f"{parent}.{key}", "value": f"{parent}.{value}"}


def _lm_head(model: PreTrainedModel, hidden: Tensor) -> Tensor:
    return model.lm_head.layer_norm(gelu(model.lm_head.dense(hidden)))


_BERT_PROJECTIONS = _projections("attention.self", "query", "key", "value")
_ROBERTA = Family("encoder.layer", _BERT_PROJECTIONS, _lm_head, position_offset=2)
_FAMILIES = {
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "bert": Family(
        "encoder.layer",
        _BERT_PROJECTIONS,
        lambda model, hidden: model.cls.predictions.transform(hidden),
    ),
    "mpnet": Family("encoder.layer", _projections("attention.attn", "q", "k", "v"), _lm_head, position_offset=2),
    "distilbert": Family(
        "transformer.layer",
        _projections("attention", "q_lin", "k_lin", "v_lin"),
        lambda model, hidden: model.vocab_layer_norm(model.activation(model.vocab_transform(hidden))),
    ),
    "modernbert": Family(
        "layers",
        _projections("attn", "Wqkv", "Wqkv", "Wqkv"),
        lambda model, hidden: model.head(hidden),
        takes_own_mask=False,
    ),
}


def known_family(config: PreTrainedConfig) -> Family | None:
    return _FAMILIES.get(config.model_type)


def family_of(config: PreTrainedConfig) -> Family:
    if config.model_type not in _FAMILIES:
        raise UsageError(
            f"The encoder {config.name_or_path!r} is of type {config.model_type!r}, which serves only to embed. "
            f"Prompts, fusion and a frozen query encoder need one of: {quote_values(_FAMILIES)}."
        )
    return _FAMILIES[config.model_type]


def position_limit(config: PreTrainedConfig) -> int:
    family = known_family(config)
    # Two positions are the most that any encoder spends on its padding offset.
    return int(getattr(config, "max_position_embeddings", 514)) - (family.position_offset if family else 2)


def layers_of(encoder: PreTrainedModel) -> nn.ModuleList:
    """Return the longest list of modules, which is empty or shorter where the layers share their weights."""
    lists = (module for module in encoder.modules() if isinstance(module, nn.ModuleList))
    return max(lists, key=len, default=nn.ModuleList())


# What every model keeps beside its weights: slots of any size, and checksums.


class Slot(nn.Module):
    """One CPU tensor as extra state. Unlike a buffer it loads at any size, keeps its dtype, and DDP leaves it alone.

    `from_pretrained` casts what it loads to the dtype of the tensor that the slot was created with.
    """

    def __init__(self, tensor: Tensor) -> None:
        super().__init__()
        self.tensor = tensor
        self.was_loaded = False

    def get_extra_state(self) -> Tensor:
        return self.tensor.detach()

    def set_extra_state(self, state: Tensor) -> None:
        self.tensor = state.detach().to("cpu", copy=True)
        self.was_loaded = True


def empty(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    # Constructors run on the meta device while a model loads, so the device is spelled out.
    return torch.zeros(shape, dtype=dtype, device="cpu")


def pack_bytes(data: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(data, dtype=np.uint8).copy())


def exact_checksum(tensors: Mapping[str, Tensor]) -> str:
    """Sum up every name, shape and bit."""
    crc = 0
    for name, tensor in tensors.items():
        crc = zlib.crc32(f"{name}{tuple(tensor.shape)}{tensor.dtype}".encode(), crc)
        crc = zlib.crc32(bytes_of(tensor.detach().cpu()), crc)
    return f"{crc:08x}"


def tokenizer_checksum(tokenizer: PreTrainedTokenizerBase) -> str:
    """Sum up a tokenizer's behaviour, since saving it again may change its files' bytes."""
    probe = tokenizer("The quick café, 42 times <mask> [SEP]!", "and a second text")["input_ids"]
    return f"{len(tokenizer)}:{zlib.crc32(str(probe).encode()):08x}"


def vocabulary_checksum(tokenizer: PreTrainedTokenizerBase) -> str:
    vocabulary = tokenizer.get_vocab()
    return f"{zlib.crc32(json.dumps(sorted(vocabulary, key=vocabulary.get)).encode()):08x}"


def bytes_of(tensor: Tensor) -> memoryview:
    return tensor.contiguous().reshape(-1).view(torch.uint8).numpy().data if tensor.numel() else memoryview(b"")
