"""From a chosen encoder to a model with its memory, and with the scores of the rows that measure it.

Read `make_model` first. The schedule, the training of one model and the folds, which it uses, stand before it.
"""

import copy
import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Self

import numpy as np
from torch import nn
from transformers import EarlyStoppingCallback, TrainerCallback, TrainerControl, TrainerState

from ..data.sources import Row
from ..encoding.networks import layers_of
from ..encoding.processes import encode_across_processes
from ..encoding.shortcuts import lower_half
from ..evaluation.diagnosis import diagnose, labels_of, reading_faults
from ..evaluation.estimate import LEAST_ROWS, Sample, Unseen, distinct_sample, measure
from ..evaluation.held_out import HeldOut, join_held_out
from ..evaluation.pseudo_labels import SUREST_SHARE, score_with_pseudo_labels, unlabelled_rows
from ..inference.scorer import Parts
from ..memory.edits import with_none_class
from ..memory.inputs import purge_mark, text_digest
from ..memory.labels import Label
from ..memory.memory import Memory
from ..memory.rows import Encoded, Rows
from ..model.adapters import lora_config
from ..model.hub import check_pushable
from ..model.modeling import EncoderForRetrievalAugmentedClassification
from ..model.network import RetrievalPreTrainedModel
from ..options import ScheduleOptions
from ..support import JsonObject, UsageError, defaults_in_fit, flag, logger, muted, report_stage
from .arguments import RetrievalTrainingArguments, fill_defaults, hub_destination
from .filling import (
    check_examples,
    descriptive_names,
    fill_memory,
    finish_memory,
    give_default_corpus,
    measuring_rows,
    record_uses,
    refresh_keys,
    unseen_rows,
)
from .label_words import layers_to_freeze, with_label_words
from .plan import LEAVE_ONE_OUT, TrainingPlan, make_plan, with_copies_together
from .recipe import FEW_EXAMPLES, Recipe, new_model, trains_upper_half
from .request import Request
from .weighing import give_views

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
    segmenter = model._parts.encoder.segmenter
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


# What `fit` does to one blank model: it fills its memory, or has the Trainer do that and train it.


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
        record_uses(model._parts, plan, trains=is_trained)
        if is_trained:
            refresh_keys(model._parts, not args.disable_tqdm)
        finish_memory(model, plan, args, args.max_steps)

    def train(
        self,
        model: EncoderForRetrievalAugmentedClassification,
        plan: TrainingPlan,
        args: RetrievalTrainingArguments,
        stage: str = "Training",
    ) -> None:
        """Train on the plan's rows. Whatever is chosen by labels is chosen here, so that no held-out row has a say."""
        from .trainer import RetrievalTrainer  # the Trainer takes seconds to import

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


# Training copies of a model on parts of its rows, so that every row is scored by an encoder that did not learn it.


