"""From data to a finished classifier in one call."""

import random
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np
import torch

from ..data.sources import DataSource
from ..encoding.networks import available_accelerator
from ..encoding.processes import is_main_process
from ..evaluation.diagnosis import diagnose
from ..evaluation.estimate import (
    LEAST_CHECKS,
    LEAST_ROWS,
    Sample,
    describe_figures,
    describe_miss,
    warn_of_too_few_checks,
    with_figures,
    with_thresholds,
)
from ..evaluation.pseudo_labels import no_surer_than_before, score_with_pseudo_labels, with_pseudo_labels
from ..evaluation.thresholds import Target
from ..inference.readouts import FEW_CLASSES
from ..memory.edits import rename_class, with_abstaining
from ..memory.labels import Descriptions, Label, label_key
from ..memory.memory import Memory, Threshold
from ..memory.rows import Example
from ..model.modeling import EncoderForRetrievalAugmentedClassification
from ..model.network import RetrievalPreTrainedModel
from ..support import UsageError, flag, logger, report_stage
from .arguments import hub_destination
from .calibrating import calibrate, warn_uncalibrated
from .plan import TrainingPlan, make_plan, training_on_at_most, with_folds, with_holdout
from .recipe import MANY_EXAMPLES, choose_recipe
from .request import Request, examples_checksum
from .run import Run, make_model, pool_of

_FOLDS = 2
# How far from chance to all right the examples must get. Under it, similar texts too often differ in class.
_LEAST_LEAD_FOR_PSEUDO_LABELS = 0.65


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
    label_descriptions: "Descriptions | DataSource | None" = None,
    unlabelled: DataSource | None = None,
    checks: DataSource | None = None,
    none_label: Label | None = None,
    exactly_one: str | Sequence[str] | None = None,
    machine_labelled: DataSource | None = None,
    folds: int | None = None,
    target_precision: float | None = None,
    abstain_unfamiliar: bool | None = None,
    report: str | PathLike[str] | None = None,
    **options: object,
) -> EncoderForRetrievalAugmentedClassification:
    """Make a classifier, and estimate its accuracy. Whatever can be refused is refused before training starts.

    It leaves the caller's random generators as they were.

    Args:
        data: The labelled examples, in any form that `read_examples` reads. `label_descriptions` needs none. A saved
            or exported model gives its memory, whose corrections stay corrections, and its thresholds. To train a
            model that is in use, see `retrain`.
        output_dir: A folder to save the model in.
        eval_file: Rows for the estimate, the calibration and the architecture search.
        encoder: A Hub name or folder; by default one is chosen from the data.
        quality: "instant" takes no gradient step. "fast" chooses among small encoders, and "best" among base-size ones.
            That also trains three times as long, and reads more of a long text. Unless it is "instant", `fit` trains
            and keeps the result if that is no worse, or always if given a training flag.
        corpus: For fusion: a file or list of texts, or a folder from `build_corpus`.
        lora: Train a LoRA adapter.
        early_stopping_patience: Stop after this many evaluations without a better accuracy.
        label_descriptions: By class, what it means: a text or several. An empty text stands for the class's name.
            It may be a dict, or a table with a label and a text in any form that `read_examples` reads.
        unlabelled: Up to 20,000 texts without labels to learn from too.
        checks: Texts that were drawn at random from the traffic and labelled by a person, such as a sheet from
            `suggest(random=True)`. They join the memory and never train. From 20 on, they alone measure the model.
        none_label: The class that means "out of scope". Where it wins there is no label. It needs no examples yet.
        exactly_one: For tags, how the names of a group start, such as "type/", or a list of such prefixes. A text gets
            the likeliest tag of each group, and no other of it.
        machine_labelled: Rows that another model labelled. They teach, give way to people's, and measure nothing.
        folds: Train every layer on every row, and estimate by this many more runs. Any other training flag takes two.
        target_precision: Set the threshold for this precision, such as 0.95. Only checks make that a promise. Where
            the rows cannot show it, the model's `threshold` is as without it, and its
            `estimate["answers"]` has the `missed_precision`.
        abstain_unfamiliar: Give no label to `unfamiliar` texts. By default that goes with a threshold for
            `target_precision` that was set without checks.
        report: An HTML page to write on the held-out rows.
        **options: The flags of docs/api.md, such as `question`, and those of `TrainingArguments`.

    Returns:
        The model, with every example in its memory.

    Example:
        >>> model = fit(rows, encoder=encoder, quality="instant")
        >>> model.estimate["rows"], model.estimate["method"]
        (5, 'leave-one-out')
    """
    with tempfile.TemporaryDirectory() as scratch:
        request = Request(
            data,
            options,
            scratch,
            output_dir=output_dir,
            eval_file=eval_file,
            encoder=encoder,
            quality=quality,
            corpus=corpus,
            lora=lora,
            patience=early_stopping_patience,
            label_descriptions=label_descriptions,
            unlabelled=unlabelled,
            checks=checks,
            none_label=none_label,
            exactly_one=exactly_one,
            machine_labelled=machine_labelled,
            folds=folds,
            target_precision=target_precision,
            abstain_unfamiliar=abstain_unfamiliar,
            report=report,
        )
        with _keeping_random_state():
            plan = _plan(request)
            recipe = choose_recipe(request, plan)
            run = make_model(request, recipe, plan)
            assess(run, request)
            model = run.model
            model.shortcuts = None
            model.fold_answers = run.folds.answers if request.is_candidate else {}
            _add_notes(model, request, f"{recipe.in_words(request)} {run.verdict}".strip())
            _deliver(model, request)
    if miss := describe_miss(model._parts.store.memory):
        logger.warning("%s", miss)
    return model


