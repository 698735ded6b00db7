"""Measuring labels in levels: the accuracy at each level, and the score from which a parent takes a doubtful text."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from ...memory.labels import Label, label_key
from ...memory.levels import LEAST_PARENT_SCORE, STEP, Parents, is_sure, steps_of
from .thresholds import ParentFallback, Target, precision_curve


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
    least = max(threshold, precision)
    scores, wrong_scores = _parent_outcomes(parents, probabilities, gold)
    if len(scores):
        curve = precision_curve(scores, wrong_scores)
        is_enough = (curve.right / (curve.kept + 1) >= precision) & (curve.thresholds > LEAST_PARENT_SCORE)
        least = min(curve.thresholds[is_enough].tolist(), default=least)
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
