"""Measuring a model again from its memory, and storing a threshold as an edit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, TypedDict

import numpy as np

from ..inference.classifier import Classifier
from ..inference.readouts import Readout
from ..memory.edits import set_threshold, with_abstaining, with_threshold
from ..memory.history import MemoryStore
from ..memory.labels import Label, class_indices
from ..memory.memory import Memory, Threshold
from ..memory.report import Action, Answering, Estimate
from ..support import UsageError, flag, logger
from .estimate import (
    LEAST_ROWS,
    Sample,
    abstains_by_default,
    class_target,
    describe_miss,
    distinct_sample,
    found_threshold,
    measuring_sample,
    sample_of_rows,
    unseen_examples,
    wanted_precision,
    with_figures,
    with_thresholds,
)
from .thresholds import Target, check_target


class Remeasured(Estimate, total=False):
    target: Target


class Choices(TypedDict):
    on: Literal["checks", "examples"]
    rows: int
    without_threshold: Answering
    targets: list[Target]


def reestimate(
    model: Classifier,
    *,
    target_precision: float | None = None,
    abstain_unfamiliar: bool | None = None,
    label: Label | None = None,
) -> Remeasured:
    """Measure a model again after edits: on its checks, or else on the examples that its encoder did not train on.

    Where the precision that the threshold was set for can no longer be shown, the threshold stays and the model stops
    claiming it. Asking for another precision that cannot be shown is an error, and changes nothing.

    Args:
        model: The model. Its calibration, its `estimate` and its thresholds are replaced.
        target_precision: The precision to set the threshold for; by default the one that it was set for, if any.
        abstain_unfamiliar: Whether it also abstains on `unfamiliar` texts. By default as before, but a first
            precision that is set without checks turns it on.
        label: Set the threshold for `target_precision` on this class alone.

    Returns:
        The new `estimate`, with what was found for the threshold under `target`.

    Example:
        >>> model.relabel(0, "Login")
        >>> model.estimate["stale"], reestimate(model)["stale"]
        (True, False)
    """
    check_target(target_precision)
    if label is not None and target_precision is None:
        raise UsageError(f"label={label!r} needs a target_precision for that class, such as 0.99.")
    store = model._parts.store
    with store.lock:  # another thread may be editing, or bringing back an earlier encoder
        memory = store.memory
        target = None
        if model.estimate and not target_precision and not _can_measure(memory):
            logger.warning("The estimate stays as it was. %s", _too_few_rows(memory))
        else:
            measured, target = remeasured(model._parts.readout, memory, target_precision, abstain_unfamiliar, label)
            has_thresholds = wanted_precision(memory) or memory.class_thresholds.any()
            if has_thresholds or target_precision or abstain_unfamiliar is not None:
                store.edit(lambda _: measured, lambda _, after: _action(after, target))
            else:
                store.annotate(lambda _: measured)
        if miss := describe_miss(store.memory):
            logger.warning("%s", miss)
        result: Remeasured = {**(model.estimate or {})}
    if target:
        result["target"] = target
    return result


def save_threshold(store: MemoryStore, target: Target) -> None:
    """Set a threshold that was found on a file's rows. It is an edit, and can be undone."""
    abstains = abstains_by_default(store.memory, target["target_precision"], "examples")
    threshold = found_threshold(_found_score(target), target, abstains, store.memory.revision)
    store.edit(lambda memory: with_threshold(memory, threshold), lambda _, after: _action(after, target))


def remeasured(
    readout: Readout, memory: Memory, precision: float | None, abstains: bool | None, label: Label | None
) -> tuple[Memory, Target | None]:
    """Calibrate, estimate and set the thresholds. An argument that is None leaves that setting as it was."""
    saved = wanted_precision(memory)
    memory = with_abstaining(memory, abstains)
    if label is not None:
        memory = set_threshold(memory, None, False, label)
    memory, sample = _calibrated(readout, memory)
    if label is None or precision is None:
        memory, target = with_thresholds(memory, sample, precision or saved, abstains)
        if target and precision not in (None, saved):
            _found_score(target)
        return memory, target

    (index,) = class_indices([label], memory.labels, "label")
    abstains = memory.abstains_on_unfamiliar
    target = class_target(memory, sample, index, precision, abstains)
    threshold = Threshold(_found_score(target), False, precision, memory.revision)
    memory = memory.with_class(index, replace(memory.classes[index], threshold=threshold))
    return with_thresholds(memory, sample, saved, abstains)[0], target