def _plan(request: Request) -> TrainingPlan:
    """Split the rows as if the run trains, unless that is ruled out already.

    A candidate of `retrain` has folds also beside checks, so that it can be compared on the examples too.
    """
    args = request.args
    folds = request.folds
    plan = make_plan(request.examples, request.evaluation, args, searches=request.flags.get("fusion") == "search")
    plan = replace(plan, descriptions=request.descriptions)
    if folds and plan.on_checks:
        raise UsageError("The checks measure the model, so the estimate needs no folds. Leave folds out.")
    if request.trains is False:
        return plan
    if request.quality == "best":
        plan = replace(plan, excerpt_share=1.0)
    # Where training is ours to keep or not, it is measured even if nothing is to be calibrated.
    wants_measuring = args.calibrate or request.trains is None
    holds_out = not folds and ("holdout_fraction" in request.schedule or len(plan.free_rows) > MANY_EXAMPLES)
    if wants_measuring and holds_out and not plan.is_measured:
        plan = with_holdout(plan, args.holdout_fraction, args.seed)
    if request.trains is None:
        plan = training_on_at_most(plan, MANY_EXAMPLES, args.seed)
    needs_folds = not plan.is_measured or (request.is_candidate and not holds_out)
    if folds or (wants_measuring and needs_folds):
        plan = with_folds(plan, folds or _FOLDS, args.seed)
    if folds and not plan.folds:
        raise UsageError(f"folds={folds} is more than {plan.examples.name} has different texts for. Give fewer.")
    return plan


