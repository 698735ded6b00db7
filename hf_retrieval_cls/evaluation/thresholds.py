"""The threshold that gives a precision, for classes and for their parents."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Required, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from ..memory.labels import LEAST_PARENT_SCORE, STEP, Label, Parents, is_sure, label_key, steps_of
from ..support import UsageError, quote_value, require

CONFIDENCE = 0.9
_ERROR = 1 - CONFIDENCE
# This much of the error is kept for so many later starts, in case the scores misjudge where to begin.
_RESERVE = 0.02
_LATER_STARTS = 4
# In standard deviations: a start that is this likely to pass is good enough, and an earlier one risks less.
_SURE_START = 3.0


class ParentFallback(TypedDict):
    """What comes of giving a parent to the rows that are under the threshold."""

    threshold: float  # for a parent's summed score
    rows: int  # that got no label
    coverage: float  # the share of those that gets a parent
    precision: float | None  # the share of those that is right


class Target(TypedDict, total=False):
    """The threshold that was found for a precision, or the `reason` why there is none."""

    target_precision: Required[float]
    threshold: Required[float | None]
    reason: str
    more_rows: int  # how many more it would take, where there is none
    needs_better_model: bool  # more rows like these would not do
    label: Label  # where it is one class's
    precision: float
    precision_lower_bound: float | None  # only checks give one
    coverage: float
    rows: int
    abstain_unfamiliar: bool  # whether unfamiliar rows got no label in these figures
    multi_label: bool
    meaning: str  # of "right", where that needs saying
    parents: ParentFallback  # with labels in levels


@dataclass(frozen=True)
class Curve:
    """What is kept at each distinct score, from the highest down."""

    thresholds: np.ndarray
    kept: np.ndarray
    right: np.ndarray

    @property
    def precision(self) -> np.ndarray:
        return self.right / self.kept


def scipy(module: str) -> ModuleType:
    """Import a part of SciPy only now, since predicting needs none of it."""
    return require(f"scipy.{module}", "scipy", "Measuring a model")


def lower_bound(right: ArrayLike, total: ArrayLike, error: float) -> np.ndarray:
    """Return the one-sided Clopper-Pearson bound of a share."""
    right = np.asarray(right)
    return np.where(right > 0, scipy("special").betaincinv(right, total - right + 1, error), 0.0)


def binomial_interval(right: int, total: int) -> list[float]:
    """Return the 95% Clopper-Pearson interval of a share."""
    return [float(lower_bound(right, total, 0.025)), float(1 - lower_bound(total - right, total, 0.025))]


def precision_curve(scores: np.ndarray, wrong_scores: np.ndarray) -> Curve:
    """Trace the curve, where a row is kept from its score down, and is wrong from its `wrong_scores` down.

    A row that scores 0 is never kept.
    """
    answered = np.sort(scores[scores > 0])
    thresholds = np.unique(answered)[::-1]
    kept = len(answered) - np.searchsorted(answered, thresholds)
    wrong = len(wrong_scores) - np.searchsorted(np.sort(wrong_scores), thresholds)
    return Curve(thresholds, kept, kept - wrong)


def check_target(target_precision: float | None) -> None:
    if target_precision is not None and not (
        isinstance(target_precision, float | np.floating) and 0 < target_precision < 1
    ):
        raise UsageError(
            f"target_precision={quote_value(target_precision)} is not valid. Give a fraction under 1, like 0.95."
        )


def find_threshold(scores: np.ndarray, wrong_scores: np.ndarray, target: float, on: str = "examples") -> Target:
    """Find the lowest threshold whose precision is shown to reach `target`.

    `on` says whether the rows are checks or examples, and only checks get a bound.
    """
    curve = precision_curve(scores, wrong_scores)
    best = _lowest_shown(curve, target)
    if best is None:
        return _refusal(curve, len(scores), target, on)
    # Halfway to the next score, so that rounding in another batch does not flip the row at the edge.
    others = np.concatenate([curve.thresholds, wrong_scores[(scores > 0) & (wrong_scores >= 0)]])
    lower = others[others < curve.thresholds[best]]
    below = lower.max() if len(lower) else max(0.0, curve.thresholds[best] - 1e-6)
    return {
        "target_precision": target,
        "threshold": float(curve.thresholds[best] + below) / 2,
        "precision": float(curve.precision[best]),
        # That is what the test has shown. A bound that was fitted to the winner would not hold.
        "precision_lower_bound": target if on == "checks" else None,
        "coverage": float(curve.kept[best] / len(scores)),
        "rows": len(scores),
    }


def _lowest_shown(curve: Curve, target: float) -> int | None:
    """Return the last point of the curve that passes a binomial test, with a confidence that covers the search.

    Tests in a fixed order need no correction, as long as they stop at the first that fails. So the walk down the
    curve has nearly all the error, and a later start gets what an earlier one has not lost. No label has a say in
    where they start.
    """
    if not len(curve.kept):
        return None
    last = len(curve.kept) - 1
    first = _likeliest_start(curve, target)
    errors = np.zeros(last + 1)
    errors[first] = _ERROR - _RESERVE
    np.add.at(errors, np.linspace(first, last, _LATER_STARTS + 1)[1:].astype(int), _RESERVE / _LATER_STARTS)
    best = None
    allowed = 0.0
    for point, p_value in enumerate(_p_values(curve.right, curve.kept, target).tolist()):
        allowed += errors[point]
        if allowed and p_value <= allowed:
            best = point
        else:
            allowed = 0.0
    return best


def _likeliest_start(curve: Curve, target: float) -> int:
    """Return the point that is likeliest to pass, if the scores are the chances of being right."""
    sizes = np.diff(curve.kept, prepend=0)
    expected_mistakes = np.cumsum(sizes * (1 - curve.thresholds))
    spread = np.sqrt(np.cumsum(sizes * curve.thresholds * (1 - curve.thresholds)) + 0.25)
    allowed = allowed_mistakes(curve.kept, target, _ERROR - _RESERVE)
    if allowed[-1] < 0:
        return len(allowed) - 1
    margins = np.minimum((allowed + 0.5 - expected_mistakes) / spread, _SURE_START)
    return int(np.where(allowed < 0, -np.inf, margins).argmax())


def allowed_mistakes(kept: np.ndarray, target: float, error: float) -> np.ndarray:
    """Return, for each number of kept rows, the most mistakes with which the test passes, or -1."""
    return np.where(target**kept > error, -1, np.floor(scipy("special").bdtrik(error, kept, 1 - target)))


def _p_values(right: np.ndarray, kept: np.ndarray, target: float) -> np.ndarray:
    """Return the chance of so many right or more, if the precision were only `target`."""
    return np.where(right > 0, scipy("special").betainc(np.maximum(right, 1), kept - right + 1, target), 1.0)


def _refusal(curve: Curve, total: int, target: float, on: str) -> Target:
    """Say why there is no threshold, which precision has one, and how many more rows this one would take."""
    answered = int(curve.kept.max(initial=0))
    needed = math.ceil(math.log(_ERROR) / math.log(target))
    refusal: Target = {"target_precision": target, "threshold": None}
    sentences = []
    if answered < needed:
        rows = "checks" if on == "checks" else "unseen rows"
        sentences.append(
            f"A threshold for {target:.1%} precision takes {needed} {rows} that get a label, and there are {answered}."
        )
    if reachable := _highest_shown(curve, target):
        sentences.append(f"The highest precision that these rows give a threshold for is {reachable:.1%}.")
    more = needed
    if not answered:
        sentences.append(f"It would take {more:,} more checks, or still more.")
    elif growth := _growth_needed(curve, target):
        more = math.ceil(total * (growth - 1))
        sentences.append(f"To show what was asked for, a rough guess is {more:,} more checks like these.")
    else:
        refusal["needs_better_model"] = True
        sentences.append(
            f"Even the surest answers are not right that often, so it takes a better model, and then {needed} or "
            "more checks that get a label."
        )
    return {**refusal, "reason": " ".join(sentences), "more_rows": more}


def _highest_shown(curve: Curve, target: float) -> float:
    """Find by bisection a precision, in thousandths, for which this very search succeeds. It is 0 if none does."""
    low = 0
    high = math.ceil(1000 * target)
    while high - low > 1:
        middle = (low + high) // 2
        if _lowest_shown(curve, middle / 1000) is None:
            high = middle
        else:
            low = middle
    return low / 1000


def _growth_needed(curve: Curve, target: float) -> float | None:
    """Return the factor by which rows like these must grow for a threshold to pass, or None if none would."""
    # The best of many points is partly luck, so half a mistake is added to each, except to a flawless whole.
    doubt = 0.0 if curve.right[-1] == curve.kept[-1] else 0.5
    precision = curve.right / (curve.kept + doubt)
    best = int(((precision - target) * np.sqrt(curve.kept)).argmax())
    factors = 1.05 ** np.arange(1, 150)
    kept = curve.kept[best] * factors
    passes = _p_values(precision[best] * kept, kept, target) <= _ERROR - _RESERVE
    return float(factors[passes.argmax()]) if precision[best] > target and passes.any() else None


# Measuring labels in levels: the accuracy at each level, and the score from which a parent takes a doubtful text.


class LevelFigures(TypedDict):
    level: int  # 1 is the highest
    classes: int
    accuracy: float


def level_figures(labels: Sequence[Label], predicted: np.ndarray, gold: np.ndarray) -> list[LevelFigures]:
    """Count a row as right at a level if its likeliest class shares its own path down to there."""
    paths = list(map(steps_of, labels))
    figures: list[LevelFigures] = []
    for level in range(1, max(map(len, paths)) + 1):
        names, group_of = np.unique([label_key(STEP.join(path[:level])) for path in paths], return_inverse=True)
        accuracy = float((group_of[predicted] == group_of[gold]).mean())
        figures.append({"level": level, "classes": len(names), "accuracy": accuracy})
    return figures


def with_parent_fallback(
    target: Target, parents: Parents, probabilities: np.ndarray, gold: np.ndarray, is_open: np.ndarray
) -> Target:
    """Add the lowest parent score that gives the same precision on the rows that the threshold leaves without a label.

    `is_open` marks the rows that nothing but their score keeps from a label. So few are left that no confidence can
    be claimed, and one more mistake is counted instead. Where even the surest fall short, the score must be as high as
    the precision itself.
    """
    threshold = target["threshold"]
    if threshold is None or not parents.names:
        return target
    precision = target["target_precision"]
    is_left = is_open & (probabilities.max(1) < threshold)
    probabilities = probabilities[is_left]
    gold = gold[is_left]
    curve = precision_curve(*_parent_outcomes(parents, probabilities, gold))
    is_enough = (curve.right / (curve.kept + 1) >= precision) & (curve.thresholds > LEAST_PARENT_SCORE)
    least = min(curve.thresholds[is_enough].tolist(), default=max(threshold, precision))
    return {**target, "parents": parent_fallback(parents, probabilities, gold, least)}


def parent_fallback(parents: Parents, probabilities: np.ndarray, gold: np.ndarray, least: float) -> ParentFallback:
    """Say what a parent score of `least` gives on these rows, which got no label."""
    scores, wrong_scores = _parent_outcomes(parents, probabilities, gold)
    is_routed = is_sure(scores, least)
    is_wrong = is_sure(wrong_scores, least)
    return {
        "threshold": max(least, LEAST_PARENT_SCORE),
        "rows": len(gold),
        "coverage": float(is_routed.mean()) if len(gold) else 0.0,
        "precision": float(1 - is_wrong[is_routed].mean()) if is_routed.any() else None,
    }


def _parent_outcomes(parents: Parents, probabilities: np.ndarray, gold: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's highest score of any parent, and of a wrong one or else -1."""
    scores = parents.scores(probabilities)
    return scores.max(1), scores.max(1, where=~parents.belonging(gold), initial=-1.0)
