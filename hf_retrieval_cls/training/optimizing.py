"""Which parameters train and at what rate."""

from collections.abc import Collection

from torch import nn

from ..encoding.networks import layers_of
from ..model.network import RetrievalPreTrainedModel, has_adapter
from ..support import UsageError
from .arguments import RetrievalTrainingArguments, lora_factor


def check_arguments(model: RetrievalPreTrainedModel, args: RetrievalTrainingArguments) -> None:
    if (args.fp16 or args.fp16_full_eval) and "t5" in model.config.encoder_config.model_type:
        raise UsageError("T5 overflows in fp16, which would leave the memory without usable keys. Use bf16.")
    config = model.config
    term_skips_the_classifier = config.objective == "r-l" and config.has_unlabelled_neighbors
    if term_skips_the_classifier and not config.likelihood_weight and args.max_steps != 0:
        raise UsageError(
            "Without the memory's labels, R-L's term trains only the retriever, so under likelihood_weight=0 the "
            "classifier would learn nothing. Leave likelihood_weight out."
        )
    layers = len(layers_of(model.backbone))
    if args.freeze_layers > layers:
        raise UsageError(f"freeze_layers={args.freeze_layers} is more than the encoder has. Give {layers} or less.")


def freeze(model: RetrievalPreTrainedModel, args: RetrievalTrainingArguments) -> None:
    encoder = model.backbone.base_model
    if args.freeze_embeddings or args.freeze_layers:
        embeddings = getattr(encoder, "embeddings", encoder.get_input_embeddings())
        embeddings.requires_grad_(False)
    layers_of(encoder)[: args.freeze_layers].requires_grad_(False)
    if args.max_steps != 0 and not any(weight.requires_grad for weight in model.parameters()):
        raise UsageError("Every parameter is frozen, so there is nothing to train. Unfreeze some, or use max_steps=0.")


def parameter_groups(
    model: RetrievalPreTrainedModel, args: RetrievalTrainingArguments, decayed: Collection[str]
) -> list[dict[str, object]]:
    """Group the trainable parameters by learning rate and weight decay. `decayed` names those that may decay."""
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            is_ranker = name.endswith(("rank_logits", "cutoff_logits"))
            decay = args.weight_decay if name in decayed and not is_ranker else 0.0
            rate = args.fusion_learning_rate if is_ranker else _learning_rate(model, args, name)
            groups.setdefault((rate, decay), []).append(weight)
    return [{"params": weights, "lr": rate, "weight_decay": decay} for (rate, decay), weights in groups.items()]


def _learning_rate(model: RetrievalPreTrainedModel, args: RetrievalTrainingArguments, name: str) -> float:
    if name.startswith("retriever."):
        return args.retriever_learning_rate or 0.0
    rate = (args.head_learning_rate if name.startswith("label_head.") else args.learning_rate) or 0.0
    # LoRA's factors take a far higher rate than usual. The head's square residual is a whole matrix, and does not.
    return rate / lora_factor(model.config) if has_adapter(model) and name.endswith(".residual") else rate
