"""From what `fit` was asked to the Trainer's arguments."""

from pathlib import Path

import torch

from ..preparation.arguments import RetrievalTrainingArguments
from ..preparation.options import ScheduleOptions
from ..support.errors import UsageError, flag
from ..support.formats import JsonObject
from ..support.options import defaults_in_fit
from .request import Request


def training_arguments(request: Request, folder: Path) -> RetrievalTrainingArguments:
    given = request.schedule
    patience = request.patience
    settings: JsonObject = defaults_in_fit(ScheduleOptions)
    if request.encoder is None and "fp16" not in given and _has_bfloat16_cpu():
        settings["bf16"] = True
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


def _has_bfloat16_cpu() -> bool:
    """Say whether the CPU multiplies twice as fast in bfloat16. Any other would be far slower in it."""
    features: JsonObject = getattr(torch.cpu, "get_capabilities", dict)()  # an older torch cannot tell
    return not torch.accelerator.is_available() and any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))
