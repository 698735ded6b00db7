"""What `fit` does with a filled model: its estimate, its calibration, unlabelled texts, a threshold and a report."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np

from ..data.examples import Examples, targets_of
from ..data.sources import DataSource, Row, open_rows
from ..data.table import ReadOptions
from ..evaluation.audit import reading_faults
from ..evaluation.estimate import (
    LEAST_ROWS,
    Unseen,
    calibrate,
    describe_estimate,
    estimate_of,
    measure,
    sample_of,
    threshold_for,
)
from ..evaluation.held_out import HeldOut, join_held_out, score_held_out
from ..evaluation.outcomes import Scored
from ..evaluation.pseudo_labels import SUREST_SHARE, score_with_pseudo_labels, unlabelled_rows, with_pseudo_labels
from ..evaluation.thresholds import Target, describe_target
from ..inference.classifier import Classifier, Parts
from ..inference.kernel import Kernel
from ..inference.scorer import Scorer
from ..memory.edits import add
from ..memory.history import MemoryStore
from ..memory.memory import Threshold
from ..memory.rows import Encoded
from ..model.network import RetrievalPreTrainedModel
from ..preparation.filling import unseen_rows
from ..preparation.plan import TrainingPlan
from ..preparation.processes import encode_across_processes, is_main_process
from ..support.errors import UsageError, logger

MOST_UNLABELLED = 20_000
# How far from chance to all right the examples must get. Under it, similar texts too often differ in class.
_LEAST_LEAD_FOR_PSEUDO_LABELS = 0.65


@dataclass(frozen=True)
class AssessmentOptions:
    target_precision: float | None
    abstain_unfamiliar: bool
    report: str | PathLike[str] | None
    unlabelled: list[Row]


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


def score_before_training(model: RetrievalPreTrainedModel, examples: Examples, encoded: Encoded) -> HeldOut | None:
    """Score each row without itself on untrained keys, for a run that holds no rows out."""
    if len(examples) < LEAST_ROWS:
        return None
    readout = model.parts.readout
    if readout.needs_weights:  # which are not trained yet
        readout = Kernel(readout.listed)
    memory = add(model.parts.store.memory, encoded, examples.labels, [None] * len(examples), correction=False)
    rows = sample_of(np.arange(len(examples)))
    gold = targets_of(model.labels, examples)
    return score_held_out(Scorer(readout, readout.prepared(memory)), encoded.take(rows), gold[rows], rows)


def score_in_folds(plan: TrainingPlan, train: Callable[[TrainingPlan], Classifier]) -> HeldOut | None:
    scored = []
    for number, fold in enumerate(plan.folds, 1):
        logger.info("Fold %d of %d.", number, len(plan.folds))
        parts = train(fold).parts
        unseen = unseen_rows(parts, plan.examples.select(fold.tested))
        if len(unseen.rows):
            rows = np.array(fold.tested)[unseen.rows]
            scored.append(score_held_out(parts.scorer(), unseen.encoded, unseen.gold, rows))
    return join_held_out(scored) if sum(map(len, scored)) >= LEAST_ROWS else None


def assess(
    model: RetrievalPreTrainedModel,
    plan: TrainingPlan,
    options: AssessmentOptions,
    in_folds: HeldOut | None,
    untrained: HeldOut | None,
) -> None:
    """Calibrate and estimate on the plan's unseen rows, or on the scores `in_folds`, or else the `untrained` ones."""
    parts = model.parts
    unseen = None
    held = in_folds
    if plan.calibrates and not plan.folds:
        unseen = unseen_rows(parts, plan.calibrating)
        held = measure(parts, unseen)
    if held:
        calibrate(parts.store, held, plan.method)
    elif untrained:
        method = "leave-one-out before training; the trained model was not measured"
        estimate = estimate_of(untrained, method, None, parts.store.memory.revision)
        parts.store.annotate(lambda memory: memory.with_report(estimate=estimate))
    if options.unlabelled:
        held = _learn_from_unlabelled(parts, options.unlabelled, unseen, held)
    if model.estimate:
        logger.warning("%s", describe_estimate(model.estimate, plan.examples.space))
    else:
        logger.warning("There is no estimate of the accuracy: that takes %d labelled rows.", LEAST_ROWS)

    target = _set_threshold(parts.store, held, options)
    if not held and (options.report or options.target_precision):
        logger.warning("Without held-out rows there is no threshold and no report.")
    elif held and options.report and is_main_process():
        _write_report(Path(options.report), model, plan, held, target)


def _set_threshold(store: MemoryStore, held: HeldOut | None, options: AssessmentOptions) -> Target | None:
    """Set it as part of the new model, and not as an edit in its history."""
    revision = store.memory.revision
    threshold = Threshold(0.0, True, None, revision) if options.abstain_unfamiliar else None
    target = None
    if held and options.target_precision is not None:
        target = threshold_for(store.memory, held, options.target_precision, options.abstain_unfamiliar)
        logger.warning("%s", describe_target(target))
        if target["threshold"] is not None:
            threshold = Threshold(target["threshold"], options.abstain_unfamiliar, target["target_precision"], revision)
    store.annotate(lambda memory: replace(memory, threshold=threshold))
    return target


def _write_report(
    path: Path, model: RetrievalPreTrainedModel, plan: TrainingPlan, held: HeldOut, target: Target | None
) -> None:
    from ..evaluation.report import write_report  # matplotlib is slow to import

    memory = model.parts.store.memory
    examples = plan.calibrating.select(held.rows.tolist())
    scored = Scored(
        examples=examples,
        classes=memory.labels,
        outcomes=held.outcomes(memory.calibration),
        truncated=np.array(reading_faults(model.parts.encoder.segmenter, examples).truncated),
        unfamiliar=held.familiarity < (memory.calibration.familiarity_threshold or -np.inf),
        unseen=np.ones(len(held), bool),
    )
    result = scored.summary()
    result["method"] = memory.report["calibrated_by"]
    if target:
        result["target"] = target
    write_report(path, model, scored, result, explained=None if plan.folds else "left out")


def _learn_from_unlabelled(
    parts: Parts, rows: list[Row], unseen: Unseen | None, held: HeldOut | None
) -> HeldOut | None:
    """Add pseudo-labels, and return the held-out scores with them. Those set the calibration, but not the estimate."""
    memory = parts.store.memory
    chance = 1 / len(memory.classes)
    needed = chance + _LEAST_LEAD_FOR_PSEUDO_LABELS * (1 - chance)
    if "estimate" in memory.report and memory.report["estimate"]["accuracy"] < needed:
        logger.warning(
            f"The unlabelled texts were not used: under an accuracy of {needed:.0%}, guesses tend to do harm."
        )
        return held
    known = {example.digest for example in memory.examples}
    new = [row for row in rows if row.digest not in known]
    encoded = encode_across_processes(parts.encoder, [row.text for row in new], [row.text_pair for row in new], True)
    pool = unlabelled_rows(memory, encoded)
    if held and unseen:
        held = score_with_pseudo_labels(parts.scorer(), pool, SUREST_SHARE, unseen.encoded, unseen.gold, unseen.rows)
        calibrate(parts.store, held, "testing them in five folds, with the unlabelled texts", is_estimate=False)
    parts.store.rebuild(lambda current: with_pseudo_labels(parts.readout, current, pool, SUREST_SHARE))
    logger.warning(
        f"{len(parts.store.memory) - len(memory)} of the {len(rows)} unlabelled texts joined the memory under its own "
        "guesses. The estimate is without them."
    )
    return held
