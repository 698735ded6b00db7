"""What `fit` does with a filled model: its estimate, its calibration, unlabelled texts, a threshold and a report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np

from ..data.sources import DataSource, Row, open_rows
from ..data.table import ReadOptions
from ..evaluation.audit import reading_faults
from ..evaluation.diagnosis import diagnose
from ..evaluation.scored import Scored
from ..inference.classifier import Classifier
from ..inference.kernel import Kernel
from ..inference.measuring.estimate import (
    LEAST_CHECKS,
    LEAST_ROWS,
    Sample,
    distinct_sample,
    estimate_of,
    sample_of_rows,
    warn_of_too_few_checks,
    with_figures,
    with_thresholds,
)
from ..inference.measuring.held_out import HeldOut, join_held_out, score_held_out
from ..inference.measuring.pseudo_labels import (
    SUREST_SHARE,
    no_surer_than_before,
    score_with_pseudo_labels,
    unlabelled_rows,
    with_pseudo_labels,
)
from ..inference.measuring.thresholds import Target
from ..inference.measuring.wording import describe_figures, what_figures_are_about
from ..inference.parts import Parts
from ..inference.readout import Readout
from ..inference.scorer import Scorer
from ..memory.edits import add
from ..memory.history import MemoryStore
from ..memory.labels import label_key
from ..memory.memory import Calibration, Memory, Threshold
from ..memory.rows import Encoded, Rows
from ..model.network import RetrievalPreTrainedModel
from ..preparation.arguments import RetrievalTrainingArguments
from ..preparation.calibrating import Unseen, measure, measuring_rows, unseen_rows, warn_uncalibrated
from ..preparation.filling import with_descriptions
from ..preparation.plan import LEAVE_ONE_OUT, TrainingPlan
from ..preparation.processes import encode_across_processes, is_main_process
from ..support.errors import UsageError
from ..support.log import logger

MOST_UNLABELLED = 20_000
# How far from chance to all right the examples must get. Under it, similar texts too often differ in class.
_LEAST_LEAD_FOR_PSEUDO_LABELS = 0.65
# Training makes a model surer than it makes it right. In trials, unseen texts then needed this many times the
# temperature, and their familiarity moved by this share of what that of the trained rows did.
_SOFTENING = 1.4
_FAMILIARITY_SHIFT = 1 / 3


@dataclass(frozen=True)
class AssessmentOptions:
    target_precision: float | None
    abstain_unfamiliar: bool | None
    report: str | PathLike[str] | None
    unlabelled: list[Row]
    saved: Memory | None  # of the model that this one is made from


def read_unlabelled(source: DataSource, options: ReadOptions) -> list[Row]:
    table, _, rows = open_rows(source, options, labelled=False, split="train")
    distinct: dict[str, Row] = {}
    total = 0
    for row in rows:
        total += 1
        if row.text:
            distinct.setdefault(row.digest, row)
        if len(distinct) > MOST_UNLABELLED:
            raise UsageError(f"{table.name} has over {MOST_UNLABELLED:,} unlabelled texts. Give a sample of them.")
    if len(distinct) < total:
        logger.warning("%s: left out %d blank or repeated texts.", table.name, total - len(distinct))
    return list(distinct.values())


@dataclass(frozen=True)
class Untrained:
    """People's rows under the keys from before training, for a run that holds none of them out."""

    readout: Readout
    memory: Memory  # of all the run's examples in their order, and then of the descriptions
    rows: np.ndarray  # those that measure

    @classmethod
    def of(
        cls, model: RetrievalPreTrainedModel, plan: TrainingPlan, args: RetrievalTrainingArguments, encoded: Encoded
    ) -> Self | None:
        """Fill a memory as a run without training would, or return None if too few rows could measure it."""
        examples = plan.examples
        rows = distinct_sample(np.array(examples.positions_of("person", "check"), int), encoded.fingerprints)
        if len(rows) < LEAST_ROWS:
            return None
        parts = model.parts
        readout = Kernel(parts.readout.listed) if parts.readout.needs_weights else parts.readout
        origins = [row.origin for row in examples.rows]
        memory = add(parts.store.memory, encoded, examples.labels, [None] * len(examples), origins, correction=False)
        return cls(readout, readout.prepared(with_descriptions(model, plan, args, memory)), rows)

    def left_out(self, but: Sequence[int] = ()) -> HeldOut:
        """Score each row without itself."""
        rows = np.setdiff1d(self.rows, np.array(but, int))
        encoded = Encoded.of_rows(self.memory.rows.take(rows))
        return score_held_out(Scorer(self.readout, self.memory), encoded, self.memory.targets[rows], rows)


