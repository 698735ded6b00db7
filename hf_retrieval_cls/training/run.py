"""From a chosen encoder to a model with its memory, and with the scores of the rows that measure it."""

import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np
from torch import nn
from transformers import EarlyStoppingCallback, TrainerCallback, TrainerState

from ..data.sources import Row
from ..encoding.networks import layers_of
from ..encoding.processes import encode_across_processes
from ..evaluation.diagnosis import diagnose, labels_of, reading_faults
from ..evaluation.estimate import LEAST_ROWS, Sample, Unseen, distinct_sample, measure
from ..evaluation.held_out import HeldOut, join_held_out
from ..evaluation.pseudo_labels import score_with_pseudo_labels
from ..inference.scorer import Parts
from ..memory.edits import pool_chunks, with_none_class
from ..memory.inputs import purge_mark, text_digest
from ..memory.labels import Label
from ..memory.memory import Memory
from ..memory.rows import Encoded, Example, Rows
from ..model.adapters import lora_config
from ..model.hub import check_pushable
from ..model.modeling import EncoderForRetrievalAugmentedClassification as TorchModel
from ..support import logger, muted, report_stage
from .arguments import RetrievalTrainingArguments, hub_destination
from .calibrating import measuring_rows, unseen_rows
from .class_names import descriptive_names
from .filling import check_examples, fill_memory, finish_memory, give_default_corpus, record_uses, refresh_keys
from .label_words import layers_to_freeze, with_label_words
from .plan import LEAVE_ONE_OUT, TrainingPlan, make_plan, with_copies_together
from .recipe import FEW_EXAMPLES, Recipe, new_model, trains_upper_half
from .request import KEY_FLAGS, Request
from .schedule import SHARE_OF_SUM, fill_defaults, fill_for_upper_half, for_fold
from .weighing import give_views


@dataclass(frozen=True)
class Folds:
    """What a plan's folds have shown."""

    sample: Sample | None = None  # its rows count among people's examples and checks; None if those are too few
    diagnosis: list[str] = field(default_factory=list)
    answers: dict[str, list[Label]] = field(default_factory=dict)  # by text digest


@dataclass(frozen=True)
class Run:
    """A model that is filled, and not yet calibrated."""

    model: TorchModel
    plan: TrainingPlan
    unseen: Unseen | None  # the rows that measure it, under its own keys; None where folds have scored them
    folds: Folds = Folds()
    verdict: str = ""  # why it was trained or not, where that was ours to choose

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


def make_model(request: Request, recipe: Recipe, plan: TrainingPlan) -> Run:
    """Train if a flag asks for that. If none does, train a second model, and keep it unless it measures worse."""
    plan = _noting_choice(plan, recipe)
    model = _blank_model(request, recipe, plan)
    _announce(model, request, recipe)
    keyed_plan = _with_views(request, recipe, model, plan)
    if request.trains:
        return _trained(request, recipe, model, _with_keys(request, model, keyed_plan))
    if request.trains is False:
        return _untrained(request, recipe, model, keyed_plan)

    if model.config.question is None:
        blank = _copy_of(model)
        untrained = _untrained(request, recipe, model, keyed_plan)
        keyed_plan = replace(keyed_plan, encoded=Encoded.of_rows(model._parts.store.memory.rows))
    else:
        # An asked encoder gains little by training, so the runner-up is trained in its place.
        untrained = _untrained(request, recipe, model, keyed_plan)
        if recipe.runner_up is None or len(plan.selection) <= FEW_EXAMPLES:
            return untrained.because("It is not trained, since an asked encoder serves as it is.")
        blank = _blank_model(request, recipe.runner_up, plan)
        keyed_plan = _with_keys(request, blank, _with_views(request, recipe.runner_up, blank, plan))
    return _better(request, untrained, _trained(request, recipe, blank, keyed_plan))


def _noting_choice(plan: TrainingPlan, recipe: Recipe) -> TrainingPlan:
    """Say in the method's name if the rows that measure a model have had a say in its encoder."""
    is_on_examples = plan.is_measured_in_folds or plan.method == LEAVE_ONE_OUT
    if recipe.runner_up and is_on_examples:
        return replace(plan, method=f"{plan.method}, on rows that also chose the encoder")
    return plan


def _blank_model(request: Request, recipe: Recipe, plan: TrainingPlan) -> TorchModel:
    """Return the chosen model with an empty memory, and refuse now what would otherwise be refused after the work."""
    model = recipe.model if _serves_as_tried(request) else None
    model = model or new_model(recipe, request, request.flags)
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
    if request.args.push_to_hub:
        check_pushable(model, **hub_destination(request.args))
    return model


