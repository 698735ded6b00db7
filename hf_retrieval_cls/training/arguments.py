"""The Trainer's arguments. `schedule.py` fills in those that follow the model and the size of the data."""

import copy
import math
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import torch
from transformers import TrainingArguments

from ..encoding.processes import disconnect_at_exit
from ..options import ScheduleOptions
from ..support import JsonObject, UsageError, check_fields, field_names, logger


@dataclass
class RetrievalTrainingArguments(ScheduleOptions, TrainingArguments):
    """`TrainingArguments` with the flags of this package. The trainer fills in what is left at None.

    Args:
        output_dir: Where checkpoints go, and where `save_model` saves.
        **options: Those of `TrainingArguments`, and the training flags of docs/api.md.

    Example:
        >>> args = RetrievalTrainingArguments("out", term_interval=5, calibrate=True)
    """

    learning_rate: float | None = None
    per_device_train_batch_size: int | None = None
    num_train_epochs: float | None = None
    per_device_eval_batch_size: int = 32
    warmup_steps: float = 0.1
    weight_decay: float = 0.01
    logging_steps: float = 10
    save_strategy: str | None = None
    save_steps: float | None = None
    hub_strategy: str = "end"
    hub_private_repo: bool | None = True
    # The masked-word matrix is used in part only, and some fusions leave whole parameters out.
    ddp_find_unused_parameters: bool | None = True

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.generic):  # as scikit-learn's searches hand them over
                setattr(self, name, value.item())
        self._check()
        if self.save_strategy is None:
            wants_checkpoints = self.save_steps or self.save_total_limit or self.load_best_model_at_end
            self.save_strategy = "steps" if wants_checkpoints else "no"
        if self.save_steps is None:
            self.save_steps = TrainingArguments.save_steps
        if not torch.accelerator.is_available():
            # Unless the CPU is asked for, several launched processes train as unconnected copies.
            self.use_cpu = True
            self.dataloader_pin_memory = False
        disconnect_at_exit()
        super().__post_init__()
        if super().n_gpu > 1:
            logger.warning(
                "Training on one of %d GPUs. To use them all, start it with `accelerate launch --multi_gpu train.py`.",
                super().n_gpu,
            )

    @property
    def n_gpu(self) -> int:
        # With more, the Trainer would use `nn.DataParallel`, whose replicas have no memory or corpus of their own.
        return min(1, super().n_gpu)

    def _check(self) -> None:
        check_fields(self, ScheduleOptions)
        for name in ("learning_rate", "per_device_train_batch_size", "num_train_epochs", "gradient_accumulation_steps"):
            value = getattr(self, name)
            if value is not None and not (0 < value < math.inf or (value == 0 and name == "learning_rate")):
                raise UsageError(f"{name}={value!r} is not valid. Give a number above 0.")
        if not isinstance(self.max_steps, int) or self.max_steps < -1:
            raise UsageError(f"max_steps={self.max_steps!r} is not valid. Give 0 or more, or leave it out.")
        if not (isinstance(self.seed, int) and 0 <= self.seed < 2**32):
            raise UsageError(f"seed={self.seed!r} is not valid. Give a whole number from 0 to {2**32 - 1}.")
        if self.hub_strategy not in ("end", "every_save"):
            raise UsageError(f"hub_strategy={self.hub_strategy!r} would upload pickles. Use 'end' or 'every_save'.")
        for name in ("fsdp", "deepspeed", "label_smoothing_factor"):
            if getattr(self, name):
                raise UsageError(f"{name} is not supported by this trainer. Leave it out.")


def own_arguments(args: TrainingArguments | None) -> RetrievalTrainingArguments:
    """Return a copy to fill in. Plain arguments keep transformers' defaults, but for those that would do harm."""
    if args is None or isinstance(args, RetrievalTrainingArguments):
        return copy.copy(args) or RetrievalTrainingArguments()
    if not isinstance(args, TrainingArguments):
        raise UsageError(f"args is a {type(args).__name__}. Give transformers' TrainingArguments.")
    given = {item.name: getattr(args, item.name) for item in fields(args) if item.init}
    settings = {name: given.pop(name) for name in field_names(RetrievalTrainingArguments) if name in given}
    settings.setdefault("freeze_embeddings", False)
    for name in ("hub_private_repo", "ddp_find_unused_parameters"):
        if settings[name] is None:
            del settings[name]
    own = RetrievalTrainingArguments(**settings)
    for name, value in given.items():  # a subclass's fields
        setattr(own, name, value)
    return own


def hub_destination(args: RetrievalTrainingArguments) -> JsonObject:
    """Return the keywords of `push_to_hub` that say where these arguments push to."""
    return {
        "repo_id": args.hub_model_id or Path(args.output_dir).resolve().name,
        "private": args.hub_private_repo,
        "token": args.hub_token,
        "revision": args.hub_revision,
    }
