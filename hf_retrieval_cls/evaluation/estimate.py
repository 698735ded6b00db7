"""What a model can say of itself from held-out rows: its expected accuracy, and a threshold."""

from dataclasses import replace
from itertools import product

import numpy as np

from ..inference.classifier import Model
from ..inference.kernel import Kernel
from ..inference.readout import Encoded
from ..memory.chunk_weights import pool_chunks
from ..memory.memory import Calibration, KernelSettings, Memory, Threshold
from ..support.errors import UsageError
from ..support.formats import JsonObject
from .held_out import BLOCK, HeldOut, micro_f1_at, score_held_out
from .outcomes import threshold_of
from .pseudo_labels import score_with_pseudo_labels
from .thresholds import check_target

LEAST_ROWS = 5
MOST_ROWS = 2000
RIDGES = (0.1, 0.3, 1.0)
BALANCES = (0.0, 0.25, 0.5, 0.75)
# The best of twelve would flatter the estimate, so the default gives way only to a lead of this many standard errors.
_CLEAR_LEAD = 2.0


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
    full = classifier.store.memory
    memory = classifier.store.memory.without_kinds("unlabelled")
    is_example = np.array([example.kind == "example" for example in memory.examples], bool)
    rows = sample_of(np.flatnonzero(is_example & ~memory.was_shaped_by(memory.rows.fingerprints)))
    if len(rows) < LEAST_ROWS:
        raise UsageError(
            f"The memory has {len(rows)} examples that training did not use, and this takes {LEAST_ROWS}. "
            "Use `retrieval-cls evaluate` with other labelled rows."
        )
    encoded = Encoded.of_rows(memory.rows.take(rows.tolist()))
    gold = memory.targets[rows]
    held = scored = score_held_out(classifier.readout, memory, encoded, gold, rows)
    old = memory.threshold or Threshold(0.0)
    result = {}
    if (precision := target_precision or old.target_precision) is not None:
        if len(memory) < len(full) and isinstance(classifier.readout, Kernel):
            pool = full.rows.take([row for row, example in enumerate(full.examples) if example.kind == "unlabelled"])
            scored = score_with_pseudo_labels(classifier.readout, memory, pool, 1.0, encoded, gold, rows)
        abstains = old.abstain_unfamiliar if abstain_unfamiliar is None else abstain_unfamiliar
        result["target"] = threshold_for(memory, scored, precision, abstains)
        save_threshold(model, result["target"], abstains)
    method = "leave-one-out over the examples that the encoder did not train on"
    # With unlabelled texts, the temperature is not that of these scores.
    calibration = memory.calibration if len(memory) == len(full) else None
    classifier.store.annotate(lambda current: with_estimate(current, held, method, calibration))
    return {**(classifier.estimate or {}), **result}


def tuned_settings(kernel: Kernel, memory: Memory, encoded: Encoded, gold: np.ndarray) -> KernelSettings:
    """By the mean of accuracy and mean recall, so that neither large nor small classes decide alone; tags by F1."""
    answers: dict[tuple[float, float], list[np.ndarray]] = {pair: [] for pair in product(RIDGES, BALANCES)}
    for start in range(0, len(gold), BLOCK):
        block = pool_chunks(memory, encoded[start : start + BLOCK], without_own=True)
        found = kernel.retrieve(memory, block.keys, block.fingerprints)
        for ridge in RIDGES:
            weights = found.weights(ridge)
            for balance in BALANCES:
                logits = found.logits(weights, balance)
                answers[ridge, balance].append(logits.astype(np.float32) if memory.multi_label else logits.argmax(1))
    merit = _shares_of_f1 if memory.multi_label else _shares_of_accuracy
    merits = {pair: merit(np.concatenate(parts), gold) for pair, parts in answers.items()}
    default = memory.kernel.ridge, memory.kernel.balance
    gains = {pair: merits[pair] - merits.get(default, merits[pair]) for pair in merits}
    clear = [pair for pair, gain in gains.items() if gain.sum() > _CLEAR_LEAD * np.linalg.norm(gain)]
    ridge, balance = max(clear, key=lambda pair: gains[pair].sum(), default=default)
    return replace(memory.kernel, ridge=ridge, balance=balance)


def _shares_of_accuracy(predicted: np.ndarray, gold: np.ndarray) -> np.ndarray:
    counts = np.bincount(gold)
    return (predicted == gold) * (1 / len(gold) + 1 / (counts[gold] * np.count_nonzero(counts))) / 2


def _shares_of_f1(logits: np.ndarray, gold: np.ndarray) -> np.ndarray:
    """Each row's own F1, at the threshold that suits these settings."""
    thresholds = np.linspace(-4, 4, 81)
    predicted = logits >= thresholds[micro_f1_at(thresholds, logits, gold).argmax()]
    return 2 * (predicted & gold).sum(1) / np.maximum(1, predicted.sum(1) + gold.sum(1))
