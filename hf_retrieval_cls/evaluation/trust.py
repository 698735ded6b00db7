"""How far scores can be trusted: calibration error, and precision against coverage."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import beta

BINS = 10
CONFIDENCE = 0.9


@dataclass(frozen=True)
class Curve:
    """What is kept at each distinct score, from the highest down."""

    thresholds: np.ndarray
    kept: np.ndarray
    right: np.ndarray

    @property
    def precision(self) -> np.ndarray:
        return self.right / self.kept

    @property
    def lower_bound(self) -> np.ndarray:
        """One-sided Clopper-Pearson."""
        bound = beta.ppf(1 - CONFIDENCE, np.maximum(self.right, 1), self.kept - self.right + 1)
        return np.where(self.right > 0, bound, 0.0)


def reliability(scores: np.ndarray, correct: np.ndarray) -> list[tuple[int, float, float]]:
    """Rows, mean score and accuracy of each non-empty bin of equal width."""
    bins = np.clip(np.ceil(scores * BINS).astype(int) - 1, 0, BINS - 1)
    return [
        (int((bins == b).sum()), float(scores[bins == b].mean()), float(correct[bins == b].mean()))
        for b in np.unique(bins)
    ]


def calibration_error(scores: np.ndarray, correct: np.ndarray) -> float:
    return sum(rows * abs(score - accuracy) for rows, score, accuracy in reliability(scores, correct)) / len(scores)


def precision_curve(scores: np.ndarray, correct: np.ndarray) -> Curve:
    order = np.argsort(-scores, kind="stable")
    # A threshold cannot part rows that have the same score.
    ends = np.flatnonzero(np.append(np.diff(scores[order]) != 0, True))
    return Curve(scores[order][ends], ends + 1, np.cumsum(correct[order])[ends])


def find_threshold(scores: np.ndarray, correct: np.ndarray, target: float) -> dict[str, float | int | str | None]:
    """The lowest threshold whose precision is at least `target` with confidence, not merely on these rows."""
    needed = int(np.ceil(np.log(1 - CONFIDENCE) / np.log(target)))
    none: dict[str, float | int | str | None] = {"target_precision": target, "threshold": None}
    if len(scores) < needed:
        reason = f"Showing {target:.1%} precision takes at least {needed} unseen rows, and there are {len(scores)}."
        return {**none, "reason": reason}
    curve = precision_curve(scores, correct)
    bounds = curve.lower_bound
    if not (bounds >= target).any():
        reason = f"The best precision that these rows support is {bounds.max():.1%}. Add examples, or lower the target."
        return {**none, "reason": reason}
    best = np.flatnonzero(bounds >= target)[-1]
    # Halfway to the next score, so that rounding in another batch does not flip the row at the edge.
    below = curve.thresholds[best + 1] if best + 1 < len(bounds) else curve.thresholds[best] - 1e-6
    return {
        "target_precision": target,
        "threshold": float(curve.thresholds[best] + below) / 2,
        "precision": float(curve.precision[best]),
        "precision_lower_bound": float(bounds[best]),
        "coverage": float(curve.kept[best] / len(scores)),
        "rows": len(scores),
    }
