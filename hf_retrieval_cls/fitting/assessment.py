"""What `fit` does with a trained model: its estimate, its calibration, unlabelled texts, a threshold and a report."""

from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from ..data.examples import Examples, targets_of
from ..data.sources import DataSource, open_rows
from ..data.table import ReadOptions
from ..evaluation.audit import reading_faults
from ..evaluation.estimate import (
    LEAST_ROWS,
    describe_estimate,
    sample_of,
    threshold_for,
    with_estimate,
    with_threshold,
)
from ..evaluation.held_out import HeldOut, joined, score_held_out
from ..evaluation.pseudo_labels import SUREST_SHARE, pool_of, score_with_pseudo_labels, with_pseudo_labels
from ..evaluation.thresholds import describe_target
from ..inference.kernel import Kernel
from ..inference.readout import Encoded
from ..memory.edits import add
from ..model.memory_module import with_center
from ..model.modeling import EncoderForRetrievalAugmentedClassification as Model
from ..model.network import Parts
from ..preparation.filling import Unseen, calibrate, measure, unseen_rows
from ..preparation.plan import TrainingPlan
from ..preparation.processes import encode_across_processes
from ..support.caching import LastValue
from ..support.errors import UsageError, logger
from ..support.progress import is_main_process

MOST_UNLABELLED = 20_000
# How far from chance to all right the examples must get. Under it, similar texts too often differ in class.
_LEAST_LEAD_FOR_GUESSES = 0.65
Texts = list[tuple[str, str | None]]


@dataclass(frozen=True)
class Wishes:
    target_precision: float | None
    abstain_unfamiliar: bool
    report: str | PathLike[str] | None
    unlabelled: Texts


def read_unlabelled(source: DataSource, options: ReadOptions) -> Texts:
    table, _, rows = open_rows(source, options, labelled=False, split="train")
    texts: dict[tuple[str, str | None], None] = {}
    total = 0
    for row in rows:
        total += 1
        if row.text:
            texts[row.text, row.text_pair] = None
        if len(texts) > MOST_UNLABELLED:
            raise UsageError(f"{table.name} has over {MOST_UNLABELLED:,} unlabelled texts. Give a sample of them.")
    if len(texts) < total:
        logger.warning("%s: left out %d blank or repeated texts.", table.name, total - len(texts))
    return list(texts)


def score_before_training(model: Model, examples: Examples, encoded: Encoded) -> HeldOut | None:
    """Leave-one-out on untrained keys, for a run that holds no rows out."""
    if len(examples) < LEAST_ROWS:
        return None
    gold = targets_of(model.labels, examples)
    memory = model.parts.store.memory
    memory = with_center(add(memory, encoded, examples.labels, [None] * len(gold), correction=False), model.config)
    rows = sample_of(np.arange(len(gold)))
    return score_held_out(Kernel(1, LastValue()), memory, encoded.take(rows), gold[rows], rows)


def score_in_folds(plan: TrainingPlan, train: Callable[[TrainingPlan], Model]) -> HeldOut | None:
    parts = []
    for number, fold in enumerate(plan.folds, 1):
        logger.info("Fold %d of %d.", number, len(plan.folds))
        trained = train(fold).parts
        unseen = unseen_rows(trained, plan.examples.select(fold.tested))
        if len(unseen.rows):
            rows = np.array(fold.tested)[unseen.rows]
            parts.append(score_held_out(trained.readout, trained.store.memory, unseen.encoded, unseen.gold, rows))
    return joined(parts) if sum(map(len, parts)) >= LEAST_ROWS else None


def assess(
    model: Model, plan: TrainingPlan, wishes: Wishes, in_folds: HeldOut | None, untrained: HeldOut | None
) -> None:
    parts = model.parts
    unseen = None
    held = in_folds
    if plan.calibrates and not plan.folds:
        unseen = unseen_rows(parts, plan.calibrating)
        held = measure(parts, unseen)
    if held:
        calibrate(parts, held, plan.method)
    elif untrained:
        method = "leave-one-out before training; the trained model was not measured"
        parts.store.annotate(lambda memory: with_estimate(memory, untrained, method, None))
    if wishes.unlabelled and isinstance(parts.readout, Kernel):
        held = _learn_from_unlabelled(parts, parts.readout, wishes.unlabelled, unseen, held)
    if estimate := model.estimate:
        logger.warning("%s", describe_estimate(estimate))
    else:
        logger.warning("There is no estimate of the accuracy: that takes %d labelled rows.", LEAST_ROWS)

    target = None
    if held and wishes.target_precision is not None:
        target = threshold_for(parts.store.memory, held, wishes.target_precision, wishes.abstain_unfamiliar)
        logger.warning("%s", describe_target(target))
    if target and target["threshold"] is not None:
        parts.store.annotate(lambda memory: with_threshold(memory, target, wishes.abstain_unfamiliar))
    elif wishes.abstain_unfamiliar:
        model.set_threshold(None, abstain_unfamiliar=True)
    if not held and (wishes.report or wishes.target_precision):
        logger.warning("Without held-out rows there is no threshold and no report.")
    elif held and wishes.report and is_main_process():
        from ..evaluation.report import write_held_out_report

        truncated = np.array(reading_faults(parts.encoder.segmenter, plan.calibrating).truncated)
        write_held_out_report(
            Path(wishes.report), model, plan.calibrating, truncated, held, target, explained=not plan.folds
        )


def _learn_from_unlabelled(
    parts: Parts, kernel: Kernel, texts: Texts, unseen: Unseen | None, held: HeldOut | None
) -> HeldOut | None:
    """The held-out scores with those texts, by which the model is calibrated again. The estimate stays without them."""
    memory = parts.store.memory
    if estimate := memory.report.get("estimate"):
        chance = 1 / len(memory.classes)
        needed = chance + _LEAST_LEAD_FOR_GUESSES * (1 - chance)
        if estimate["accuracy"] < needed:
            logger.warning(
                "The unlabelled texts were not used: under an accuracy of %.0f%%, guesses tend to do harm.",
                100 * needed,
            )
            return held
    known = {(example.text, example.text_pair) for example in memory.examples}
    new = [both for both in texts if both not in known]
    pool = pool_of(
        memory, encode_across_processes(parts.encoder, [text for text, _ in new], [pair for _, pair in new], True)
    )
    if held and unseen:
        held = score_with_pseudo_labels(kernel, memory, pool, SUREST_SHARE, unseen.encoded, unseen.gold, unseen.rows)
        calibrate(parts, held, "testing them in five folds, with the unlabelled texts", is_estimate=False)
    parts.store.rebuild(lambda current: with_pseudo_labels(kernel, current, pool, SUREST_SHARE))
    logger.warning(
        "%d of the %d unlabelled texts joined the memory under its own guesses. The estimate is without them.",
        *(len(parts.store.memory) - len(memory), len(texts)),
    )
    return held