def _serves_as_tried(request: Request) -> bool:
    """Say whether a candidate that was tried is the very model that the user's flags would build."""
    return request.flags.keys() <= set(KEY_FLAGS)


def _announce(model: TorchModel, request: Request, recipe: Recipe) -> None:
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


def _with_views(request: Request, recipe: Recipe, model: TorchModel, plan: TrainingPlan) -> TrainingPlan:
    """Give a blank model its views. Return the plan with the keys that it has made so far."""
    known = recipe.encoded if _serves_as_tried(request) else None
    return give_views(model, replace(plan, encoded=known), request.shows_progress)


def _with_keys(request: Request, model: TorchModel, plan: TrainingPlan) -> TrainingPlan:
    """Encode the training rows once, for the run and for all its folds."""
    rows = plan.training
    encoder = model._parts.encoder
    encoded = encode_across_processes(encoder, rows.texts, rows.text_pairs, request.shows_progress, plan.encoded)
    return replace(plan, encoded=encoded)


def _untrained(request: Request, recipe: Recipe, model: TorchModel, plan: TrainingPlan) -> Run:
    """Fill the memory of a model that takes no step, and so holds no row out."""
    args = copy.copy(request.args)
    args.calibrate = False  # `fit` does, since it has more to do with those scores
    args.max_steps = 0
    whole = make_plan(plan.examples, request.evaluation, args, searches=False)
    whole = _noting_choice(replace(whole, descriptions=plan.descriptions, encoded=plan.encoded), recipe)
    fill_defaults(args, model.config, len(whole.training), lora=request.lora)
    if request.lora:
        _with_lora(model)
    _fill(model, whole, args)
    return Run(model, whole, measuring_rows(model._parts, whole))


def _trained(request: Request, recipe: Recipe, model: TorchModel, plan: TrainingPlan) -> Run:
    """Train a blank model. The upper half takes what its folds have learned, and so needs no run of its own."""
    args = copy.copy(request.args)
    args.calibrate = False
    if is_upper_half := trains_upper_half(request, model):
        fill_for_upper_half(args, model, plan, request.quality)
    fill_defaults(args, model.config, len(plan.training), lora=request.lora)
    examples = len(plan.examples) - len(plan.withheld)
    layers = "the upper half of " if is_upper_half and args.freeze_layers else ""
    logger.info(
        f"Training {layers}{model.config.encoder_name}: {examples:,} examples, {len(request.classes):,} "
        f"classes, the {model.config.head} head and the {model.config.readout} readout."
    )
    plan.announce()
    if not plan.folds:
        _train(request, recipe, model, plan, args)
        return Run(model, plan, measuring_rows(model._parts, plan))

    fingerprints = model._parts.fingerprints(plan.examples.texts, plan.examples.text_pairs)
    plan = with_copies_together(plan, fingerprints, args.seed)
    blank = model
    model = _copy_of(blank)
    if is_upper_half:
        folds = _train_folds(request, recipe, blank, plan, args, adding_to=model)
        with muted():  # the untrained model has said it all
            _fill(model, plan, args)
        made_of = {"folds that share the steps, and are joined to this model": len(plan.folds)}
        model._parts.store.annotate(lambda memory: memory.with_report(training=memory.report["training"] | made_of))
    else:
        _train(request, recipe, model, plan, args)  # first, so that whatever the Trainer refuses is refused at once
        folds = _train_folds(request, recipe, blank, plan, args, adding_to=None)
    return Run(model, plan, None if plan.is_measured_in_folds else measuring_rows(model._parts, plan), folds)


def _better(request: Request, untrained: Run, trained: Run) -> Run:
    """Compare the two on the rows that measure the trained one, which wins a tie."""
    plan = trained.plan
    before = None
    if after := trained.sample():  # it lacks any rows that the trained model has learned
        unseen = untrained.unseen
        if unseen is None or untrained.plan.calibration.rows != plan.calibration.rows:
            unseen = measuring_rows(untrained.model._parts, plan)
        before = Run(untrained.model, plan, unseen if plan.on_checks else unseen.among(after.held.rows)).sample()
    if not (before and after):
        return trained.because("It is trained, though too few rows could show whether that helps.")

    old, new = (_figure(request, sample) for sample in (before, after))
    kept = untrained if new < old else trained
    figure = f"on rows that it had not learned the {request.examples.space.figure_title} was {new:.1%}"
    first, second = (run.model.config.encoder_name for run in (untrained, trained))
    if first == second:
        verdict = "trained, since that is no worse" if kept is trained else "not trained, since that is worse"
        return kept.because(f"It is {verdict}: {figure} with training and {old:.1%} without.")
    return kept.because(
        f"{second} was trained, and {figure}, against {old:.1%} for {first} as it is. "
        f"So the model has {kept.model.config.encoder_name}."
    )


