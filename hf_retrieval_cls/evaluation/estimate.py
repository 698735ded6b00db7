"""What a model can say of itself from held-out rows: its calibration, its expected accuracy, and a threshold."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..inference.classifier import Classifier, Parts
from ..inference.readout import Setting
from ..inference.scorer import Scorer
from ..memory.history import Action, MemoryStore
from ..memory.label_space import LabelSpace
from ..memory.memory import Calibration, Memory, Threshold
from ..memory.report import Estimate
from ..memory.rows import Encoded
from ..support.errors import UsageError, logger
from ..support.formats import JsonObject
from .held_out import HeldOut, held_out_type, score_held_out, was_shaped_by
from .pseudo_labels import score_with_pseudo_labels
from .thresholds import Target, check_target

LEAST_ROWS = 5
MOST_ROWS = 2000
# The best of a dozen settings would flatter the estimate, so the default gives way only to this many standard errors.
_CLEAR_LEAD = 2.0


class Remeasured(Estimate, total=False):
    target: Target


def reestimate(
    model: Classifier,
    *,
    target_precision: float | None = None,
    abstain_unfamiliar: bool | None = None,
) -> Remeasured:
    """Measure a model again after edits, by leave-one-out over the examples that its encoder did not train on.

    Args:
        model: The model. Its `estimate` and its threshold are replaced.
        target_precision: The precision to set the threshold for; by default the one that it was set for, if any.
        abstain_unfamiliar: Whether it also abstains on `unfamiliar` texts; by default as before.

    Returns:
        The new `estimate`, with what was found for the threshold under `target`.

    Example:
        >>> model.relabel(0, "Login")
        >>> model.estimate["stale"], reestimate(model)["stale"]
        (True, False)
    """
    check_target(target_precision)
    parts = model.parts
    full = parts.store.memory
    memory = full.without_kinds("unlabelled")
    has_pseudo_labels = memory is not full
    is_example = np.array([example.kind == "example" for example in memory.examples], bool)
    rows = sample_of(np.flatnonzero(is_example & ~was_shaped_by(memory, memory.rows.fingerprints)))
    if len(rows) < LEAST_ROWS:
        raise UsageError(
            f"The memory has {len(rows)} examples that training did not use, and this takes {LEAST_ROWS}. "
            "Use `retrieval-cls evaluate` with other labelled rows."
        )
    scorer = Scorer(parts.readout, memory)
    encoded = Encoded.of_rows(memory.rows.take(rows))
    gold = memory.targets[rows]
    held = score_held_out(scorer, encoded, gold, rows)

    result: Remeasured = {}
    old = memory.threshold or Threshold(0.0)
    precision = target_precision or old.target_precision
    if precision is not None:
        as_answered = held
        if has_pseudo_labels:
            pool = full.filtered(lambda example: example.kind == "unlabelled").rows
            as_answered = score_with_pseudo_labels(scorer, pool, 1.0, encoded, gold, rows)
        abstains = old.abstain_unfamiliar if abstain_unfamiliar is None else abstain_unfamiliar
        result["target"] = threshold_for(memory, as_answered, precision, abstains)
        save_threshold(parts.store, result["target"], abstains, memory.revision)
    method = "leave-one-out over the examples that the encoder did not train on"
    # With unlabelled texts, the temperature is not that of these scores.
    estimate = estimate_of(held, method, None if has_pseudo_labels else memory.calibration, memory.revision)
    parts.store.annotate(lambda current: current.with_report(estimate=estimate))
    return {**(model.estimate or {}), **result}


def sample_of(rows: np.ndarray) -> np.ndarray:
    """Draw no more of the rows than an estimate needs, in their order."""
    return np.sort(np.random.default_rng(0).permutation(rows)[:MOST_ROWS])


def estimate_of(held: HeldOut, method: str, calibration: Calibration | None, revision: int) -> Estimate:
    """Sum up held-out scores. Without the model's own `calibration` there is no calibration error to give."""
    outcomes = held.outcomes(calibration or held.calibration())
    estimate: Estimate = {**outcomes.figures(), **outcomes.intervals(), "method": method, "revision": revision}
    estimate.pop("matthews_correlation", None)
    if calibration is None:
        estimate["ece"] = None
    return estimate