def score_in_folds(
    plan: TrainingPlan, train: Callable[[TrainingPlan], Classifier], unlabelled: list[Row]
) -> Sample | None:
    """Test each fold's model, also with its own guesses for the unlabelled texts, as the kept model will have them."""
    plain = []
    pseudo_labelled = []
    for number, fold in enumerate(plan.folds, 1):
        logger.info("Fold %d of %d.", number, len(plan.folds))
        parts = train(fold).parts
        unseen = unseen_rows(parts, plan.examples.select(fold.tested))
        if not len(unseen.rows):
            continue
        unseen = replace(unseen, rows=np.array(fold.tested)[unseen.rows])
        plain.append(score_held_out(parts.scorer(), unseen.encoded, unseen.gold, unseen.rows))
        if unlabelled:
            pseudo_labelled.append(_score_beside_pool(parts, _pool_of(parts, unlabelled), unseen))
    if sum(map(len, plain)) < LEAST_ROWS:
        return None
    return Sample("examples", plan.method, join_held_out(plain), join_held_out(pseudo_labelled) if unlabelled else None)


def assess(
    model: RetrievalPreTrainedModel,
    plan: TrainingPlan,
    options: AssessmentOptions,
    fold_scores: Sample | None,
    untrained: Untrained | None,
) -> None:
    """Calibrate and estimate on the plan's unseen rows, or on the `fold_scores`, or else the `untrained` ones."""
    parts = model.parts
    store = parts.store
    unseen = None
    sample = fold_scores
    if plan.calibrates and not plan.folds:
        unseen = measuring_rows(parts, plan)
        sample = measure(parts, unseen, plan.method)
    if sample:
        store.annotate(partial(with_figures, sample=replace(sample, pseudo_labelled=None)))
    elif untrained:
        store.annotate(partial(_with_untrained_figures, parts.readout, untrained, plan.calibrates))
    if options.unlabelled:
        sample = _learn_from_unlabelled(parts, options.unlabelled, unseen, sample)
    target = _set_threshold(store, sample, options)

    if 0 < (checks := len(plan.examples.positions_of("check"))) < LEAST_CHECKS:
        warn_of_too_few_checks(checks)
    if not store.memory.calibration.rows and (plan.calibrates or options.abstain_unfamiliar):
        warn_uncalibrated()
    if model.estimate:
        logger.info("%s", "\n".join(describe_figures(store.memory, target)))
    else:
        logger.warning(
            "There is no estimate of the accuracy: that takes %d different texts that people labelled.", LEAST_ROWS
        )
    diagnosis = _diagnosis_of_run(parts, unseen if sample else None, untrained)
    if diagnosis:
        logger.info("What to do next:\n%s", "\n".join(f"- {line}" for line in diagnosis))
    if options.report and not sample:
        logger.warning("Without held-out rows there is no report.")
    elif options.report and sample and is_main_process():
        _write_report(Path(options.report), model, plan, sample, target, diagnosis)


def _diagnosis_of_run(parts: Parts, unseen: Unseen | None, untrained: Untrained | None) -> list[str]:
    if unseen:
        return diagnose(parts, parts.store.memory, unseen.encoded, unseen.gold)
    if untrained is None:
        return []
    memory = untrained.memory
    encoded = Encoded.of_rows(memory.rows.take(untrained.rows))
    before = replace(parts, readout=untrained.readout)
    return diagnose(
        before, memory, encoded, memory.targets[untrained.rows], is_before_training=_is_trained(parts.store.memory)
    )


def _with_untrained_figures(readout: Readout, untrained: Untrained, calibrates: bool, memory: Memory) -> Memory:
    """Use the scores from before training, which are the only ones that a run without held-out rows or folds has."""
    held = untrained.left_out()
    method = (
        "leave-one-out before training; the trained model was not measured" if _is_trained(memory) else LEAVE_ONE_OUT
    )
    memory = memory.with_report(estimate=estimate_of(held, method, None, memory.revision))
    if not calibrates or readout.needs_weights:
        return memory
    before = held.calibration()
    trained_on = np.flatnonzero(np.isin(memory.rows.fingerprints, untrained.memory.rows.fingerprints[untrained.rows]))
    after = sample_of_rows(readout, memory, trained_on, "examples").held.calibration()
    calibration = replace(_allowing_for_training(before, after), readout=memory.calibration.readout)
    how = "leave-one-out before training, with a fixed allowance for what training does"
    return replace(memory, calibration=calibration).with_report(calibrated_by=how)


def _is_trained(memory: Memory) -> bool:
    return "training" in memory.used


def _allowing_for_training(before: Calibration, on_trained_rows: Calibration) -> Calibration:
    """Soften the scores in a way that changes no label or tag, and raise the level of `unfamiliar`."""
    odds = (before.tag_threshold / (1 - before.tag_threshold)) ** (1 / _SOFTENING)
    level = before.familiarity_threshold
    if level is not None and on_trained_rows.familiarity_threshold is not None:
        level += _FAMILIARITY_SHIFT * (on_trained_rows.familiarity_threshold - level)
    return replace(
        before,
        temperature=before.temperature * _SOFTENING,
        offset=before.offset / _SOFTENING,
        tag_threshold=odds / (1 + odds),
        familiarity_threshold=level,
    )


