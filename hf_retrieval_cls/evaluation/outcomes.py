"""The answers that labelled rows got, and the figures that those give."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from ..memory.report import Figures
from .thresholds import Target, binomial_interval, find_threshold

_BINS = 10


@dataclass(frozen=True)
class Outcomes(ABC):
    gold: np.ndarray  # [rows] class numbers, or for tags [rows, classes]
    predicted: np.ndarray  # the same
    probabilities: np.ndarray  # [rows] of the predicted class, or for tags [rows, classes]

    titles: ClassVar[dict[str, str]]  # what the report calls its main figures
    wrong_score_title: ClassVar[str]
    meaning_of_right: ClassVar[str] = ""  # where that needs saying

    @classmethod
    @abstractmethod
    def of(cls, gold: np.ndarray, probabilities: np.ndarray, given: np.ndarray) -> Self:
        """Take [rows, classes] probabilities, and the labels that are given for them."""

    @property
    @abstractmethod
    def _candidates(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return three [rows, labels] arrays: each possible label's score, whether it is given, and if it is true."""

    @abstractmethod
    def predicted_classes(self, row: int) -> list[int]: ...

    @abstractmethod
    def withholding(self, least: np.ndarray, is_refused: np.ndarray) -> Self:
        """Give a score of 0 to each label under its class's `least` score, and to all labels of the refused rows."""

    @abstractmethod
    def class_counts(self, classes: int) -> np.ndarray:
        """Count, in [3, classes], the rows that rightly get each class, all that get it, and all that have it."""

    @abstractmethod
    def metrics(self) -> Figures: ...

    @property
    def correct(self) -> np.ndarray:
        _, is_given, is_true = self._candidates
        return (is_given == is_true).all(1)

    @property
    def has_wrong_label(self) -> np.ndarray:
        _, is_given, is_true = self._candidates
        return (is_given & ~is_true).any(1)

    @property
    def scores(self) -> np.ndarray:
        """The highest threshold at which each row still gets a label."""
        scores, _, _ = self._candidates
        return scores.max(1)

    @property
    def wrong_scores(self) -> np.ndarray:
        """The highest threshold at which each row still gets a wrong label, or -1."""
        scores, _, is_true = self._candidates
        return scores.max(1, where=~is_true, initial=-1.0)

    @property
    def claims(self) -> tuple[np.ndarray, np.ndarray]:
        """The score of each label that is given, and whether it is right."""
        scores, is_given, is_true = self._candidates
        return scores[is_given], is_true[is_given]

    def figures(self) -> Figures:
        return {"rows": len(self.gold), **self.metrics(), "ece": calibration_error(*self.claims)}

    def intervals(self) -> Figures:
        return {"accuracy_interval": binomial_interval(int(self.correct.sum()), len(self.gold))}

    def confusions(self) -> Counter[tuple[int, int]]:
        """Count the rows by their true and their predicted class, where each row has one of each."""
        return Counter()

    def threshold_for(self, precision: float, on: str = "examples") -> Target:
        return find_threshold(self.scores, self.wrong_scores, float(precision), on)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.gold[rows], self.predicted[rows], self.probabilities[rows])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in vars(parts[0])})


