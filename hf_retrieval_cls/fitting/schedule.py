"""From what `fit` was asked to the Trainer's arguments."""

import copy
import math
from pathlib import Path
from statistics import fmean

from ..encoders.shortcuts import lower_half
from ..model.network import RetrievalPreTrainedModel
from ..preparation.arguments import RetrievalTrainingArguments, fill_defaults
from ..preparation.options import ScheduleOptions
from ..preparation.plan import TrainingPlan
from ..support.errors import UsageError, flag
from ..support.formats import JsonObject
from ..support.options import defaults_in_fit
from .request import Request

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


def training_arguments(request: Request, folder: Path) -> RetrievalTrainingArguments:
    given = request.schedule
    patience = request.patience
    settings: JsonObject = defaults_in_fit(ScheduleOptions)
    if "eval_steps" in given:
        settings |= {"eval_strategy": "steps"}
    if patience is not None and patience < 1:
        raise UsageError(f"early_stopping_patience={patience} is not valid. Give at least 1.")
    if patience or given.get("load_best_model_at_end"):
        strategy = given.get("eval_strategy", settings.get("eval_strategy", "epoch"))
        settings |= {"eval_strategy": strategy, "save_strategy": strategy, "load_best_model_at_end": True}
        settings |= {
            "save_total_limit": 1,
            "metric_for_best_model": request.examples.space.figure,
        }
        if "eval_steps" in given:
            settings["save_steps"] = given["eval_steps"]
    settings |= given
    if settings.get("eval_strategy", "no") != "no" and request.evaluation is None:
        raise UsageError(
            f"Evaluating during training, as early stopping does, needs evaluation data. Give {flag('eval_file')}."
        )
    try:
        return RetrievalTrainingArguments(output_dir=str(folder), **settings)
    except ValueError as error:
        raise UsageError(str(error)) from error


def for_upper_half(
    args: RetrievalTrainingArguments, model: RetrievalPreTrainedModel, plan: TrainingPlan, quality: str | None
) -> RetrievalTrainingArguments:
    """Return the schedule that `fit` trains a sentence encoder with where none was named."""
    args = copy.copy(args)
    rows = len(plan.training)
    fill_defaults(args, model.config, rows, lora=False)
    steps = max(_LEAST_STEPS, _EPOCHS * math.ceil(rows / (args.train_batch_size * args.world_size)))
    args.max_steps = steps * (_LONGER_FOR_BEST if quality == "best" else 1)
    args.freeze_layers = lower_half(model.backbone)
    rate = min(_HIGHEST_RATE, _RATE_OF_ONE_STEP / math.sqrt(args.max_steps))
    rate *= min(1, _BASE_WIDTH / model.config.encoder_config.hidden_size)  # a wider encoder is thrown further
    rate /= SHARE_OF_SUM if plan.folds else 1
    args.learning_rate = args.head_learning_rate = args.retriever_learning_rate = rate

    tokens = _tokens_of_a_row(model, plan)
    rows_of_a_pass = args.per_device_train_batch_size or 1
    while rows_of_a_pass % 2 == 0 and rows_of_a_pass * tokens > _TOKENS_OF_A_PASS:
        rows_of_a_pass //= 2
        args.gradient_accumulation_steps *= 2
    args.per_device_train_batch_size = rows_of_a_pass
    return args


def _tokens_of_a_row(model: RetrievalPreTrainedModel, plan: TrainingPlan) -> float:
    """Say about how many tokens of a text train."""
    segmenter = model.parts.encoder.segmenter
    most = plan.excerpt_share * segmenter.layout.text_budget
    return fmean(min(len(tokens.ids), most) for tokens in segmenter.tokens(plan.training.texts))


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
