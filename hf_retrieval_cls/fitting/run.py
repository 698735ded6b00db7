"""One model on its way through `fit`: whether it trains, what measures it, and the work itself."""

import copy
from dataclasses import replace
from functools import partial

from torch import nn
from transformers import EarlyStoppingCallback, TrainerCallback, TrainerControl, TrainerState, set_seed

from ..data.sources import Row
from ..encoders.families import layers_of
from ..evaluation.audit import reading_faults
from ..inference.measuring.estimate import LEAST_ROWS, Sample
from ..inference.measuring.held_out import HeldOut
from ..memory.edits import with_none_class
from ..memory.inputs import purge_mark, text_digest
from ..memory.memory import Memory
from ..model.adapters import lora_config
from ..model.hub import check_pushable
from ..model.modeling import EncoderForRetrievalAugmentedClassification
from ..preparation.arguments import RetrievalTrainingArguments, fill_defaults, hub_destination
from ..preparation.class_names import descriptive_names
from ..preparation.filling import check_examples, fill_memory, finish_memory, give_default_corpus, record_uses
from ..preparation.plan import LEAVE_ONE_OUT, TrainingPlan, make_plan, with_folds
from ..preparation.processes import encode_across_processes
from ..preparation.weighing import give_views
from ..support.errors import flag
from ..support.log import logger
from ..support.progress import report_stage
from ..training.batching import EXCERPT_CHARACTERS
from .assessment import Untrained, score_in_folds
from .label_words import layers_to_freeze
from .recipe import Recipe, characters_of, choose_recipe, for_fold, has_much_long_text
from .request import Request

_FOLDS = 3
# Folds are cheap up to this many weights times characters trained on, which takes two cores about ten seconds a run.
_CHEAP_WORK = 5e11
_ACCELERATOR_SPEEDUP = 50
_SMALL_ENCODER_WEIGHTS = 25e6
# An asked encoder that leads meets the trained runner-up in folds. With fewer rows, those would mostly measure luck.
_LEAST_ROWS_TO_CONTEST = 64
# From this figure on, training has too little left to gain for the folds' time.
_BEYOND_CONTEST = 0.9


def best_run(request: Request, plan: TrainingPlan, args: RetrievalTrainingArguments, unlabelled: list[Row]) -> "Run":
    """Choose the encoder. The evidence knows nothing of training, so folds may overrule it against an asked one."""
    report_stage("Reading the examples")
    recipe = choose_recipe(request, plan, args)
    run = Run(request, plan, args, recipe)
    run.check()
    may_be_overruled = request.trains is None and recipe.kind == "asked" and _has_rows_to_fold(plan)
    if not (may_be_overruled and recipe.runner_up and len(plan.choosable) >= _LEAST_ROWS_TO_CONTEST):
        return run
    untrained = run.untrained_figure()
    if untrained >= _BEYOND_CONTEST:
        return run

    rival = Run(request, plan, args, recipe.runner_up)
    name = rival.recipe.encoder
    logger.info("%s leads before training. Trying in folds what training does for %s.", recipe.encoder, name)
    folded = with_folds(replace(plan, on_checks=False), _FOLDS, args.seed)
    fold_scores = score_in_folds(folded, partial(rival.fold, is_quick=True), unlabelled)
    if fold_scores is None:
        return run
    trained = _figure(request, fold_scores.held)
    winner = rival if trained > untrained else run
    winner.recipe = winner.recipe.because(
        f"On rows that it had not learned, the {request.examples.space.figure_title} was {trained:.0%} for {name} "
        f"after a quick training, and {untrained:.0%} for {recipe.encoder}."
    )
    if winner is rival and plan.calibrates and not plan.calibrating:
        rival.take_folds(folded, fold_scores)
    return winner