def _set_threshold(store: MemoryStore, sample: Sample | None, options: AssessmentOptions) -> Target | None:
    """Set it as part of the new model, and not as an edit in its history."""
    abstains = options.abstain_unfamiliar
    memory = replace(store.memory, threshold=Threshold(0.0, True, None, store.memory.revision) if abstains else None)
    if options.saved is not None:
        memory = _with_saved_thresholds(memory, options.saved, abstains, can_measure=sample is not None)
    target = None
    if sample:
        memory, target = with_thresholds(memory, sample, options.target_precision, abstains)
    elif options.target_precision is not None:
        reason = f"No rows could be held out to show it. Give more examples, or {LEAST_CHECKS} checks or more."
        memory = memory.with_report(answers={"missed_precision": options.target_precision, "reason": reason})
    store.annotate(lambda _: memory)
    return target


def _with_saved_thresholds(memory: Memory, saved: Memory, abstains: bool | None, *, can_measure: bool) -> Memory:
    """Start from an earlier model's thresholds. One for a precision is then set again, or else claims nothing."""

    def carried(threshold: Threshold | None) -> Threshold | None:
        target = threshold.target_precision if threshold and can_measure else None
        return threshold and replace(threshold, target_precision=target, revision=memory.revision)

    by_name = {label_key(own.name): own.threshold for own in saved.classes}
    classes = tuple(replace(own, threshold=carried(by_name.get(label_key(own.name)))) for own in memory.classes)
    threshold = carried(saved.threshold) or memory.threshold
    if threshold and abstains is not None:
        threshold = replace(threshold, abstain_unfamiliar=abstains)
    by_hand = [own.score for own in (saved.threshold, *by_name.values()) if own and not own.target_precision]
    if any(by_hand):
        logger.warning("A threshold that was not set for a precision keeps its score, though the scores are new.")
    return replace(memory, classes=classes, threshold=threshold)


def _write_report(
    path: Path,
    model: RetrievalPreTrainedModel,
    plan: TrainingPlan,
    sample: Sample,
    target: Target | None,
    diagnosis: list[str],
) -> None:
    from ..evaluation.report import write_report  # matplotlib is slow to import

    memory = model.parts.store.memory
    held = sample.as_answered
    # In `fit` the memory starts empty, so its checks are the plan's, in their order.
    checks = [row for row, example in enumerate(memory.examples) if example.source == "check"]
    rows = np.searchsorted(checks, held.rows) if plan.on_checks else held.rows
    examples = plan.calibrating.select(rows.tolist())
    scored = Scored(
        examples=examples,
        classes=memory.labels,
        outcomes=held.outcomes(memory.calibration),
        probabilities=held.class_probabilities(memory.calibration, len(memory.classes)),
        truncated=np.array(reading_faults(model.parts.encoder.segmenter, examples).truncated),
        unfamiliar=held.familiarity < (memory.calibration.familiarity_threshold or -np.inf),
        unseen=np.ones(len(held), bool),
    )
    result = scored.summary()
    result["method"] = memory.report["calibrated_by"]
    result["about"] = what_figures_are_about(memory)
    if plan.on_checks:
        result["data"] = "the checks"
    if target:
        result["target"] = target
    write_report(path, model, scored, result, diagnosis, explained=None if plan.folds else "left out")


def _learn_from_unlabelled(
    parts: Parts, rows: list[Row], unseen: Unseen | None, sample: Sample | None
) -> Sample | None:
    """Add pseudo-labels where they are likely to help, and return the sample as the model now scores it."""
    before = parts.store.memory
    chance = 1 / len(before.classes)
    needed = chance + _LEAST_LEAD_FOR_PSEUDO_LABELS * (1 - chance)
    if "estimate" in before.report and before.report["estimate"]["accuracy"] < needed:
        logger.warning(
            f"The unlabelled texts were not used: under an accuracy of {needed:.0%}, guesses tend to do harm."
        )
        return replace(sample, pseudo_labelled=None) if sample else None
    pool = _pool_of(parts, rows)
    if sample and unseen:
        sample = replace(sample, pseudo_labelled=_score_beside_pool(parts, pool, unseen))
    after = with_pseudo_labels(parts.readout, before, pool, SUREST_SHARE)
    if sample:
        after = with_figures(after, sample)
    elif len(pool):
        after = no_surer_than_before(parts.readout, before, after, pool)
    parts.store.rebuild(lambda _: after)
    without = "" if sample and sample.on == "checks" else " The estimate is without them."
    joined = len(after) - len(before)
    logger.info(f"{joined} of the {len(rows)} unlabelled texts joined the memory under its own guesses.{without}")
    return sample


def _pool_of(parts: Parts, rows: list[Row]) -> Rows:
    """Encode those of the unlabelled texts that the memory lacks."""
    memory = parts.store.memory
    known = {example.digest for example in memory.examples}
    new = [row for row in rows if row.digest not in known]
    encoded = encode_across_processes(parts.encoder, [row.text for row in new], [row.text_pair for row in new], True)
    return unlabelled_rows(memory, encoded)


def _score_beside_pool(parts: Parts, pool: Rows, unseen: Unseen) -> HeldOut:
    return score_with_pseudo_labels(parts.scorer(), pool, SUREST_SHARE, unseen.encoded, unseen.gold, unseen.rows)
