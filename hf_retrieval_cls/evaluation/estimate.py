"""What a model can say of itself from held-out rows: its expected accuracy, and a threshold."""

from dataclasses import replace

import numpy as np
from scipy.stats import binomtest

from ..core.errors import UsageError
from ..core.formats import JsonObject
from ..core.interfaces import Encoded
from ..core.kernel import Kernel
from ..core.memory import Memory, Threshold
from ..model.modeling import EncoderForRetrievalAugmentedClassification
from .held_out import HeldOut, score_held_out
from .metrics import f1
from .trust import calibration_error, check_target, find_threshold
from .unlabelled import score_with_guesses

LEAST_ROWS, MOST_ROWS = 5, 2000


def with_estimate(memory: Memory, held: HeldOut, method: str, temperature: float | None) -> Memory:
    """Without the model's own `temperature` there is no calibration error to give."""
    predicted, scores = held.predictions(temperature or 1.0)
    correct = predicted == held.gold
    interval = binomtest(int(correct.sum()), len(held)).proportion_ci(0.95)
    estimate = {
        "accuracy": float(correct.mean()),
        "accuracy_interval": [float(interval.low), float(interval.high)],
        "macro_f1": f1(predicted.tolist(), held.gold.tolist()),
        "ece": None if temperature is None else calibration_error(scores, correct),
        "rows": len(held),
        "method": method,
        "revision": memory.revision,
    }
    return memory.with_report(estimate=estimate)


def describe_estimate(estimate: JsonObject) -> str:
    low, high = estimate["accuracy_interval"]
    return (
        f"Expected accuracy: {estimate['accuracy']:.1%} (95% interval {low:.1%} to {high:.1%}), "
        f"from {estimate['rows']:,} rows, by {estimate['method']}."
    )


def threshold_for(memory: Memory, held: HeldOut, target_precision: float, abstain_unfamiliar: bool) -> JsonObject:
    predicted, scores = held.predictions(memory.calibration.temperature)
    level = memory.calibration.familiarity_threshold
    answered = held.familiarity >= level if abstain_unfamiliar and level is not None else None
    return find_threshold(scores, predicted == held.gold, target_precision, answered)


def with_threshold(memory: Memory, target: JsonObject, abstain_unfamiliar: bool) -> Memory:
    threshold = Threshold(target["threshold"], abstain_unfamiliar, target["target_precision"], memory.revision)
    return replace(memory, threshold=threshold)


def save_threshold(
    model: EncoderForRetrievalAugmentedClassification, target: JsonObject, abstain_unfamiliar: bool
) -> None:
    """As an edit, which can be undone."""
    if target["threshold"] is None:
        raise UsageError(f"Nothing was saved. {target['reason']}")
    summary = {"action": "threshold", "threshold": target["threshold"], "target_precision": target["target_precision"]}
    model.parts.store.edit(lambda memory: with_threshold(memory, target, abstain_unfamiliar), lambda *_: summary)


def sample_of(rows: np.ndarray) -> np.ndarray:
    """No more than an estimate needs, in their order."""
    return np.sort(np.random.default_rng(0).permutation(rows)[:MOST_ROWS])


def reestimate(
    model: EncoderForRetrievalAugmentedClassification,
    *,
    target_precision: float | None = None,
    abstain_unfamiliar: bool | None = None,
) -> JsonObject:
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
    full, memory = parts.store.memory, parts.store.memory.without_kinds("unlabelled")
    is_example = np.array([example.kind == "example" for example in memory.examples], bool)
    rows = sample_of(np.flatnonzero(is_example & ~memory.was_shaped_by(memory.rows.fingerprints)))
    if len(rows) < LEAST_ROWS:
        raise UsageError(
            f"The memory has {len(rows)} examples that training did not use, and this takes {LEAST_ROWS}. "
            "Use `retrieval-cls evaluate` with other labelled rows."
        )
    encoded, gold = Encoded.of_rows(memory.rows.take(rows.tolist())), memory.label_indices[rows]
    held = scored = score_held_out(parts.readout, memory, encoded, gold, rows)
    old, result = memory.threshold or Threshold(0.0), {}
    if (precision := target_precision or old.target_precision) is not None:
        if len(memory) < len(full) and isinstance(parts.readout, Kernel):
            pool = full.rows.take([row for row, example in enumerate(full.examples) if example.kind == "unlabelled"])
            scored = score_with_guesses(parts.readout, memory, pool, 1.0, encoded, gold, rows)
        abstains = old.abstain_unfamiliar if abstain_unfamiliar is None else abstain_unfamiliar
        result["target"] = threshold_for(memory, scored, precision, abstains)
        save_threshold(model, result["target"], abstains)
    method = "leave-one-out over the examples that the encoder did not train on"
    # With unlabelled texts, the temperature is not that of these scores.
    temperature = memory.calibration.temperature if len(memory) == len(full) else None
    parts.store.annotate(lambda current: with_estimate(current, held, method, temperature))
    return {**(model.estimate or {}), **result}
