"""Describes what prompts, fusion and packing must know of an encoder's family. Embedding needs none of it."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn.functional import gelu
from transformers import (
    PreTrainedConfig,
    PreTrainedModel,
)

from ..support.errors import UsageError, quote_values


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
