"""How a model trains where that was left open: for how many steps, which parameters, and at what rates."""

import copy
import math
from collections.abc import Collection
from statistics import fmean

from torch import nn

from ..encoding.networks import layers_of
from ..encoding.shortcuts import lower_half
from ..model.configuration import RetrievalAugmentedConfig
from ..model.network import RetrievalPreTrainedModel, has_adapter
from ..support import UsageError
from .arguments import RetrievalTrainingArguments
from .plan import TrainingPlan

# Past this many steps, more data means fewer epochs, down to one.
_ENOUGH_STEPS = 1000
_SMALL_WIDTH = 384

# These are for the upper half.
_EPOCHS = 3
_LEAST_STEPS = 12
# The rate is this over the root of the steps, so that a short run still gets somewhere and a long one not too far.
_RATE_OF_ONE_STEP = 1e-3
_HIGHEST_RATE = 2e-4
# What two folds both learn is counted twice in their sum. So each goes further, and the model takes this share of it.
SHARE_OF_SUM = 0.6
_BASE_WIDTH = 768
_LONGER_FOR_BEST = 3
# A step with more is split, since one pass over it would take gigabytes and be slower.
_TOKENS_OF_A_PASS = 1280


def _lora_factor(config: RetrievalAugmentedConfig) -> int:
    """Say how many times the usual learning rate LoRA takes."""
    return 20 if config.head == "prototype" else 10


def fill_defaults(
    args: RetrievalTrainingArguments, config: RetrievalAugmentedConfig, examples: int, *, lora: bool
) -> None:
    sentence_encoder = config.head == "prototype"
    width = config.encoder_config.hidden_size
    if args.per_device_train_batch_size is None:
        args.per_device_train_batch_size = max(1, (16 if sentence_encoder else 8) // args.world_size)
    if args.learning_rate is None:
        # Wider encoders are thrown further by the same rate.
        if sentence_encoder:
            rate = 1e-4 * _SMALL_WIDTH / max(_SMALL_WIDTH, width)
        else:
            rate = 3e-5 if width < 1024 else 1e-5
        args.learning_rate = rate * (_lora_factor(config) if lora else 1)
    if args.head_learning_rate is None:
        args.head_learning_rate = max(1e-3, args.learning_rate) if config.head == "cls" else args.learning_rate
    if args.retriever_learning_rate is None:
        usual = args.learning_rate / (_lora_factor(config) if lora else 1)
        # At the encoder's rate, its order of the neighbors stays no better than chance.
        args.retriever_learning_rate = max(1e-3, usual) if config.has_unlabelled_neighbors else usual
    if args.num_train_epochs is None:
        if args.max_steps < 0:
            batch = args.train_batch_size * args.world_size * args.gradient_accumulation_steps
            per_epoch = math.ceil(examples / batch)
            if sentence_encoder:
                epochs, least = (3, 24) if width <= _SMALL_WIDTH else (5, 40)
                if lora:
                    epochs = 2 * epochs
                    least = 2 * least
            else:
                epochs = 10
                least = 60
            args.max_steps = max(least, per_epoch, min(epochs * per_epoch, _ENOUGH_STEPS))
        args.num_train_epochs = 1.0  # not used beside max_steps, but it must be a number


def fill_for_upper_half(
    args: RetrievalTrainingArguments, model: RetrievalPreTrainedModel, plan: TrainingPlan, quality: str | None
) -> None:
    """Set the schedule that `fit` trains a sentence encoder with where none was named."""
    rows = len(plan.training)
    fill_defaults(args, model.config, rows, lora=False)
    steps = max(_LEAST_STEPS, _EPOCHS * math.ceil(rows / (args.train_batch_size * args.world_size)))
    args.max_steps = steps * (_LONGER_FOR_BEST if quality == "best" else 1)
    args.freeze_layers = lower_half(model.backbone)
    rate = min(_HIGHEST_RATE, _RATE_OF_ONE_STEP / math.sqrt(args.max_steps))
    rate *= min(1, _BASE_WIDTH / model.config.encoder_config.hidden_size)  # a wider encoder is thrown further
    rate /= SHARE_OF_SUM if plan.folds else 1
    args.learning_rate = args.head_learning_rate = args.retriever_learning_rate = rate

    segmenter = model._parts.encoder.segmenter
    most = plan.excerpt_share * segmenter.layout.text_budget
    tokens = fmean(min(len(text.ids), most) for text in segmenter.tokens(plan.training.texts))  # that train, per row
    rows_of_a_pass = args.per_device_train_batch_size or 1
    while rows_of_a_pass % 2 == 0 and rows_of_a_pass * tokens > _TOKENS_OF_A_PASS:
        rows_of_a_pass //= 2
        args.gradient_accumulation_steps *= 2
    args.per_device_train_batch_size = rows_of_a_pass


def for_fold(args: RetrievalTrainingArguments, share: float) -> RetrievalTrainingArguments:
    """Give a run on a share of the rows that share of the steps. It saves, evaluates and reports nothing."""
    args = copy.copy(args)
    if args.max_steps > 0:
        args.max_steps = max(1, round(share * args.max_steps))
    args.save_strategy = args.eval_strategy = "no"
    args.load_best_model_at_end = args.eval_on_start = args.push_to_hub = False
    args.resume_from_checkpoint = None
    args.report_to = []
    return args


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
    return rate / _lora_factor(model.config) if has_adapter(model) and name.endswith(".residual") else rate