@contextmanager
def _keeping_random_state() -> Iterator[None]:
    """Put the global generators back afterwards. Seeding them is how transformers makes a run repeatable."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    accelerator = available_accelerator()
    devices = range(torch.accelerator.device_count()) if accelerator else []
    try:
        with torch.random.fork_rng(devices, device_type=accelerator.type if accelerator else "cpu"):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _add_notes(model: RetrievalPreTrainedModel, request: Request, choice: str) -> None:
    """Note what a saved model knew, what was chosen, the evaluation file's results, and how the model was made."""
    store = model._parts.store
    if (saved := request.examples.saved) is not None:
        store.annotate(partial(_carried_over, saved=saved))
        earlier = saved.key_settings.get("question")
        if earlier not in (None, model.config.question):
            logger.warning(
                f"The saved model was asked {earlier!r}, and this one is not. To keep that, give {flag('question')}."
            )
    if choice:
        store.annotate(lambda memory: memory.with_report(choice=choice))
    if request.evaluation is not None:
        from ..evaluation.evaluation import evaluate_model, record_results

        note = "These rows also set the calibration, so its error leans optimistic."
        is_calibrated = store.memory.calibration.rows > 0 and not store.memory.is_measured_on_checks
        record_results(model, evaluate_model(model, request.evaluation), note if is_calibrated else None)
    store.annotate(lambda memory: replace(memory, made_with=request.made_with))
    store.annotate(lambda memory: memory.with_report(made_from=examples_checksum(memory)))


def _carried_over(memory: Memory, saved: Memory) -> Memory:
    """Keep what a saved model knew of its examples beyond their labels."""
    by_id = {str(example.id): example for example in saved.own_examples}

    def restored(example: Example) -> Example:
        old = by_id.get(str(example.id)) if example.kind == "example" else None
        return replace(example, id=old.id, correction=old.correction, own_number=old.own_number) if old else example

    memory = memory.with_examples(map(restored, memory.examples))
    # Beside a name, reading has turned numbers into text.
    spelled = {str(label): label for label in saved.labels}
    for label in memory.labels:
        if spelled.get(str(label), label) != label:
            memory = rename_class(memory, label, spelled[str(label)])
    return memory


def _deliver(model: RetrievalPreTrainedModel, request: Request) -> None:
    args = request.args
    may_gain = len(request.classes) <= FEW_CLASSES and request.examples and model.config.question is None
    if request.quality == "instant" and may_gain and not request.is_candidate:
        logger.info(f"With this few classes, training may help. Leave out {flag('quality', 'instant')} to try it.")
    if request.output_dir is not None and args.should_save:
        model.save_pretrained(request.output_dir)
        examples = model._parts.store.memory.own_examples
        logger.info("Saved to %s, with %d examples in memory.", request.output_dir, len(examples))
    if args.world_size > 1:
        args.distributed_state.wait_for_everyone()
    if args.push_to_hub and args.process_index == 0:
        model.push_to_hub(commit_message="End of training", **hub_destination(args))


def assess(run: Run, request: Request) -> None:
    """Calibrate and estimate on the rows that measure the run, and act on what they show."""
    report_stage("Measuring the new model")
    calibrates = request.args.calibrate
    parts = run.model._parts
    store = parts.store
    if run.unseen and calibrates:
        sample = calibrate(parts, run.unseen, run.plan.method)
    elif sample := run.sample():
        store.annotate(partial(with_figures, sample=replace(sample, pseudo_labelled=None), calibrates=calibrates))
    if request.unlabelled:
        sample = _learn_from_unlabelled(run, request, sample)
    memory, target = _with_asked_thresholds(store.memory, request, sample)
    store.annotate(lambda _: memory)  # they are part of the new model, and no edit in its history

    if 0 < (checks := len(request.examples.positions_of("check"))) < LEAST_CHECKS:
        warn_of_too_few_checks(checks)
    if not memory.calibration.rows and (calibrates or request.abstain_unfamiliar):
        warn_uncalibrated()
    if run.model.estimate:
        logger.info("%s", "\n".join(describe_figures(memory, target)))
    elif calibrates:
        logger.warning(
            f"There is no estimate of the accuracy: that takes {LEAST_ROWS} different texts that people labelled."
        )
    else:
        logger.info(f"There is no estimate of the accuracy, since {flag('calibrate', False)} holds no rows out.")
    diagnosis = run.folds.diagnosis
    if sample and run.unseen:
        diagnosis = diagnose(parts, memory, run.unseen.encoded, run.unseen.gold)
    if diagnosis:
        logger.info("What to do next:\n%s", "\n".join(f"- {line}" for line in diagnosis))
    if request.report and not sample:
        logger.warning("Without held-out rows there is no report.")
    elif request.report and sample and is_main_process():
        _write_report(Path(request.report), run, sample, target, diagnosis)