@dataclass(frozen=True)
class Folds:
    """What a plan's folds have shown."""

    sample: Sample | None  # its rows count among people's examples and checks; None if those are too few
    diagnosis: list[str]
    answers: dict[str, list[Label]]  # by text digest

    @classmethod
    def run(
        cls,
        learner: Learner,
        blank: EncoderForRetrievalAugmentedClassification,
        plan: TrainingPlan,
        args: RetrievalTrainingArguments,
        unlabelled: list[Row],
        adding_to: nn.Module | None,
    ) -> Self:
        """Train and test each fold, and add a share of what it has learned to the weights of `adding_to`.

        A fold is also tested with its own guesses for the unlabelled texts, as the kept model will have them.
        """
        by_people = np.array(plan.examples.positions_of("person", "check"), int)
        people = plan.examples.select(by_people.tolist())
        measuring = distinct_sample(np.arange(len(people)), blank._parts.fingerprints(people.texts, people.text_pairs))
        plain: list[HeldOut] = []
        pseudo_labelled: list[HeldOut] = []
        diagnosis: list[str] = []
        for number, part in enumerate(plan.folds, 1):
            fold = plan.holding_out(part)
            # Checks that are too few to measure alone train in no fold, and the first one scores them.
            tested = part + plan.withheld if number == 1 else part
            stage = f"Training fold {number} of {len(plan.folds)}"
            logger.info("%s.", stage)
            model = copy_of(blank)
            with muted():  # a fold would repeat the run's notes
                learner.train(model, fold, for_fold(args, len(fold.training) / len(plan.training)), stage)
                rows = measuring[np.isin(by_people[measuring], tested)]
                parts = model._parts
                unseen = unseen_rows(parts, people.select(rows.tolist()))
            if adding_to is not None:
                for weight, old, new in zip(
                    adding_to.parameters(), blank.parameters(), model.parameters(), strict=True
                ):
                    weight.data.add_(new.data - old.data, alpha=SHARE_OF_SUM)
            if not len(unseen.rows):
                continue
            unseen = replace(unseen, rows=rows[unseen.rows])
            plain.append(measure(parts.readout, parts.store.memory, unseen, plan.method).held)
            if unlabelled and plan.is_measured_in_folds:
                pseudo_labelled.append(score_beside_pool(parts, pool_of(parts, unlabelled), unseen))
            if len(plain) == 1 and plan.is_measured_in_folds:
                diagnosis = diagnose(parts, parts.store.memory, unseen.encoded, unseen.gold, prefix="In one fold: ")
        if sum(map(len, plain)) < LEAST_ROWS:
            return cls(None, diagnosis, {})
        held = join_held_out(plain)
        sample = Sample("examples", plan.method, held, join_held_out(pseudo_labelled) if pseudo_labelled else None)
        digests = [people.rows[row].digest for row in held.rows]
        return cls(sample, diagnosis, dict(zip(digests, labels_of(blank._parts.store.memory, held), strict=True)))


NO_FOLDS = Folds(None, [], {})


def pool_of(parts: Parts, rows: list[Row]) -> Rows:
    """Encode those of the unlabelled texts that the memory lacks."""
    memory = parts.store.memory
    known = {example.digest for example in memory.examples}
    new = [row for row in rows if row.digest not in known]
    encoded = encode_across_processes(parts.encoder, [row.text for row in new], [row.text_pair for row in new], True)
    return unlabelled_rows(memory, encoded)


def score_beside_pool(parts: Parts, pool: Rows, unseen: Unseen) -> HeldOut:
    return score_with_pseudo_labels(parts.scorer(), pool, SUREST_SHARE, unseen.encoded, unseen.gold, unseen.rows)


# The run as a whole.


@dataclass(frozen=True)
class Run:
    """A model that is filled, and not yet calibrated."""

    model: EncoderForRetrievalAugmentedClassification
    plan: TrainingPlan
    unseen: Unseen | None  # the rows that measure it, under its own keys; None where folds have scored them
    folds: Folds = NO_FOLDS
    verdict: str = ""  # why it was trained or not, where that was ours to choose

    @classmethod
    def of(cls, model: EncoderForRetrievalAugmentedClassification, plan: TrainingPlan, folds: Folds = NO_FOLDS) -> Self:
        return cls(model, plan, None if plan.is_measured_in_folds else measuring_rows(model._parts, plan), folds)

    def sample(self) -> Sample | None:
        """Return the scores of the rows that measure it, or None if they are too few."""
        if self.unseen is None:
            return self.folds.sample
        parts = self.model._parts
        is_enough = len(self.unseen.rows) >= LEAST_ROWS
        return measure(parts.readout, parts.store.memory, self.unseen, self.plan.method) if is_enough else None

    def because(self, verdict: str) -> Self:
        logger.info("%s", verdict)
        return replace(self, verdict=verdict)


