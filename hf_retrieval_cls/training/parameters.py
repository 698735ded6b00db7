"""Which parameters train, and at what rate."""

from collections.abc import Collection
from typing import Any

from ..model.adapters import has_adapter
from ..model.errors import UsageError
from ..model.families import family_of


def freeze(model: Any, args: Any) -> None:
    encoder = model.backbone.base_model
    layers = encoder.get_submodule(family_of(encoder.config).layers)
    if args.freeze_layers > len(layers):
        raise UsageError(
            f"freeze_layers={args.freeze_layers} is more than the encoder has. Give {len(layers)} or less."
        )
    if args.freeze_embeddings or args.freeze_layers:
        encoder.embeddings.requires_grad_(False)
    layers[: args.freeze_layers].requires_grad_(False)
    if args.max_steps != 0 and not any(weight.requires_grad for weight in model.parameters()):
        raise UsageError("Every parameter is frozen, so there is nothing to train. Unfreeze some, or use max_steps=0.")


def parameter_groups(model: Any, args: Any, decayed: Collection[str]) -> list[dict[str, Any]]:
    groups: dict[tuple[float, float], list[Any]] = {}
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            is_ranker = name.endswith(("rank_logits", "cutoff_logits"))
            decay = args.weight_decay if name in decayed and not is_ranker else 0.0
            rate = args.fusion_learning_rate if is_ranker else _rate(model, args, name)
            groups.setdefault((rate, decay), []).append(weight)
    return [{"params": weights, "lr": rate, "weight_decay": decay} for (rate, decay), weights in groups.items()]


def _rate(model: Any, args: Any, name: str) -> float:
    rate = args.head_learning_rate if name.startswith("label_head.") else args.learning_rate
    # LoRA's factors take ten times the usual rate. Our square residuals are whole matrices, and do not.
    return rate / 10 if has_adapter(model) and name.endswith(".residual") else rate