def describe_estimate(estimate: Estimate, space: LabelSpace) -> str:
    figures: JsonObject = dict(estimate)
    low, high = figures[f"{space.figure}_interval"]
    return (
        f"Expected {space.figure_title}: {estimate[space.figure]:.1%} (95% interval {low:.1%} to {high:.1%}), "
        f"from {estimate['rows']:,} rows, by {estimate['method']}."
    )


@dataclass(frozen=True)
class _ClearLead:
    """The `Judge` that keeps the default unless another setting is clearly better."""

    kind: type[HeldOut]
    gold: np.ndarray

    def reduce(self, logits: np.ndarray) -> np.ndarray:
        return self.kind.reduce(logits)

    def best(self, reduced: Mapping[Setting, list[np.ndarray]], default: Setting) -> Setting:
        merits = {setting: self.kind.merits(np.concatenate(blocks), self.gold) for setting, blocks in reduced.items()}
        gains = {setting: own - merits.get(default, own) for setting, own in merits.items()}
        clear = [setting for setting, gain in gains.items() if gain.sum() > _CLEAR_LEAD * np.linalg.norm(gain)]
        return max(clear, key=lambda setting: gains[setting].sum(), default=default)


def threshold_for(memory: Memory, held: HeldOut, target_precision: float, abstain_unfamiliar: bool) -> Target:
    level = memory.calibration.familiarity_threshold
    answered = held.familiarity >= level if abstain_unfamiliar and level is not None else None
    return held.outcomes(memory.calibration).threshold_for(target_precision, answered)


def save_threshold(store: MemoryStore, target: Target, abstain_unfamiliar: bool, revision: int) -> None:
    """Set the threshold that was found on that revision. It is an edit, and can be undone."""
    score = target["threshold"]
    if score is None:
        raise UsageError(f"Nothing was saved. {target['reason']}")
    threshold = Threshold(score, abstain_unfamiliar, target["target_precision"], revision)
    action: Action = {"action": "threshold", "threshold": score, "target_precision": target["target_precision"]}
    store.edit(lambda memory: replace(memory, threshold=threshold), lambda *_: action)


@dataclass(frozen=True)
class Unseen:
    """Labelled rows that can measure a model."""

    rows: np.ndarray  # in the examples that they were taken from
    encoded: Encoded
    gold: np.ndarray


def measure(parts: Parts, unseen: Unseen) -> HeldOut | None:
    """Let the rows choose the readout's settings, and score them. Return None if they are too few."""
    if len(unseen.rows) < LEAST_ROWS:
        logger.warning(
            "Scores are not calibrated, and `unfamiliar` is off: that takes %d unseen rows. Give an evaluation file.",
            LEAST_ROWS,
        )
        return None
    scorer = parts.scorer()
    judge = _ClearLead(held_out_type(scorer.memory.multi_label), unseen.gold)
    tuned = parts.readout.tuned(scorer.memory, scorer.blocks(unseen.encoded, leave_out=True), judge)
    parts.store.annotate(lambda memory: replace(tuned, rows=memory.rows))  # the scorer's memory lacks any orphans
    return score_held_out(parts.scorer(), unseen.encoded, unseen.gold, unseen.rows)


def calibrate(store: MemoryStore, held: HeldOut, method: str, *, is_estimate: bool = True) -> None:
    """Fit the calibration to held-out scores, and keep their figures. `method` says how they came about."""
    calibration = replace(held.calibration(), readout=store.memory.calibration.readout)
    store.annotate(lambda memory: replace(memory, calibration=calibration).with_report(calibrated_by=method))
    if is_estimate:
        estimate = estimate_of(held, method, calibration, store.memory.revision)
        store.annotate(lambda memory: memory.with_report(estimate=estimate))
