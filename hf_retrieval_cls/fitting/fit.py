"""From data to a trained classifier in one call."""

import copy
import tempfile
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from torch import nn
from transformers import EarlyStoppingCallback, set_seed

from ..data.sources import DataSource
from ..evaluation.audit import reading_faults
from ..evaluation.held_out import HeldOut
from ..evaluation.thresholds import check_target
from ..memory.edits import with_corrections
from ..memory.labels import Descriptions
from ..model.modeling import EncoderForRetrievalAugmentedClassification
from ..model.modeling import EncoderForRetrievalAugmentedClassification as Model
from ..preparation.arguments import RetrievalTrainingArguments
from ..preparation.filling import give_default_corpus
from ..preparation.plan import TrainingPlan, make_plan
from ..preparation.processes import encode_across_processes
from ..support.errors import logger
from ..training.trainer import RetrievalTrainer
from .assessment import Wishes, assess, read_unlabelled, score_before_training, score_in_folds
from .recipe import Recipe, choose_recipe, layers_to_freeze
from .request import Request, check_folds, check_outputs, read_request, training_arguments

# With few classes, training has added up to 25 points; with many, three at most.
_FEW_CLASSES = 10


def fit(
    data: DataSource | None = None,
    *,
    output_dir: str | PathLike[str] | None = None,
    eval_file: DataSource | None = None,
    encoder: str | PathLike[str] | None = None,
    quality: str | None = None,
    corpus: DataSource | None = None,
    lora: bool = False,
    early_stopping_patience: int | None = None,
    label_descriptions: Descriptions | None = None,
    unlabelled: DataSource | None = None,
    folds: int | None = None,
    target_precision: float | None = None,
    abstain_unfamiliar: bool = False,
    report: str | PathLike[str] | None = None,
    **options: Any,
) -> EncoderForRetrievalAugmentedClassification:
    """Make a classifier, and estimate its accuracy. Whatever can be refused is refused before training starts.

    Args:
        data: The labelled examples, in any form that `read_examples` reads. `label_descriptions` needs none. A saved
            or exported model gives its memory, whose corrections stay corrections.
        output_dir: A folder to save the model in.
        eval_file: Rows for the estimate, the calibration and the architecture search.
        encoder: A Hub name or folder; by default one is chosen from the data.
        quality: "instant" takes no gradient step. "fast" chooses among small encoders, and "best" among base-size ones.
        corpus: For fusion: a file or list of texts, or a folder from `build_corpus`.
        lora: Train a LoRA adapter.
        early_stopping_patience: Stop after this many evaluations without a better accuracy.
        label_descriptions: By class, what it means: a text or several. An empty text stands for the class's name.
        unlabelled: Up to 20,000 texts without labels to learn from too.
        folds: Train on every row, and estimate by this many more runs. By default a fifth of the rows is held out.
        target_precision: Set the threshold that gives this precision, such as 0.95, if the rows can show one.
        abstain_unfamiliar: Give no label to `unfamiliar` texts.
        report: An HTML page to write on the held-out rows.
        **options: The flags of docs/options.md, such as `multi_label`, and those of `TrainingArguments`.

    Returns:
        The model, with every example in its memory.

    Example:
        >>> model = fit(rows, encoder=encoder, quality="instant")
        >>> model.estimate["rows"], model.estimate["method"]
        (5, 'leave-one-out')
    """
    request = read_request(
        data,
        options,
        eval_file=eval_file,
        label_descriptions=label_descriptions,
        needs_kernel=unlabelled is not None,
        encoder=encoder,
        quality=quality,
        corpus=corpus,
        lora=lora,
        patience=early_stopping_patience,
    )
    check_outputs(request, output_dir, report)
    check_folds(request, folds)
    check_target(target_precision)
    texts = [] if unlabelled is None else read_unlabelled(unlabelled, request.reading)
    wishes = Wishes(target_precision, abstain_unfamiliar, report, texts)

    with tempfile.TemporaryDirectory() as scratch:
        args = training_arguments(request, Path(output_dir or scratch))
        searches = request.flags.get("fusion") == "search"
        plan = make_plan(request.examples, request.evaluation, args, searches=searches, folds=folds)
        run = Run(request, plan, args)
        model = run.model
        if run.recipe.reason:
            logger.warning("Chose %s. %s", run.recipe.encoder, run.recipe.reason)
        plan.announce()
        segmenter = model.parts.encoder.segmenter
        for note in reading_faults(segmenter, request.examples).notes(request.examples, segmenter.layout.text_limit):
            logger.warning("%s: %s", request.examples.name, note)
        untrained = None if plan.calibrating else run.score_before_training()
        trainer = run.train()
        in_folds = score_in_folds(plan, run.trained_fold) if folds else None
        assess(model, run.plan, wishes, in_folds, untrained)
        model.parts.store.annotate(lambda memory: with_corrections(memory, request.corrections))
        _add_notes(model, request, run.recipe.reason)
        if output_dir is not None:
            trainer.save_model()
        elif args.push_to_hub:
            trainer.push_to_hub()
    return model


def _add_notes(model: EncoderForRetrievalAugmentedClassification, request: Request, reason: str) -> None:
    if reason:
        model.parts.store.annotate(lambda memory: memory.with_report(choice=reason))
    if request.evaluation is not None:
        from ..evaluation.evaluation import evaluate_model, record_results

        note = "These rows also set the calibration, so its error leans optimistic."
        is_calibrated = model.parts.store.memory.calibration.rows > 0
        record_results(model, evaluate_model(model, request.evaluation), note if is_calibrated else None)
    if request.quality == "instant" and request.examples and len(request.classes) <= _FEW_CLASSES:
        logger.warning("With this few classes, training is likely to help. Leave out quality='instant' to try it.")


class Run:
    def __init__(
        self, request: Request, plan: TrainingPlan, args: RetrievalTrainingArguments, kind: str | None = None
    ) -> None:
        """`kind` is the kind of encoder, where another run has chosen it already."""
        self.request = request
        self.given_args = args
        self.args = copy.copy(args)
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
        examples = self.plan.examples
        parts = self.model.parts
        encoded = encode_across_processes(
            parts.encoder, examples.texts, examples.text_pairs, not self.args.disable_tqdm, self.plan.encoded
        )
        self.plan = replace(self.plan, encoded=encoded)
        return score_before_training(self.model, examples, encoded)

    def train(self) -> RetrievalTrainer:
        request = self.request
        config = self.model.config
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
        args.save_strategy = "no"
        args.resume_from_checkpoint = None
        args.push_to_hub = False
        args.report_to = []
        fold = Run(self.request, plan, args, self.recipe.kind)
        fold.train()
        return fold.model

    def _build(self, plan: TrainingPlan) -> Model:
        request = self.request
        recipe = self.recipe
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