class Run:
    """A chosen encoder, which gets its memory filled and is trained if that is asked for or likely to help."""

    def __init__(self, request: Request, plan: TrainingPlan, args: RetrievalTrainingArguments, recipe: Recipe) -> None:
        self.request = request
        self.recipe = recipe
        self.given_args = args
        self.args = copy.copy(args)
        self.args.calibrate = False  # `fit` does, since it has more to do with those scores
        self.model = self._build(plan)
        self.model.parts.store.annotate(partial(with_none_class, label=request.none_label))
        self.model.parts.store.annotate(lambda memory: replace(memory, exactly_one=request.exactly_one))
        if request.examples.saved is not None:
            self.model.parts.store.annotate(partial(Memory.following, earlier=request.examples.saved))
        self.model.parts.store.annotate(lambda memory: replace(memory, purged=request.erased))
        self.untrained: Untrained | None = None  # where no rows but those of folds measure the model
        self.fold_scores: Sample | None = None
        self.verdict = ""  # why it was trained or not, where that was ours to choose
        known = recipe.encoded if request.has_only_key_flags else None
        self.plan = replace(plan, descriptions=request.descriptions, encoded=known)
        if recipe.worded_on:
            self.plan = self.plan.after_choosing_on(recipe.worded_on)
        if "freeze_layers" not in request.schedule and args.max_steps != 0:
            self.args.freeze_layers, looked_at = layers_to_freeze(self.model, plan.choosable.with_one_label())
            self.plan = self.plan.after_choosing_on(looked_at)

    def complete(self, unlabelled: list[Row], *, needs_unseen_rows: bool) -> None:
        """Decide whether to train, make the model, and have it measured.

        A threshold, a report or a retraining `needs_unseen_rows` of the trained model, whatever folds then cost.
        """
        self._announce()
        if self.request.trains is None and self.model.config.question is not None:
            self._skip_training("an asked encoder serves as it is")
        elif self._is_slow_to_train():
            self.args = _quickened(self.args, self.model, self.plan)
            self._tell(f"With this much text it gets a quick training. {flag('quality', 'best')} gives a full one.")
        if self.plan.folds or not self.plan.calibrating:
            self._keep_untrained()
        if self._wants_folds(needs_unseen_rows):
            self.plan = with_folds(self.plan, _FOLDS, self.args.seed)
        if self.request.trains is None and self.args.max_steps != 0 and self.fold_scores is None:
            self._decide_on_training(unlabelled)
        self.plan.announce()
        self.fill_and_train()
        # Folds that decide nothing come last, so that whatever the Trainer refuses is refused at once.
        if self.request.trains and self.plan.folds:
            self.fold_scores = score_in_folds(self.plan, self.fold, unlabelled)

    def check(self) -> None:
        """Refuse now what would otherwise be refused after the folds."""
        check_examples(self.model.parts, self.plan)
        if self.args.push_to_hub:
            check_pushable(self.model, **hub_destination(self.args))

    def take_folds(self, folded: TrainingPlan, scores: Sample) -> None:
        """Be measured by the quick folds that this encoder has just won."""
        less = "" if self._is_slow_to_train() else " trained less than this one, and"
        method = f"{scores.method}. Those{less} also chose the encoder"
        self.plan = replace(self.plan, folds=folded.folds, calibrating=folded.calibrating, method=method)
        self.fold_scores = replace(scores, method=method)

    def untrained_figure(self) -> float:
        """Score the rows that folds would test, each without itself, as a fold does with its trained keys."""
        untrained = self.untrained or self._keep_untrained()
        assert untrained is not None  # there are rows enough to fold
        return _figure(self.request, untrained.left_out(but=self.plan.unfit_to_measure))

    def _announce(self) -> None:
        if self.recipe.reason:
            chose = "" if self.request.encoder else f"Chose {self.recipe.encoder}. "
            logger.info("%s%s", chose, self.recipe.reason)
        if question := self.model.config.question:
            logger.info("The encoder is asked about each text: %r", question)
            named = descriptive_names(self.request.classes)
            if "question" not in self.request.flags and not (named or self.request.descriptions):
                logger.warning("The class names say little. Give label_descriptions, or a question of your own.")
        examples = self.request.examples
        segmenter = self.model.parts.encoder.segmenter
        for note in reading_faults(segmenter, examples).notes(examples, segmenter.layout.text_limit):
            logger.warning("%s: %s", examples.name, note)

    def _tell(self, verdict: str) -> None:
        logger.info("%s", verdict)
        self.verdict = f"{self.verdict} {verdict}".strip()

    def _is_slow_to_train(self) -> bool:
        request = self.request
        is_chosen_freely = request.trains is None and request.encoder is None and request.quality is None
        is_large = self.args.device.type == "cpu" and self._weights() > _SMALL_ENCODER_WEIGHTS
        return is_chosen_freely and is_large and has_much_long_text(request)

    def _skip_training(self, reason: str) -> None:
        self._tell(f"It is not trained, since {reason}.")
        self.args.max_steps = 0
        self.fold_scores = None
        args = copy.copy(self.given_args)
        args.max_steps = 0
        plan = make_plan(self.plan.examples, self.request.evaluation, args, searches=False)
        self.plan = replace(plan, descriptions=self.plan.descriptions, encoded=self.plan.encoded)

    def _keep_untrained(self) -> Untrained | None:
        """Encode every example, which the run would do anyway, and keep them to be scored before training."""
        progress = not self.args.disable_tqdm
        plan = give_views(self.model, self.plan, progress)
        examples = plan.examples
        encoded = encode_across_processes(
            self.model.parts.encoder, examples.texts, examples.text_pairs, progress, plan.encoded
        )
        self.plan = replace(plan, encoded=encoded)
        self.untrained = Untrained.of(self.model, self.plan, self.args, encoded)
        return self.untrained

    def _wants_folds(self, needs_unseen_rows: bool) -> bool:
        is_unmeasured = self.args.max_steps != 0 and self.plan.calibrates and not self.plan.calibrating
        return is_unmeasured and _has_rows_to_fold(self.plan) and (needs_unseen_rows or self._are_folds_cheap())

    def _are_folds_cheap(self) -> bool:
        args = copy.copy(self.args)
        training = self.plan.training
        fill_defaults(args, self.model.config, len(training), lora=self.request.lora)
        rows = args.train_batch_size * args.gradient_accumulation_steps * args.max_steps
        if args.max_steps < 0:
            rows = (args.num_train_epochs or 1) * len(training)
        # A run also encodes every text twice, which costs about as much as training on it once.
        characters = rows * characters_of(training, EXCERPT_CHARACTERS) / len(training) + characters_of(training)
        speed = 1 if args.device.type == "cpu" else _ACCELERATOR_SPEEDUP
        return self._weights() * characters <= _CHEAP_WORK * speed

    def _weights(self) -> int:
        return self.model.backbone.num_parameters(exclude_embeddings=True)

    def _decide_on_training(self, unlabelled: list[Row]) -> None:
        if self.plan.folds:
            self.fold_scores = score_in_folds(self.plan, self.fold, unlabelled)
        if self.fold_scores is None:
            self._tell(
                f"It is trained, which usually helps but was not tested here. {flag('quality', 'instant')} skips that."
            )
            return
        before = self.untrained_figure()
        after = _figure(self.request, self.fold_scores.held)
        title = self.request.examples.space.figure_title
        figures = f"on rows that it had not learned the {title} was {after:.0%} with training and {before:.0%} without"
        if before > after:
            self._skip_training(figures)
        else:
            self._tell(f"It is trained, since {figures}.")

    def fill_and_train(self) -> None:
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

    def fold(self, plan: TrainingPlan, *, is_quick: bool = False) -> EncoderForRetrievalAugmentedClassification:
        """Train a fold on this run's encoder. All else is chosen again, without its test rows."""
        args = copy.copy(self.given_args)
        args.save_strategy = "no"
        args.resume_from_checkpoint = None
        args.push_to_hub = False
        args.report_to = []
        run = Run(self.request, plan, args, for_fold(self.recipe, self.request, plan, args))
        if is_quick or self._is_slow_to_train():
            run.args = _quickened(run.args, run.model, plan)
        run.fill_and_train()
        return run.model

    def _build(self, plan: TrainingPlan) -> EncoderForRetrievalAugmentedClassification:
        request = self.request
        recipe = self.recipe
        set_seed(self.args.seed)
        # The candidate that was tried serves as it is, unless a flag could make it another model.
        if recipe.model is not None and request.has_only_key_flags:
            return recipe.model
        pairs = any(request.examples.text_pairs)
        model = EncoderForRetrievalAugmentedClassification.from_encoder(
            recipe.encoder, request.classes, pairs=pairs, **recipe.flags | request.flags
        )
        model.to(self.args.device)
        if request.corpus is not None:
            model.set_corpus(request.corpus)
            model.corpus.erase(lambda text: purge_mark(text_digest(text, None)) in request.erased)
        give_default_corpus(model, plan)
        return model

    def _fill(self) -> None:
        model = self.model.eval()
        fill_defaults(self.args, model.config, len(self.plan.training), lora=self.request.lora)
        plan, _ = fill_memory(model, self.plan, self.args)
        record_uses(model.parts, plan, trains=False)
        finish_memory(model, plan, self.args, steps=0)
        if self.recipe.runner_up and plan.method == LEAVE_ONE_OUT:
            self.plan = replace(self.plan, method=f"{plan.method}, on rows that also chose the encoder")

    def _train(self, model: nn.Module) -> None:
        from ..training.trainer import RetrievalTrainer  # the Trainer takes seconds to import

        patience = self.request.patience
        stopping = [EarlyStoppingCallback(patience)] if patience else []
        trainer = RetrievalTrainer(
            model,
            self.args,
            train_dataset=self.plan,
            eval_dataset=self.request.evaluation,
            callbacks=[_StepReport(), *stopping],
        )
        trainer.train()
        # That takes off the mixed-precision wrapper, so that the model scores as a reloaded one does.
        trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)


class _StepReport(TrainerCallback):
    def on_step_end(
        self, args: RetrievalTrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        report_stage("Training", state.global_step, state.max_steps)


def _has_rows_to_fold(plan: TrainingPlan) -> bool:
    return len({row.loose_text for row in plan.examples.without(plan.unfit_to_measure).rows}) >= 2 * LEAST_ROWS


def _figure(request: Request, held: HeldOut) -> float:
    return held.outcomes(held.calibration()).metrics()[request.examples.space.figure]


def _quickened(
    args: RetrievalTrainingArguments, model: EncoderForRetrievalAugmentedClassification, plan: TrainingPlan
) -> RetrievalTrainingArguments:
    """Train the upper half of the layers, for half the steps at twice the rate. That takes a third of the time."""
    args = copy.copy(args)
    fill_defaults(args, model.config, len(plan.training), lora=False)
    args.freeze_layers = len(layers_of(model.backbone)) // 2
    args.max_steps //= 2
    args.learning_rate = 2 * (args.learning_rate or 0.0)
    return args


def _with_lora(model: EncoderForRetrievalAugmentedClassification) -> nn.Module:
    from peft import get_peft_model  # slow to import

    return get_peft_model(model, lora_config(model))
