"""What `fit` does with a filled model: its estimate, its calibration, unlabelled texts, a threshold and a report."""

from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np

from ..data.sources import DataSource, Row, open_rows
from ..data.table import ReadOptions
from ..evaluation.diagnosis import diagnose, reading_faults
from ..inference.measuring.estimate import (
    LEAST_CHECKS,
    LEAST_ROWS,
    Sample,
    Unseen,
    warn_of_too_few_checks,
    with_figures,
    with_thresholds,
)
from ..inference.measuring.pseudo_labels import (
    SUREST_SHARE,
    no_surer_than_before,
    with_pseudo_labels,
)
from ..inference.measuring.thresholds import Target
from ..inference.measuring.wording import describe_figures, what_figures_are_about
from ..inference.parts import Parts
from ..memory.history import MemoryStore
from ..memory.labels import label_key
from ..memory.memory import Memory, Threshold
from ..preparation.calibrating import calibrate, warn_uncalibrated
from ..preparation.processes import is_main_process
from ..support.errors import UsageError, flag
from ..support.log import logger
from .folds import pool_of, score_beside_pool
from .run import Run

MOST_UNLABELLED = 20_000
# How far from chance to all right the examples must get. Under it, similar texts too often differ in class.
_LEAST_LEAD_FOR_PSEUDO_LABELS = 0.65


@dataclass(frozen=True)
class AssessmentOptions:
    calibrates: bool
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


def assess(run: Run, options: AssessmentOptions) -> None:
    """Calibrate and estimate on the rows that measure the run, and act on what they show."""
    model = run.model
    parts = model.parts
    store = parts.store
    if run.unseen and options.calibrates:
        sample = calibrate(parts, run.unseen, run.plan.method)
    elif sample := run.sample():
        plain = replace(sample, pseudo_labelled=None)
        store.annotate(partial(with_figures, sample=plain, calibrates=options.calibrates))
    if options.unlabelled:
        sample = _learn_from_unlabelled(parts, options, run.unseen, sample)
    target = _set_threshold(store, sample, options)

    if 0 < (checks := len(run.plan.examples.positions_of("check"))) < LEAST_CHECKS:
        warn_of_too_few_checks(checks)
    if not store.memory.calibration.rows and (options.calibrates or options.abstain_unfamiliar):
        warn_uncalibrated()
    if model.estimate:
        logger.info("%s", "\n".join(describe_figures(store.memory, target)))
    elif options.calibrates:
        logger.warning(
            "There is no estimate of the accuracy: that takes %d different texts that people labelled.", LEAST_ROWS
        )
    else:
        logger.info(f"There is no estimate of the accuracy, since {flag('calibrate', False)} holds no rows out.")
    diagnosis = run.folds.diagnosis
    if sample and run.unseen:
        diagnosis = diagnose(parts, store.memory, run.unseen.encoded, run.unseen.gold)
    if diagnosis:
        logger.info("What to do next:\n%s", "\n".join(f"- {line}" for line in diagnosis))
    if options.report and not sample:
        logger.warning("Without held-out rows there is no report.")
    elif options.report and sample and is_main_process():
        _write_report(Path(options.report), run, sample, target, diagnosis)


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

    by_name = {label_key(label_class.name): label_class.threshold for label_class in saved.classes}
    classes = tuple(
        replace(label_class, threshold=carried(by_name.get(label_key(label_class.name))))
        for label_class in memory.classes
    )
    threshold = carried(saved.threshold) or memory.threshold
    if threshold and abstains is not None:
        threshold = replace(threshold, abstain_unfamiliar=abstains)
    by_hand = [
        earlier.score for earlier in (saved.threshold, *by_name.values()) if earlier and not earlier.target_precision
    ]
    if any(by_hand):
        logger.warning("A threshold that was not set for a precision keeps its score, though the scores are new.")
    return replace(memory, classes=classes, threshold=threshold)


def _write_report(path: Path, run: Run, sample: Sample, target: Target | None, diagnosis: list[str]) -> None:
    from ..evaluation.evaluation import Scored, write_report  # only a report needs it

    model = run.model
    plan = run.plan
    memory = model.parts.store.memory
    held = sample.as_answered
    # In `fit` the memory starts empty, so its checks are the plan's, in their order.
    checks = [row for row, example in enumerate(memory.examples) if example.source == "check"]
    rows = np.searchsorted(checks, held.rows) if plan.on_checks else held.rows
    examples = plan.calibration.select(rows.tolist())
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
    result["method"] = memory.report.get("calibrated_by", sample.method)
    result["about"] = what_figures_are_about(memory)
    if plan.on_checks:
        result["data"] = "the checks"
    if target:
        result["target"] = target
    write_report(path, model, scored, result, diagnosis, explained="left out" if run.unseen else None)


def _learn_from_unlabelled(
    parts: Parts, options: AssessmentOptions, unseen: Unseen | None, sample: Sample | None
) -> Sample | None:
    """Add pseudo-labels where they are likely to help, and return the sample as the model now scores it."""
    rows = options.unlabelled
    before = parts.store.memory
    chance = 1 / len(before.classes)
    needed = chance + _LEAST_LEAD_FOR_PSEUDO_LABELS * (1 - chance)
    if "estimate" in before.report and before.report["estimate"]["accuracy"] < needed:
        logger.warning(
            f"The unlabelled texts were not used: under an accuracy of {needed:.0%}, guesses tend to do harm."
        )
        return replace(sample, pseudo_labelled=None) if sample else None
    pool = pool_of(parts, rows)
    if sample and unseen:
        sample = replace(sample, pseudo_labelled=score_beside_pool(parts, pool, unseen))
    after = with_pseudo_labels(parts.readout, before, pool, SUREST_SHARE)
    if sample:
        after = with_figures(after, sample, calibrates=options.calibrates)
    elif len(pool):
        after = no_surer_than_before(parts.readout, before, after, pool)
    parts.store.rebuild(lambda _: after)
    without = "" if sample and sample.on == "checks" else " The estimate is without them."
    joined = len(after) - len(before)
    logger.info(f"{joined} of the {len(rows)} unlabelled texts joined the memory under its own guesses.{without}")
    return sample