def _figure(request: Request, sample: Sample) -> float:
    outcomes = sample.held.outcomes(sample.held.calibration(is_traffic=sample.on == "checks"))
    return outcomes.metrics()[request.examples.space.figure]


def _fill(model: TorchModel, plan: TrainingPlan, args: RetrievalTrainingArguments) -> None:
    """Fill the memory as the Trainer would. Any steps of `args` were taken by the folds, and are in the weights."""
    is_trained = args.max_steps != 0
    plan, _ = fill_memory(model.eval(), plan, args)
    record_uses(model._parts, plan, trains=is_trained)
    if is_trained:
        refresh_keys(model._parts, not args.disable_tqdm)
    finish_memory(model, plan, args, args.max_steps)


def _train(
    request: Request,
    recipe: Recipe,
    model: TorchModel,
    plan: TrainingPlan,
    args: RetrievalTrainingArguments,
    stage: str = "Training",
) -> None:
    """Train on the plan's rows. Whatever is chosen by labels is chosen here, so that no held-out row has a say."""
    from .trainer import RetrievalTrainer  # the Trainer takes seconds to import

    args = copy.copy(args)
    if recipe.kind == "prompt":  # `fit`'s own, whose label words are stand-ins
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


@dataclass
class _StepReport(TrainerCallback):
    stage: str

    def on_step_end(self, args: RetrievalTrainingArguments, state: TrainerState, *_: object, **__: object) -> None:
        report_stage(self.stage, state.global_step, state.max_steps)


def _train_folds(
    request: Request,
    recipe: Recipe,
    blank: TorchModel,
    plan: TrainingPlan,
    args: RetrievalTrainingArguments,
    adding_to: TorchModel | None,
) -> Folds:
    """Train and test a copy for each fold, and add a share of what it has learned to the weights of `adding_to`.

    A fold is also tested with its own guesses for the unlabelled texts, as the kept model will have them.
    """
    by_people = np.array(plan.examples.positions_of("person", "check"), int)
    people = plan.by_people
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
        model = _copy_of(blank)
        with muted():  # a fold would repeat the run's notes
            _train(request, recipe, model, fold, for_fold(args, len(fold.training) / len(plan.training)), stage)
            rows = measuring[np.isin(by_people[measuring], tested)]
            parts = model._parts
            unseen = unseen_rows(parts, people.select(rows.tolist()))
        if adding_to is not None:
            for weight, old, new in zip(adding_to.parameters(), blank.parameters(), model.parameters(), strict=True):
                weight.data.add_(new.data - old.data, alpha=SHARE_OF_SUM)
        if not len(unseen.rows):
            continue
        unseen = replace(unseen, rows=rows[unseen.rows])
        plain.append(measure(parts.readout, parts.store.memory, unseen, plan.method).held)
        if request.unlabelled and plan.is_measured_in_folds:
            pool = pool_of(parts, request.unlabelled)
            guessed = score_with_pseudo_labels(parts.scorer(), pool, unseen.encoded, unseen.gold, unseen.rows)
            pseudo_labelled.append(guessed)
        if len(plain) == 1 and plan.is_measured_in_folds:
            diagnosis = diagnose(parts, parts.store.memory, unseen.encoded, unseen.gold, prefix="In one fold: ")
    if sum(map(len, plain)) < LEAST_ROWS:
        return Folds(diagnosis=diagnosis)
    held = join_held_out(plain)
    sample = Sample("examples", plan.method, held, join_held_out(pseudo_labelled) if pseudo_labelled else None)
    digests = [people.rows[row].digest for row in held.rows]
    return Folds(sample, diagnosis, dict(zip(digests, labels_of(blank._parts.store.memory, held), strict=True)))


def _copy_of(model: TorchModel) -> TorchModel:
    """Copy all but the tokenizer, which is slow to copy and which no run changes."""
    return copy.deepcopy(model, {id(model.tokenizer): model.tokenizer})


def _with_lora(model: TorchModel) -> nn.Module:
    from peft import get_peft_model  # slow to import

    return get_peft_model(model, lora_config(model))


def pool_of(parts: Parts, rows: list[Row]) -> Rows:
    """Encode the unlabelled texts that the memory lacks. Only their keys are kept, so a shared model shows none."""
    memory = parts.store.memory
    known = {example.digest for example in memory.examples}
    new = [row for row in rows if row.digest not in known]
    encoded = encode_across_processes(parts.encoder, [row.text for row in new], [row.text_pair for row in new], True)
    examples = (Example(f"unlabelled {number}", None, None, (), kind="unlabelled") for number in range(len(encoded)))
    return replace(pool_chunks(memory, encoded).as_rows(examples), chunks=(None,) * len(encoded))
