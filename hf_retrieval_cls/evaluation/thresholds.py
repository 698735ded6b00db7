"""How far scores can be trusted: the calibration error, and the threshold that gives a precision."""

from dataclasses import dataclass
from typing import Required, TypedDict

import numpy as np
from scipy.stats import beta

from ..support.errors import UsageError, quote_value

BINS = 10
CONFIDENCE = 0.9
_MOST_TESTS = 16


class Target(TypedDict, total=False):
    """The threshold that was found for a precision, or the `reason` why there is none."""

    target_precision: Required[float]
    threshold: Required[float | None]
    reason: str
    precision: float
    precision_lower_bound: float
    coverage: float
    rows: int
    multi_label: bool
    meaning: str  # of "right", where that needs saying


@dataclass(frozen=True)
class Curve:
    """What is kept at each distinct score, from the highest down."""

    thresholds: np.ndarray
    kept: np.ndarray
    right: np.ndarray

    @property
    def precision(self) -> np.ndarray:
        return self.right / self.kept

    def lower_bounds(self, error: float = 1 - CONFIDENCE) -> np.ndarray:
        """Return one-sided Clopper-Pearson bounds, each for its own threshold alone."""
        bound = beta.ppf(error, np.maximum(self.right, 1), self.kept - self.right + 1)
        return np.where(self.right > 0, bound, 0.0)


def reliability(scores: np.ndarray, correct: np.ndarray) -> list[tuple[int, float, float]]:
    """Return the rows, the mean score and the accuracy of each non-empty bin of equal width."""
    bins = np.clip(np.ceil(scores * BINS).astype(int) - 1, 0, BINS - 1)
    return [
        (int((bins == b).sum()), float(scores[bins == b].mean()), float(correct[bins == b].mean()))
        for b in np.unique(bins)
    ]


def calibration_error(scores: np.ndarray, correct: np.ndarray) -> float:
    gaps = [rows * abs(score - accuracy) for rows, score, accuracy in reliability(scores, correct)]
    return sum(gaps) / max(1, len(scores))


def precision_curve(scores: np.ndarray, wrong_scores: np.ndarray) -> Curve:
    """Trace the curve, where a row is kept from its score down, and is wrong from its `wrong_scores` down."""
    order = np.argsort(-scores, kind="stable")
    # A threshold cannot part rows that have the same score.
    ends = np.flatnonzero(np.append(np.diff(scores[order]) != 0, True))
    thresholds = scores[order][ends]
    wrong = len(scores) - np.searchsorted(np.sort(wrong_scores), thresholds)
    return Curve(thresholds, ends + 1, ends + 1 - wrong)


def check_target(target_precision: float | None) -> None:
    if target_precision is not None and not (
        isinstance(target_precision, float | np.floating) and 0 < target_precision < 1
    ):
        raise UsageError(
            f"target_precision={quote_value(target_precision)} is not valid. Give a fraction under 1, like 0.95."
        )


def find_threshold(
    scores: np.ndarray, wrong_scores: np.ndarray, target: float, answered: np.ndarray | None = None
) -> Target:
    """Find the lowest of a few thresholds whose precision reaches `target`, with a confidence that covers the search.

    It is the fallback procedure: evenly spaced coverages are tested from the smallest up, each at an equal share of
    the allowed error, and one that passes hands its share on to the next. Only the `answered` rows can be kept.
    """
    total = len(scores)
    none: Target = {"target_precision": target, "threshold": None}
    if answered is not None:
        scores = scores[answered]
        wrong_scores = wrong_scores[answered]
    if len(scores) < (needed := _rows_needed(target, 1)):
        reason = f"Showing {target:.1%} precision takes at least {needed} unseen rows, and there are {len(scores)}."
        return {**none, "reason": reason}
    curve = precision_curve(scores, wrong_scores)
    tests = 1 if len(scores) < _rows_needed(target, 2) else int(np.clip(len(scores) // needed, 2, _MOST_TESTS))
    sizes = np.linspace(_rows_needed(target, tests), len(scores), tests) if tests > 1 else [len(scores)]
    best = None
    error = 0.0
    supported = 0.0
    for point in np.searchsorted(curve.kept, sizes):
        error += (1 - CONFIDENCE) / tests
        bound = float(curve.lower_bounds(error)[point])
        supported = max(supported, bound)
        if bound >= target:
            best = point
        else:
            error = 0.0
    if best is None:
        reason = f"These rows show a precision of about {supported:.1%} at best. Add examples, or lower the target."
        return {**none, "reason": reason}
    # Halfway to the next score, so that rounding in another batch does not flip the row at the edge.
    others = np.concatenate([scores, wrong_scores[wrong_scores >= 0]])
    lower = others[others < curve.thresholds[best]]
    below = lower.max() if len(lower) else max(0.0, curve.thresholds[best] - 1e-6)
    return {
        "target_precision": target,
        "threshold": float(curve.thresholds[best] + below) / 2,
        "precision": float(curve.precision[best]),
        "precision_lower_bound": target,  # what the test has shown; a bound fitted to the winner would not hold
        "coverage": float(curve.kept[best] / total),
        "rows": total,
    }


def describe_target(target: Target) -> str:
    if target["threshold"] is None:
        return f"No threshold gives {target['target_precision']:.1%} precision. {target['reason']}"
    return (
        f"Threshold {target['threshold']:.3f} keeps {target['coverage']:.1%} of rows, at {target['precision']:.1%} "
        f"precision (at least {target['precision_lower_bound']:.1%} with {CONFIDENCE:.0%} confidence). "
        + target.get("meaning", "")
    ).strip()


def _rows_needed(target: float, tests: int) -> int:
    """Count the rows without a mistake that it takes for one of so many tests to pass."""
    return int(np.ceil(np.log((1 - CONFIDENCE) / tests) / np.log(target)))
