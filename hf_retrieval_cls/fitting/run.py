"""From a chosen encoder to a model with its memory, and with the scores of the rows that measure it."""

import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from ..data.sources import Row
from ..evaluation.diagnosis import reading_faults
from ..inference.measuring.estimate import LEAST_ROWS, Sample, Unseen, measure
from ..memory.edits import with_none_class
from ..memory.inputs import purge_mark, text_digest
from ..memory.memory import Memory
from ..memory.rows import Encoded
from ..model.hub import check_pushable
from ..model.modeling import EncoderForRetrievalAugmentedClassification
from ..preparation.arguments import RetrievalTrainingArguments, fill_defaults, hub_destination
from ..preparation.calibrating import measuring_rows
from ..preparation.class_names import descriptive_names
from ..preparation.filling import check_examples, give_default_corpus
from ..preparation.plan import LEAVE_ONE_OUT, TrainingPlan, make_plan, with_copies_together
from ..preparation.processes import encode_across_processes
from ..preparation.weighing import give_views
from ..support.log import logger, muted
from .folds import NO_FOLDS, Folds
from .recipe import FEW_EXAMPLES, Recipe, new_model, trains_upper_half
from .request import Request
from .schedule import for_upper_half
from .steps import Learner, copy_of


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
        return cls(model, plan, None if plan.is_measured_in_folds else measuring_rows(model.parts, plan), folds)

    def sample(self) -> Sample | None:
        """Return the scores of the rows that measure it, or None if they are too few."""
        if self.unseen is None:
            return self.folds.sample
        parts = self.model.parts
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
        keyed_plan = replace(keyed_plan, encoded=Encoded.of_rows(model.parts.store.memory.rows))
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
        unseen = measuring_rows(untrained.model.parts, plan)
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

    fingerprints = model.parts.fingerprints(plan.examples.texts, plan.examples.text_pairs)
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
        model.parts.store.annotate(lambda memory: memory.with_report(training=memory.report["training"] | made_of))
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
    store = model.parts.store
    store.annotate(partial(with_none_class, label=request.none_label))
    if request.examples.saved is not None:
        store.annotate(partial(Memory.following, earlier=request.examples.saved))
    store.annotate(lambda memory: replace(memory, exactly_one=request.exactly_one, purged=request.erased))
    check_examples(model.parts, plan)
    if args.push_to_hub:
        check_pushable(model, **hub_destination(args))
    return model


def _with_keys(
    model: EncoderForRetrievalAugmentedClassification, plan: TrainingPlan, args: RetrievalTrainingArguments
) -> TrainingPlan:
    """Encode the training rows once, for the run and for all its folds."""
    rows = plan.training
    encoded = encode_across_processes(
        model.parts.encoder, rows.texts, rows.text_pairs, not args.disable_tqdm, plan.encoded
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
    segmenter = model.parts.encoder.segmenter
    for note in reading_faults(segmenter, examples).notes(examples, segmenter.layout.text_limit):
        logger.warning("%s: %s", examples.name, note)
