"""From data to a finished classifier in one call."""

import copy
import random
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from torch import nn
from transformers import EarlyStoppingCallback, set_seed

from ..data.sources import DataSource
from ..evaluation.audit import reading_faults
from ..evaluation.evaluation import evaluate_model, record_results
from ..inference.measuring.estimate import wanted_precision
from ..inference.measuring.held_out import HeldOut
from ..inference.measuring.thresholds import check_target
from ..inference.measuring.wording import describe_miss, is_on_checks
from ..memory.labels import Descriptions, Label
from ..memory.memory import Memory
from ..memory.rows import Example
from ..model.adapters import lora_config
from ..model.hub import check_pushable
from ..model.modeling import EncoderForRetrievalAugmentedClassification
from ..preparation.arguments import RetrievalTrainingArguments, fill_defaults, hub_destination
from ..preparation.filling import check_examples, fill_memory, finish_memory, give_default_corpus, record_uses
from ..preparation.plan import TrainingPlan, make_plan
from ..preparation.processes import encode_across_processes
from ..support.errors import logger, quote_value
from .assessment import AssessmentOptions, assess, read_unlabelled, score_before_training, score_in_folds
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
    checks: DataSource | None = None,
    none_label: Label | None = None,
    machine_labelled: DataSource | None = None,
    folds: int | None = None,
    target_precision: float | None = None,
    abstain_unfamiliar: bool = False,
    report: str | PathLike[str] | None = None,
    **options: object,
) -> EncoderForRetrievalAugmentedClassification:
    """Make a classifier, and estimate its accuracy. Whatever can be refused is refused before training starts.

    It leaves the caller's random generators as they were.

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
        checks: Texts that were drawn at random from the traffic and labelled by a person, such as a sheet from
            `suggest(random=True)`. They join the memory and never train. From 20 on, they alone measure the model.
        none_label: The class that means "out of scope". Where it wins there is no label. It needs no examples yet.
        machine_labelled: Rows that another model labelled. They teach, give way to people's, and measure nothing.
        folds: Train on every row, and estimate by this many more runs. By default a fifth of the rows is held out.
        target_precision: Set the threshold that gives this precision, such as 0.95. Where the rows cannot show it,
            the model's `threshold` is as without it, and its `estimate["answers"]` has the `missed_precision`.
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
        has_unlabelled=unlabelled is not None,
        checks=checks,
        none_label=none_label,
        machine_labelled=machine_labelled,
        encoder=encoder,
        quality=quality,
        corpus=corpus,
        lora=lora,
        patience=early_stopping_patience,
    )
    check_outputs(request, output_dir, report)
    check_folds(request, folds)
    check_target(target_precision)
    unlabelled_texts = [] if unlabelled is None else read_unlabelled(unlabelled, request.reading)
    assessment = AssessmentOptions(target_precision, bool(abstain_unfamiliar), report, unlabelled_texts)

    with _keeping_random_state(), tempfile.TemporaryDirectory() as scratch:
        args = training_arguments(request, Path(output_dir or scratch))
        searches = request.flags.get("fusion") == "search"
        plan = make_plan(request.examples, request.evaluation, args, searches=searches, folds=folds)
        if abstain_unfamiliar and not plan.calibrating:
            # A prompt's keys say little of the topic, and no held-out row could set their level.
            request = replace(request, may_prompt=False)
        run = Run(request, plan, args)
        run.announce()
        untrained = None if plan.calibrating else run.score_before_training()
        model = run.complete()
        in_folds = score_in_folds(plan, run.complete_fold, unlabelled_texts) if folds else None
        assess(model, run.plan, assessment, in_folds, untrained)
        _add_notes(model, request, run.recipe.reason)
        _deliver(model, args, output_dir)
    if miss := describe_miss(model.parts.store.memory):
        logger.warning("%s", miss)
    return model


class Run:
    """One model on its way: its encoder is chosen, its memory filled, and it is trained if that is asked for."""

    def __init__(
        self, request: Request, plan: TrainingPlan, args: RetrievalTrainingArguments, kind: str | None = None
    ) -> None:
        """Choose and build the model. `kind` is the kind of encoder, where another run has chosen it already."""
        self.request = request
        self.given_args = args
        self.args = copy.copy(args)
        self.args.calibrate = False  # `fit` does, since it has more to do with those scores
        self.recipe = Recipe(request.encoder or "")
        if request.encoder is None:
            self.recipe = choose_recipe(
                plan, request.classes, request.quality, request.flags, args, kind, may_prompt=request.may_prompt
            )
        self.model = self._build(plan)
        self.model.parts.store.annotate(partial(_with_none_class, label=request.none_label))
        encoded = self.recipe.encoded if self.model is self.recipe.model else None
        self.plan = replace(plan, descriptions=request.descriptions, encoded=encoded)
        if self.recipe.chosen_on:
            self.plan = self.plan.after_choosing_on(self.recipe.chosen_on)
        if "freeze_layers" not in request.schedule and args.max_steps != 0:
            self.args.freeze_layers, looked_at = layers_to_freeze(self.model, plan.choosable.with_one_label(), encoded)
            self.plan = self.plan.after_choosing_on(looked_at)

    def announce(self) -> None:
        if self.recipe.reason:
            logger.warning("Chose %s. %s", self.recipe.encoder, self.recipe.reason)
        self.plan.announce()
        examples = self.request.examples
        segmenter = self.model.parts.encoder.segmenter
        for note in reading_faults(segmenter, examples).notes(examples, segmenter.layout.text_limit):
            logger.warning("%s: %s", examples.name, note)

    def score_before_training(self) -> HeldOut | None:
        examples = self.plan.examples
        encoded = encode_across_processes(
            self.model.parts.encoder, examples.texts, examples.text_pairs, not self.args.disable_tqdm, self.plan.encoded
        )
        self.plan = replace(self.plan, encoded=encoded)
        return score_before_training(self.model, examples, encoded)

    def complete(self) -> EncoderForRetrievalAugmentedClassification:
        config = self.model.config
        work = "No training" if self.args.max_steps == 0 else f"Training the {config.head} head"
        logger.info(
            f"{work} on {config.encoder_name}: {len(self.request.examples)} examples, "
            f"{len(self.request.classes)} classes, the {config.readout} readout."
        )
        wrapped = _with_lora(self.model) if self.request.lora else self.model
        if self.args.max_steps == 0:
            self._fill()
        else:
            self._train(wrapped)
        return self.model

    def complete_fold(self, plan: TrainingPlan) -> EncoderForRetrievalAugmentedClassification:
        """Train a fold on this run's encoder. Label words and frozen layers are chosen again, without its test rows."""
        args = copy.copy(self.given_args)
        args.save_strategy = "no"
        args.resume_from_checkpoint = None
        args.push_to_hub = False
        args.report_to = []
        return Run(self.request, plan, args, self.recipe.kind).complete()

    def _build(self, plan: TrainingPlan) -> EncoderForRetrievalAugmentedClassification:
        request = self.request
        recipe = self.recipe
        set_seed(self.args.seed)
        # The candidate that was tried serves as it is, unless a flag could make it another model.
        if recipe.model is not None and request.flags.keys() == {"readout"}:
            recipe.model.config.update(request.flags)
            return recipe.model.to(self.args.device)
        pairs = any(request.examples.text_pairs)
        model = EncoderForRetrievalAugmentedClassification.from_encoder(
            recipe.encoder, request.classes, pairs=pairs, **recipe.flags | request.flags
        )
        model.to(self.args.device)
        if request.corpus is not None:
            model.set_corpus(request.corpus)
        give_default_corpus(model, plan)
        return model

    def _fill(self) -> None:
        model = self.model.eval()
        check_examples(model.parts, self.plan)
        if self.args.push_to_hub:
            check_pushable(model, **hub_destination(self.args))
        fill_defaults(self.args, model.config, len(self.plan.training), lora=self.request.lora)
        plan, _ = fill_memory(model, self.plan, self.args)
        record_uses(model.parts, plan, trains=False)
        finish_memory(model, plan, self.args, steps=0)

    def _train(self, model: nn.Module) -> None:
        from ..training.trainer import RetrievalTrainer  # the Trainer takes seconds to import

        patience = self.request.patience
        trainer = RetrievalTrainer(
            model,
            self.args,
            train_dataset=self.plan,
            eval_dataset=self.request.evaluation,
            callbacks=[EarlyStoppingCallback(patience)] if patience else None,
        )
        trainer.train()
        # That takes off the mixed-precision wrapper, so that the model scores as a reloaded one does.
        trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)