def precision_choices(readout: Readout, memory: Memory, precisions: Sequence[float]) -> Choices | None:
    """Work out what `reestimate` would give for each precision, and change nothing. None is for too few rows."""
    if not _can_measure(memory):
        return None
    abstains = memory.abstains_on_unfamiliar
    memory, sample = _calibrated(readout, memory)
    unlimited, _ = with_thresholds(set_threshold(memory, None, abstains), sample, None, abstains)
    targets = [with_thresholds(memory, sample, precision, None)[1] for precision in precisions]
    return {
        "on": sample.on,
        "rows": len(sample.as_answered),
        "without_threshold": unlimited.report["answers"],
        "targets": [target for target in targets if target],
    }


def _calibrated(readout: Readout, memory: Memory) -> tuple[Memory, Sample]:
    sample = measuring_sample(readout, memory)
    if sample is None:
        raise UsageError(_too_few_rows(memory))
    # A calibration that more rows have set, such as an evaluation file's, is better than a new one.
    calibrates = sample.on == "checks" or memory.is_measured_on_checks or len(sample.held) >= memory.calibration.rows
    return with_figures(memory, sample, calibrates=calibrates), sample


def _can_measure(memory: Memory) -> bool:
    return len(unseen_examples(memory)) >= LEAST_ROWS


def _too_few_rows(memory: Memory) -> str:
    return (
        f"The memory has {len(unseen_examples(memory))} examples that training did not use, and measuring takes "
        f"{LEAST_ROWS}. Add checks from `retrieval-cls suggest --random`, or use `retrieval-cls evaluate` with other "
        f"rows. Or train again with {flag('target_precision')}, or with {flag('holdout_fraction', 0.2)} to keep "
        "rows for later."
    )


def _found_score(target: Target) -> float:
    if target["threshold"] is None:
        raise UsageError(f"Nothing was saved. {target['reason']}")
    return target["threshold"]


def _action(memory: Memory, target: Target | None) -> Action:
    if target is None or target["threshold"] is None:
        return {"action": "threshold", "threshold": memory.threshold.score if memory.threshold else None}
    action: Action = {
        "action": "threshold",
        "threshold": target["threshold"],
        "target_precision": target["target_precision"],
    }
    if "label" in target:
        action["label"] = target["label"]
    return action


# Measuring a copy of a model whose keys have lost a view, beside the model itself.


def measured_copy(readout: Readout, original: Memory, copy: Memory) -> tuple[Memory, str]:
    """Calibrate the copy and set its thresholds where rows allow that. Also say in words how it differs."""
    sample = measuring_sample(readout, copy)
    if sample is None:
        return copy, _describe_agreement(readout, original, copy)

    held = sample.as_answered
    before = sample_of_rows(readout, original, np.sort(held.rows), sample.on).as_answered
    copy = with_figures(copy, sample, calibrates=bool(original.calibration.rows))
    copy, _ = with_thresholds(copy, sample, wanted_precision(original), copy.abstains_on_unfamiliar)
    old = before.outcomes(original.calibration).metrics()[copy.space.figure]
    new = held.outcomes(copy.calibration).metrics()[copy.space.figure]
    effect = (
        f"It was measured again: on {len(held):,} {sample.on} its {copy.space.figure_title} is {new:.1%}, against "
        f"{old:.1%} with the words."
    )
    return copy, f"{effect} {describe_miss(copy) or ''}".strip()


def _describe_agreement(readout: Readout, original: Memory, copy: Memory) -> str:
    stale = "Too few rows are new to the encoder to measure it again, so its figures are marked as stale."
    own = np.flatnonzero([example.kind == "example" for example in copy.examples])
    rows = distinct_sample(own, copy.rows.fingerprints)
    if len(rows) < 2:
        return stale
    # Fingerprints decide which rows are hidden beside a text's own, which must be the same for both.
    copy = replace(copy, rows=copy.rows.with_arrays(fingerprints=original.rows.fingerprints))
    old, new = (
        sample_of_rows(readout, memory, rows, "examples").held.outcomes(memory.calibration)
        for memory in (original, copy)
    )
    changed = sum(old.predicted_classes(row) != new.predicted_classes(row) for row in range(len(rows)))
    return f"Of {len(rows):,} examples, each scored without itself, {changed:,} get another answer. {stale}"