def make_model(
    request: Request, recipe: Recipe, plan: TrainingPlan, args: RetrievalTrainingArguments, unlabelled: list[Row]
) -> Run:
    """Train if a flag asks for that. If none does, train a second model, and keep it unless it measures worse."""
    args = copy.copy(args)
    args.calibrate = False  # `fit` does, since it has more to do with those scores
    plan = _noting_choice(plan, recipe)
    model = _blank_model(request, recipe, plan, args)
    _announce(model, request, recipe)
    keyed_plan = _with_views(model, request, recipe, plan, args)
    learner = Learner(request, chooses_words=recipe.kind == "prompt")
    if request.trains:
        return _trained(learner, model, _with_keys(model, keyed_plan, args), args, unlabelled)
    if request.trains is False:
        return _untrained(learner, model, keyed_plan, args, recipe)

    if model.config.question is None:
        blank = copy_of(model)
        untrained = _untrained(learner, model, keyed_plan, args, recipe)
        keyed_plan = replace(keyed_plan, encoded=Encoded.of_rows(model._parts.store.memory.rows))
    else:
        # An asked encoder gains little by training, so the runner-up is trained in its place.
        untrained = _untrained(learner, model, keyed_plan, args, recipe)
        if recipe.runner_up is None or len(plan.selection) <= FEW_EXAMPLES:
            return untrained.because("It is not trained, since an asked encoder serves as it is.")
        blank = _blank_model(request, recipe.runner_up, plan, args)
        keyed_plan = _with_keys(blank, _with_views(blank, request, recipe.runner_up, plan, args), args)
    return _better(untrained, _trained(learner, blank, keyed_plan, args, unlabelled), request)


def _better(untrained: Run, trained: Run, request: Request) -> Run:
    """Compare the two on the rows that measure the trained one, which wins a tie."""
    after = trained.sample()
    before = after and _on_same_rows(untrained, trained.plan, after).sample()
    if not (before and after):
        return trained.because("It is trained, though too few rows could show whether that helps.")

    old, new = (_figure(request, sample) for sample in (before, after))
    kept = untrained if new < old else trained
    figure = f"on rows that it had not learned the {request.examples.space.figure_title} was {new:.1%}"
    first, second = (run.model.config.encoder_name for run in (untrained, trained))
    if first == second:
        verdict = (
            "It is trained, since that is no worse" if kept is trained else "It is not trained, since that is worse"
        )
        return kept.because(f"{verdict}: {figure} with training and {old:.1%} without.")
    return kept.because(
        f"{second} was trained, and {figure}, against {old:.1%} for {first} as it is. "
        f"So the model has {kept.model.config.encoder_name}."
    )


def _on_same_rows(untrained: Run, plan: TrainingPlan, sample: Sample) -> Run:
    """Give the untrained model only the rows of a trained one's sample, which lacks any that it has learned."""
    unseen = untrained.unseen
    if unseen is None or untrained.plan.calibration.rows != plan.calibration.rows:
        unseen = measuring_rows(untrained.model._parts, plan)
    return Run(untrained.model, plan, unseen if plan.on_checks else unseen.among(sample.held.rows))


def _noting_choice(plan: TrainingPlan, recipe: Recipe) -> TrainingPlan:
    """Say in the method's name if the rows that measure a model have had a say in its encoder."""
    is_on_examples = plan.is_measured_in_folds or plan.method == LEAVE_ONE_OUT
    if recipe.runner_up and is_on_examples:
        return replace(plan, method=f"{plan.method}, on rows that also chose the encoder")
    return plan


def _with_views(
    model: EncoderForRetrievalAugmentedClassification,
    request: Request,
    recipe: Recipe,
    plan: TrainingPlan,
    args: RetrievalTrainingArguments,
) -> TrainingPlan:
    """Give a blank model its views. Return the plan with the keys that it has made so far."""
    known = recipe.encoded if request.has_only_key_flags else None
    return give_views(model, replace(plan, descriptions=request.descriptions, encoded=known), not args.disable_tqdm)


def _untrained(
    learner: Learner,
    model: EncoderForRetrievalAugmentedClassification,
    plan: TrainingPlan,
    args: RetrievalTrainingArguments,
    recipe: Recipe,
) -> Run:
    """Fill the memory of a model that takes no step, and so holds no row out."""
    args = copy.copy(args)
    args.max_steps = 0
    own = make_plan(plan.examples, learner.request.evaluation, args, searches=False)
    own = _noting_choice(replace(own, descriptions=plan.descriptions, encoded=plan.encoded), recipe)
    learner.fill(model, own, args)
    return Run.of(model, own)