@contextmanager
def _keeping_random_state() -> Iterator[None]:
    """Put the global generators back afterwards. Seeding them is how transformers makes a run repeatable."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    devices = range(torch.accelerator.device_count()) if accelerator else []
    try:
        with torch.random.fork_rng(devices, device_type=accelerator.type if accelerator else "cpu"):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _with_none_class(memory: Memory, label: Label | None) -> Memory:
    if label is None:
        return memory
    index = memory.labels.index(label)
    return memory.with_class(index, replace(memory.classes[index], is_none=True))


def _with_lora(model: EncoderForRetrievalAugmentedClassification) -> nn.Module:
    from peft import get_peft_model  # slow to import

    return get_peft_model(model, lora_config(model))


def _add_notes(model: EncoderForRetrievalAugmentedClassification, request: Request, reason: str) -> None:
    store = model.parts.store
    if request.examples.saved is not None:
        store.annotate(partial(_carried_over, saved=request.examples.saved))
        _note_lost_thresholds(store.memory, request.examples.saved)
    if reason:
        store.annotate(lambda memory: memory.with_report(choice=reason))
    if request.evaluation is not None:
        note = "These rows also set the calibration, so its error leans optimistic."
        is_calibrated = store.memory.calibration.rows > 0 and not is_on_checks(store.memory)
        record_results(model, evaluate_model(model, request.evaluation), note if is_calibrated else None)
    if request.quality == "instant" and request.examples and len(request.classes) <= _FEW_CLASSES:
        logger.warning("With this few classes, training is likely to help. Leave out quality='instant' to try it.")


def _note_lost_thresholds(memory: Memory, saved: Memory) -> None:
    lost = [f"of {quote_value(own.name)}" for own in saved.classes if own.threshold]
    had_one = wanted_precision(saved) or (saved.threshold and saved.threshold.score)
    if had_one and not wanted_precision(memory):
        lost.insert(0, "of the model")
    if lost:
        logger.warning(
            f"The threshold {' and '.join(lost)} was for the old scores, and is gone. Set it again with "
            "--target-precision, or `retrieval-cls memory threshold`."
        )


def _carried_over(memory: Memory, saved: Memory) -> Memory:
    """Keep what a saved model knew of its examples beyond their labels, and its counters."""
    by_id = {str(example.id): example for example in saved.own_examples}

    def restored(example: Example) -> Example:
        old = by_id.get(str(example.id)) if example.kind == "example" else None
        return replace(example, id=old.id, correction=old.correction, own_number=old.own_number) if old else example

    return replace(
        memory.with_examples(map(restored, memory.examples)),
        next_id=max(memory.next_id, saved.next_id),
        edits=max([memory.edits, *(example.correction for example in saved.own_examples)]),
        last_entry_id=saved.last_entry_id,
    )


def _deliver(
    model: EncoderForRetrievalAugmentedClassification,
    args: RetrievalTrainingArguments,
    output_dir: str | PathLike[str] | None,
) -> None:
    if output_dir is not None and args.should_save:
        model.save_pretrained(output_dir)
        logger.info("Saved to %s, with %d examples in memory.", output_dir, len(model.parts.store.memory.own_examples))
    if args.world_size > 1:
        args.distributed_state.wait_for_everyone()
    if args.push_to_hub and args.process_index == 0:
        model.push_to_hub(commit_message="End of training", **hub_destination(args))