class LabelOutcomes(Outcomes):
    """Each row is judged by its likeliest class, whatever the threshold."""

    titles: ClassVar = {"accuracy": "accuracy"}
    wrong_score_title = ""

    @classmethod
    def of(cls, gold: np.ndarray, probabilities: np.ndarray, given: np.ndarray) -> Self:
        return cls(gold, probabilities.argmax(1), probabilities.max(1))

    @property
    def _candidates(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        is_true = (self.gold == self.predicted)[:, None]
        return self.probabilities[:, None], np.ones_like(is_true), is_true

    def predicted_classes(self, row: int) -> list[int]:
        return [int(self.predicted[row])]

    def withholding(self, least: np.ndarray, is_refused: np.ndarray) -> Self:
        return replace(self, probabilities=self.probabilities * ((self.scores >= least[self.predicted]) & ~is_refused))

    def class_counts(self, classes: int) -> np.ndarray:
        columns = (self.gold[self.correct], self.predicted, self.gold)
        return np.stack([np.bincount(column, minlength=classes) for column in columns])

    def metrics(self) -> Figures:
        counts = self.class_counts(int(max(self.gold.max(), self.predicted.max())) + 1)
        hits, predicted, gold = counts.astype(float)
        rows = len(self.gold)
        covariance = hits.sum() * rows - predicted @ gold
        variances = (rows**2 - predicted @ predicted) * (rows**2 - gold @ gold)
        return {
            "accuracy": float(self.correct.mean()),
            "macro_f1": _macro_f1(counts),
            "matthews_correlation": float(covariance / np.sqrt(variances)) if variances else 0.0,
        }

    def confusions(self) -> Counter[tuple[int, int]]:
        return Counter(zip(self.gold.tolist(), self.predicted.tolist(), strict=True))


class TagOutcomes(Outcomes):
    titles: ClassVar = {"micro_f1": "micro F1", "accuracy": "with exactly their tags"}
    wrong_score_title = "; the likeliest wrong tag"
    meaning_of_right = "A text counts as right if it gets no wrong tag."

    @classmethod
    def of(cls, gold: np.ndarray, probabilities: np.ndarray, given: np.ndarray) -> Self:
        return cls(gold.astype(bool), given, probabilities)

    @property
    def _candidates(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.probabilities, self.predicted, self.gold

    def predicted_classes(self, row: int) -> list[int]:
        return np.flatnonzero(self.predicted[row]).tolist()

    def withholding(self, least: np.ndarray, is_refused: np.ndarray) -> Self:
        return replace(self, probabilities=self.probabilities * ((self.probabilities >= least) & ~is_refused[:, None]))

    def class_counts(self, classes: int) -> np.ndarray:
        return np.stack([self.gold & self.predicted, self.predicted, self.gold]).sum(1)

    def metrics(self) -> Figures:
        """Ask for exactly a row's tags in `accuracy`."""
        counts = self.class_counts(self.gold.shape[1])
        return {
            "accuracy": float(self.correct.mean()),
            "micro_f1": float(2 * counts[0].sum() / max(1, counts[1:].sum())),
            "macro_f1": _macro_f1(counts),
        }

    def intervals(self) -> Figures:
        """Add a Bayesian bootstrap of micro F1. It weighs rows, since a row's tags go right or wrong together.

        One more row joins them, all wrong for the lower bound and all right for the upper. A few flawless rows thus
        prove little, and with one tag each this is the Clopper-Pearson interval.
        """
        sizes = self.gold.sum(1) + self.predicted.sum(1)
        weights = np.random.default_rng(0).exponential(size=(2000, len(sizes) + 1))
        hits = weights[:, 1:] @ (2 * (self.gold & self.predicted).sum(1))
        extra = weights[:, 0] * max(2, sizes.mean())
        totals = weights[:, 1:] @ sizes + extra
        bounds = [float(np.quantile(hits / totals, 0.025)), float(np.quantile((hits + extra) / totals, 0.975))]
        f1 = self.metrics()["micro_f1"]
        return {**super().intervals(), "micro_f1_interval": [min(bounds[0], f1), max(bounds[1], f1)]}

    def threshold_for(self, precision: float, on: str = "examples") -> Target:
        return {**super().threshold_for(precision, on), "multi_label": True, "meaning": self.meaning_of_right}


def _macro_f1(counts: np.ndarray) -> float:
    """Average F1 over the classes that occur."""
    sizes = counts[1] + counts[2]
    return float((2 * counts[0] / np.maximum(1, sizes)).sum() / max(1, np.count_nonzero(sizes)))


def reliability(scores: np.ndarray, correct: np.ndarray) -> list[tuple[int, float, float]]:
    """Return the rows, the mean score and the accuracy of each non-empty bin of equal width."""
    bins = np.clip(np.ceil(scores * _BINS).astype(int) - 1, 0, _BINS - 1)
    return [
        (int((bins == b).sum()), float(scores[bins == b].mean()), float(correct[bins == b].mean()))
        for b in np.unique(bins)
    ]


def calibration_error(scores: np.ndarray, correct: np.ndarray) -> float:
    gaps = [rows * abs(score - accuracy) for rows, score, accuracy in reliability(scores, correct)]
    return sum(gaps) / max(1, len(scores))
