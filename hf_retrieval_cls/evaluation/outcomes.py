"""Predictions beside the true labels, for one label each or for tags."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.stats import binomtest
from sklearn.metrics import accuracy_score, f1_score, matthews_corrcoef

from ..support.formats import JsonObject
from .thresholds import calibration_error, find_threshold


@dataclass(frozen=True)
class LabelOutcomes:
    gold: np.ndarray  # [rows]
    predicted: np.ndarray
    scores: np.ndarray

    @property
    def correct(self) -> np.ndarray:
        return self.gold == self.predicted

    @property
    def claims(self) -> tuple[np.ndarray, np.ndarray]:
        """The score of each label that is given, and whether it is right."""
        return self.scores, self.correct

    @property
    def wrong_scores(self) -> np.ndarray:
        """[rows] the highest threshold at which a row still gets a wrong label."""
        return np.where(self.correct, -1.0, self.scores)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.gold[rows], self.predicted[rows], self.scores[rows])

    def classes_of(self, row: int) -> tuple[list[int], list[int]]:
        """The true ones and the predicted ones."""
        return [int(self.gold[row])], [int(self.predicted[row])]

    def figures(self) -> JsonObject:
        return {**classification_metrics(self.predicted, self.gold), "ece": calibration_error(*self.claims)}

    def intervals(self) -> JsonObject:
        return {"accuracy_interval": _binomial_interval(self.correct)}


@dataclass(frozen=True)
class TagOutcomes:
    gold: np.ndarray  # [rows, classes]
    predicted: np.ndarray
    probabilities: np.ndarray

    @property
    def correct(self) -> np.ndarray:
        return (self.gold == self.predicted).all(1)

    @property
    def scores(self) -> np.ndarray:
        return self.probabilities.max(1)

    @property
    def claims(self) -> tuple[np.ndarray, np.ndarray]:
        return self.probabilities[self.predicted], self.gold[self.predicted]

    @property
    def wrong_scores(self) -> np.ndarray:
        return self.probabilities.max(1, where=~self.gold, initial=-1.0)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.gold[rows], self.predicted[rows], self.probabilities[rows])

    def classes_of(self, row: int) -> tuple[list[int], list[int]]:
        return np.flatnonzero(self.gold[row]).tolist(), np.flatnonzero(self.predicted[row]).tolist()

    def figures(self) -> JsonObject:
        return {**tag_metrics(self.predicted, self.gold), "ece": calibration_error(*self.claims)}

    def intervals(self) -> JsonObject:
        """That of micro F1 is a bootstrap over rows, since a row's tags go right or wrong together."""
        hits = (self.gold & self.predicted).sum(1)
        sizes = self.gold.sum(1) + self.predicted.sum(1)
        draws = np.random.default_rng(0).integers(len(hits), size=(1000, len(hits)))
        bounds = np.quantile(2 * hits[draws].sum(1) / np.maximum(1, sizes[draws].sum(1)), [0.025, 0.975])
        return {"accuracy_interval": _binomial_interval(self.correct), "micro_f1_interval": bounds.tolist()}


Outcomes = LabelOutcomes | TagOutcomes


def threshold_of(outcomes: Outcomes, target: float, answered: np.ndarray | None) -> JsonObject:
    """For tags, the precision is the share of tagged texts that get no wrong tag."""
    found = find_threshold(outcomes.scores, outcomes.wrong_scores, target, answered)
    return found | {"multi_label": True} if isinstance(outcomes, TagOutcomes) else found


def _binomial_interval(correct: np.ndarray) -> list[float]:
    return [float(bound) for bound in binomtest(int(correct.sum()), len(correct)).proportion_ci(0.95)]


def accuracy(predictions: list[int], references: list[int]) -> float:
    return float(accuracy_score(references, predictions))


def f1(predictions: list[int], references: list[int], average: str = "macro", pos_label: int = 1) -> float:
    return float(f1_score(references, predictions, average=average, pos_label=pos_label, zero_division=0))


def matthews_correlation(predictions: list[int], references: list[int]) -> float:
    return float(matthews_corrcoef(references, predictions)) if len({*references, *predictions}) > 1 else 0.0


def classification_metrics(predictions: Iterable[int], references: Iterable[int]) -> dict[str, float]:
    both = list(predictions), list(references)
    return {"accuracy": accuracy(*both), "macro_f1": f1(*both), "matthews_correlation": matthews_correlation(*both)}


def tag_metrics(predicted: np.ndarray, gold: np.ndarray) -> dict[str, float]:
    """Of two [rows, classes] matrices. `accuracy` asks for exactly a row's tags; macro F1 is over those that occur."""
    hits = (predicted & gold).sum(0)
    sizes = predicted.sum(0) + gold.sum(0)
    return {
        "accuracy": float((predicted == gold).all(1).mean()),
        "micro_f1": float(2 * hits.sum() / max(1, sizes.sum())),
        "macro_f1": float((2 * hits / np.maximum(1, sizes)).sum() / max(1, np.count_nonzero(sizes))),
    }