def _trained(
    learner: Learner,
    model: EncoderForRetrievalAugmentedClassification,
    plan: TrainingPlan,
    args: RetrievalTrainingArguments,
    unlabelled: list[Row],
) -> Run:
    """Train a blank model. The upper half takes what its folds have learned, and so needs no run of its own."""
    request = learner.request
    is_upper_half = trains_upper_half(request, model)
    if is_upper_half:
        args = for_upper_half(args, model, plan, request.quality)
    fill_defaults(args, model.config, len(plan.training), lora=request.lora)
    examples = len(plan.examples) - len(plan.withheld)
    layers = "the upper half of " if is_upper_half and args.freeze_layers else ""
    logger.info(
        f"Training {layers}{model.config.encoder_name}: {examples:,} examples, {len(request.classes):,} "
        f"classes, the {model.config.head} head and the {model.config.readout} readout."
    )
    plan.announce()
    if not plan.folds:
        learner.train(model, plan, args)
        return Run.of(model, plan)

    fingerprints = model._parts.fingerprints(plan.examples.texts, plan.examples.text_pairs)
    plan = with_copies_together(plan, fingerprints, args.seed)
    blank = model
    model = copy_of(blank)
    if not is_upper_half:
        learner.train(model, plan, args)  # before the folds, so that whatever the Trainer refuses is refused at once
    folds = Folds.run(learner, blank, plan, args, unlabelled, adding_to=model if is_upper_half else None)
    if is_upper_half:
        with muted():  # the untrained model has said it all
            learner.fill(model, plan, args)
        made_of = {"folds that share the steps, and are joined to this model": len(plan.folds)}
        model._parts.store.annotate(lambda memory: memory.with_report(training=memory.report["training"] | made_of))
    return Run.of(model, plan, folds)


def _figure(request: Request, sample: Sample) -> float:
    outcomes = sample.held.outcomes(sample.held.calibration(is_traffic=sample.on == "checks"))
    return outcomes.metrics()[request.examples.space.figure]


def _blank_model(
    request: Request, recipe: Recipe, plan: TrainingPlan, args: RetrievalTrainingArguments
) -> EncoderForRetrievalAugmentedClassification:
    """Return the chosen model with an empty memory, and refuse now what would otherwise be refused after the work."""
    # The candidate that was tried serves as it is, unless a flag could make it another model.
    model = recipe.model if request.has_only_key_flags else None
    model = model or new_model(recipe, request, request.flags, args)
    if request.corpus is not None:
        model.set_corpus(request.corpus)
        model.corpus.erase(lambda text: purge_mark(text_digest(text, None)) in request.erased)
    give_default_corpus(model, plan)
    store = model._parts.store
    store.annotate(partial(with_none_class, label=request.none_label))
    if request.examples.saved is not None:
        store.annotate(partial(Memory.following, earlier=request.examples.saved))
    store.annotate(lambda memory: replace(memory, exactly_one=request.exactly_one, purged=request.erased))
    check_examples(model._parts, plan)
    if args.push_to_hub:
        check_pushable(model, **hub_destination(args))
    return model


def _with_keys(
    model: EncoderForRetrievalAugmentedClassification, plan: TrainingPlan, args: RetrievalTrainingArguments
) -> TrainingPlan:
    """Encode the training rows once, for the run and for all its folds."""
    rows = plan.training
    encoded = encode_across_processes(
        model._parts.encoder, rows.texts, rows.text_pairs, not args.disable_tqdm, plan.encoded
    )
    return replace(plan, encoded=encoded)


def _announce(model: EncoderForRetrievalAugmentedClassification, request: Request, recipe: Recipe) -> None:
    if recipe.reason:
        logger.info("%s", recipe.in_words(request))
    if question := model.config.question:
        logger.info("The encoder is asked about each text: %r", question)
        if "question" not in request.flags and not (descriptive_names(request.classes) or request.descriptions):
            logger.warning("The class names say little. Give label_descriptions, or a question of your own.")
    examples = request.examples
    segmenter = model._parts.encoder.segmenter
    for note in reading_faults(segmenter, examples).notes(examples, segmenter.layout.text_limit):
        logger.warning("%s: %s", examples.name, note)
