"""What a model can say of itself from held-out rows: its expected accuracy, and a threshold."""

from dataclasses import replace

import numpy as np

from ..core.classifier import Model
from ..core.errors import UsageError
from ..core.formats import JsonObject
from ..core.interfaces import Encoded
from ..core.kernel import Kernel
from ..core.memory import Calibration, Memory, Threshold
from .held_out import HeldOut, score_held_out
from .outcomes import threshold_of
from .trust import check_target
from .unlabelled import score_with_guesses

LEAST_ROWS, MOST_ROWS = 5, 2000


def with_estimate(memory: Memory, held: HeldOut, method: str, calibration: Calibration | None) -> Memory:
    """Without the model's own `calibration` there is no calibration error to give."""
    outcomes = held.outcomes(calibration or held.calibration())
    estimate = outcomes.figures() | outcomes.intervals() | ({} if calibration else {"ece": None})
    estimate.pop("matthews_correlation", None)
    return memory.with_report(estimate=estimate | {"rows": len(held), "method": method, "revision": memory.revision})


def describe_estimate(estimate: JsonObject) -> str:
    name, title = ("micro_f1", "micro F1") if "micro_f1" in estimate else ("accuracy", "accuracy")
    low, high = estimate[f"{name}_interval"]
    return (
        f"Expected {title}: {estimate[name]:.1%} (95% interval {low:.1%} to {high:.1%}), "
        f"from {estimate['rows']:,} rows, by {estimate['method']}."
    )


def threshold_for(memory: Memory, held: HeldOut, target_precision: float, abstain_unfamiliar: bool) -> JsonObject:
    level = memory.calibration.familiarity_threshold
    answered = held.familiarity >= level if abstain_unfamiliar and level is not None else None
    return threshold_of(held.outcomes(memory.calibration), target_precision, answered)


def with_threshold(memory: Memory, target: JsonObject, abstain_unfamiliar: bool) -> Memory:
    threshold = Threshold(target["threshold"], abstain_unfamiliar, target["target_precision"], memory.revision)
    return replace(memory, threshold=threshold)


def save_threshold(model: Model, target: JsonObject, abstain_unfamiliar: bool) -> None:
    """As an edit, which can be undone."""
    if target["threshold"] is None:
        raise UsageError(f"Nothing was saved. {target['reason']}")
    summary = {"action": "threshold", "threshold": target["threshold"], "target_precision": target["target_precision"]}
    model.classifier.store.edit(lambda memory: with_threshold(memory, target, abstain_unfamiliar), lambda *_: summary)


def sample_of(rows: np.ndarray) -> np.ndarray:
    """No more than an estimate needs, in their order."""
    return np.sort(np.random.default_rng(0).permutation(rows)[:MOST_ROWS])


def reestimate(
    model: Model,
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
    classifier = model.classifier
    full, memory = classifier.store.memory, classifier.store.memory.without_kinds("unlabelled")
    is_example = np.array([example.kind == "example" for example in memory.examples], bool)
    rows = sample_of(np.flatnonzero(is_example & ~memory.was_shaped_by(memory.rows.fingerprints)))
    if len(rows) < LEAST_ROWS:
        raise UsageError(
            f"The memory has {len(rows)} examples that training did not use, and this takes {LEAST_ROWS}. "
            "Use `retrieval-cls evaluate` with other labelled rows."
        )
    encoded, gold = Encoded.of_rows(memory.rows.take(rows.tolist())), memory.targets[rows]
    held = scored = score_held_out(classifier.readout, memory, encoded, gold, rows)
    old, result = memory.threshold or Threshold(0.0), {}
    if (precision := target_precision or old.target_precision) is not None:
        if len(memory) < len(full) and isinstance(classifier.readout, Kernel):
            pool = full.rows.take([row for row, example in enumerate(full.examples) if example.kind == "unlabelled"])
            scored = score_with_guesses(classifier.readout, memory, pool, 1.0, encoded, gold, rows)
        abstains = old.abstain_unfamiliar if abstain_unfamiliar is None else abstain_unfamiliar
        result["target"] = threshold_for(memory, scored, precision, abstains)
        save_threshold(model, result["target"], abstains)
    method = "leave-one-out over the examples that the encoder did not train on"
    # With unlabelled texts, the temperature is not that of these scores.
    calibration = memory.calibration if len(memory) == len(full) else None
    classifier.store.annotate(lambda current: with_estimate(current, held, method, calibration))
    return {**(classifier.estimate or {}), **result}
