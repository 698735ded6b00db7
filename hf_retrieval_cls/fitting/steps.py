"""What `fit` does to one blank model: it fills its memory, or has the Trainer do that and train it."""

import copy
from dataclasses import dataclass

from torch import nn
from transformers import EarlyStoppingCallback, TrainerCallback, TrainerControl, TrainerState

from ..encoders.families import layers_of
from ..model.adapters import lora_config
from ..model.modeling import EncoderForRetrievalAugmentedClassification
from ..preparation.arguments import RetrievalTrainingArguments, fill_defaults
from ..preparation.filling import fill_memory, finish_memory, record_uses, refresh_keys
from ..preparation.plan import TrainingPlan
from ..support.progress import report_stage
from .label_words import layers_to_freeze, with_label_words
from .recipe import trains_upper_half
from .request import Request


@dataclass(frozen=True)
class Learner:
    request: Request
    chooses_words: bool  # the model is a prompt of `fit`'s own, whose label words are stand-ins

    def fill(
        self, model: EncoderForRetrievalAugmentedClassification, plan: TrainingPlan, args: RetrievalTrainingArguments
    ) -> None:
        """Fill the memory as a run would. Any steps of `args` were taken by the folds, and are in the weights."""
        is_trained = args.max_steps != 0
        fill_defaults(args, model.config, len(plan.training), lora=self.request.lora)
        if self.request.lora:
            _with_lora(model)
        plan, _ = fill_memory(model.eval(), plan, args)
        record_uses(model.parts, plan, trains=is_trained)
        if is_trained:
            refresh_keys(model.parts, not args.disable_tqdm)
        finish_memory(model, plan, args, args.max_steps)

    def train(
        self,
        model: EncoderForRetrievalAugmentedClassification,
        plan: TrainingPlan,
        args: RetrievalTrainingArguments,
        stage: str = "Training",
    ) -> None:
        """Train on the plan's rows. Whatever is chosen by labels is chosen here, so that no held-out row has a say."""
        from ..training.trainer import RetrievalTrainer  # the Trainer takes seconds to import

        request = self.request
        args = copy.copy(args)
        if self.chooses_words:
            plan = with_label_words(model, plan, args.use_label_names)
        if is_upper_half := trains_upper_half(request, model):
            # MPNet's layers share a table of positions, whose gradient would come through the lower half.
            model.backbone.requires_grad_(False)
            layers_of(model.backbone)[args.freeze_layers :].requires_grad_(True)
        elif "freeze_layers" not in request.schedule:
            args.freeze_layers, seen = layers_to_freeze(model, plan)
            plan = plan.after_choosing_on(seen)
        stopping = [EarlyStoppingCallback(request.patience)] if request.patience and args.load_best_model_at_end else []
        trainer = RetrievalTrainer(
            _with_lora(model) if request.lora else model,
            args,
            train_dataset=plan,
            eval_dataset=request.evaluation,
            callbacks=[_StepReport(stage), *stopping],
        )
        trainer.train()
        # That takes off the mixed-precision wrapper, so that the model scores as a reloaded one does.
        trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)
        if is_upper_half:
            model.backbone.requires_grad_(True)


def copy_of(model: EncoderForRetrievalAugmentedClassification) -> EncoderForRetrievalAugmentedClassification:
    """Copy all but the tokenizer, which is slow to copy and which no run changes."""
    return copy.deepcopy(model, {id(model.tokenizer): model.tokenizer})


@dataclass
class _StepReport(TrainerCallback):
    stage: str

    def on_step_end(
        self, args: RetrievalTrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        report_stage(self.stage, state.global_step, state.max_steps)


def _with_lora(model: EncoderForRetrievalAugmentedClassification) -> nn.Module:
    from peft import get_peft_model  # slow to import

    return get_peft_model(model, lora_config(model))