def _with_asked_thresholds(memory: Memory, request: Request, sample: Sample | None) -> tuple[Memory, Target | None]:
    if request.examples.saved is not None:
        memory = _with_saved_thresholds(memory, request.examples.saved, can_measure=sample is not None)
    memory = with_abstaining(memory, request.abstain_unfamiliar)
    if sample:
        return with_thresholds(memory, sample, request.target_precision, request.abstain_unfamiliar)
    if request.target_precision is not None:
        reason = f"No rows could be held out to show it. Give more examples, or {LEAST_CHECKS} checks or more."
        memory = memory.with_report(answers={"missed_precision": request.target_precision, "reason": reason})
    return memory, None


def _with_saved_thresholds(memory: Memory, saved: Memory, *, can_measure: bool) -> Memory:
    """Start from an earlier model's thresholds. One for a precision is then set again, or else claims nothing."""

    def carried(threshold: Threshold | None) -> Threshold | None:
        target = threshold.target_precision if threshold and can_measure else None
        return threshold and replace(threshold, target_precision=target, revision=memory.revision)

    by_name = {label_key(label_class.name): label_class.threshold for label_class in saved.classes}
    by_hand = [
        earlier.score for earlier in (saved.threshold, *by_name.values()) if earlier and not earlier.target_precision
    ]
    if any(by_hand):
        logger.warning("A threshold that was not set for a precision keeps its score, though the scores are new.")
    memory = memory.with_class_thresholds({label: carried(by_name.get(label_key(label))) for label in memory.labels})
    return replace(memory, threshold=carried(saved.threshold))


def _write_report(path: Path, run: Run, sample: Sample, target: Target | None, diagnosis: list[str]) -> None:
    from ..evaluation.evaluation import write_sample_report  # only a report needs it

    examples = run.plan.calibration
    rows = sample.as_answered.rows
    if run.plan.on_checks:
        # In `fit` the memory starts empty, so its checks are the plan's, in their order.
        checks = np.flatnonzero(run.model._parts.store.memory.sources == "check")
        rows = np.searchsorted(checks, rows)
        examples = replace(examples, name="the checks")
    measuring = examples.select(rows.tolist())
    write_sample_report(path, run.model, measuring, sample, target, diagnosis, explains=run.unseen is not None)


def _learn_from_unlabelled(run: Run, request: Request, sample: Sample | None) -> Sample | None:
    """Add pseudo-labels where they are likely to help, and return the sample as the model now scores it."""
    parts = run.model._parts
    rows = request.unlabelled
    before = parts.store.memory
    chance = 1 / len(before.classes)
    needed = chance + _LEAST_LEAD_FOR_PSEUDO_LABELS * (1 - chance)
    if "estimate" in before.report and before.report["estimate"]["accuracy"] < needed:
        logger.warning(
            f"The unlabelled texts were not used: under an accuracy of {needed:.0%}, guesses tend to do harm."
        )
        return replace(sample, pseudo_labelled=None) if sample else None
    pool = pool_of(parts, rows)
    if sample and (unseen := run.unseen):
        guessed = score_with_pseudo_labels(parts.scorer(), pool, unseen.encoded, unseen.gold, unseen.rows)
        sample = replace(sample, pseudo_labelled=guessed)
    after = with_pseudo_labels(parts.readout, before, pool)
    if sample:
        after = with_figures(after, sample, calibrates=request.args.calibrate)
    elif len(pool):
        after = no_surer_than_before(parts.readout, before, after, pool)
    parts.store.rebuild(lambda _: after)
    without = "" if sample and sample.on == "checks" else " The estimate is without them."
    joined = len(after) - len(before)
    logger.info(f"{joined} of the {len(rows)} unlabelled texts joined the memory under its own guesses.{without}")
    return sample
