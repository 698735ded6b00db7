"""One run of `fit`: choosing and building the model, and training it."""

import copy
from dataclasses import replace

from torch import nn
from transformers import EarlyStoppingCallback, set_seed

from ..core.errors import logger
from ..evaluation.held_out import HeldOut
from ..model.modeling import EncoderForRetrievalAugmentedClassification as Model
from .arguments import RetrievalTrainingArguments
from .assessment import score_before_training
from .keys import encode_across_processes
from .plan import TrainingPlan
from .preparation import give_default_corpus
from .recipe import Recipe, choose_recipe, layers_to_freeze
from .request import Request
from .trainer import RetrievalTrainer


class Run:
    def __init__(
        self, request: Request, plan: TrainingPlan, args: RetrievalTrainingArguments, kind: str | None = None
    ) -> None:
        """`kind` is the kind of encoder, where another run has chosen it already."""
        self.request, self.given_args, self.args = request, args, copy.copy(args)
        self.args.calibrate = False  # `fit` does, since it has more to do with those scores
        self.recipe = Recipe(request.encoder or "")
        if request.encoder is None:
            self.recipe = choose_recipe(plan, request.classes, request.quality, request.flags, args, kind)
        self.model = self._build(plan)
        if request.flags.get("readout") is None:
            self.model.config.readout = "kernel"
        encoded = self.recipe.encoded if self.model is self.recipe.model else None
        plan = replace(plan, descriptions=request.descriptions, encoded=encoded)
        self.plan = plan.after_choosing_on(self.recipe.chosen_on) if self.recipe.chosen_on else plan
        if "freeze_layers" not in request.schedule and args.max_steps != 0:
            self.args.freeze_layers, looked_at = layers_to_freeze(self.model, plan.choosable.with_one_label(), encoded)
            self.plan = self.plan.after_choosing_on(looked_at)

    def score_before_training(self) -> HeldOut | None:
        examples, parts = self.plan.examples, self.model.parts
        encoded = encode_across_processes(
            parts.encoder, examples.texts, examples.text_pairs, not self.args.disable_tqdm, self.plan.encoded
        )
        self.plan = replace(self.plan, encoded=encoded)
        return score_before_training(self.model, examples, encoded)

    def train(self) -> RetrievalTrainer:
        request, config = self.request, self.model.config
        logger.info(
            "%s on %s: %d examples, %d classes, the %s readout.",
            "No training" if self.args.max_steps == 0 else f"Training the {config.head} head",
            *(config.encoder_name, len(request.examples), len(request.classes), config.readout),
        )
        trainer = RetrievalTrainer(
            _with_lora(self.model) if request.lora else self.model,
            self.args,
            train_dataset=self.plan,
            eval_dataset=request.evaluation,
            callbacks=[EarlyStoppingCallback(request.patience)] if request.patience else None,
        )
        trainer.train()
        # Takes off the mixed-precision wrapper, so that the model scores as a reloaded one does.
        trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)
        return trainer

    def trained_fold(self, plan: TrainingPlan) -> Model:
        """With this run's encoder. Label words and frozen layers are chosen again, without the fold's test rows."""
        args = copy.copy(self.given_args)
        args.save_strategy, args.resume_from_checkpoint, args.push_to_hub, args.report_to = "no", None, False, []
        fold = Run(self.request, plan, args, self.recipe.kind)
        fold.train()
        return fold.model

    def _build(self, plan: TrainingPlan) -> Model:
        request, recipe = self.request, self.recipe
        set_seed(self.args.seed)
        # The candidate that was tried serves as it is, unless a flag could make it another model.
        if recipe.model is not None and request.flags.keys() <= {"readout"}:
            recipe.model.config.update(request.flags)
            return recipe.model.to(self.args.device)
        pairs = any(request.examples.text_pairs)
        model = Model.from_encoder(recipe.encoder, request.classes, pairs=pairs, **recipe.flags | request.flags)
        model.to(self.args.device)
        if request.corpus is not None:
            model.set_corpus(request.corpus)
        give_default_corpus(model, plan)
        return model


def _with_lora(model: Model) -> nn.Module:
    from peft import get_peft_model

    from ..model.lora import lora_config

    return get_peft_model(model, lora_config(model))
