"""Predictions beside the true labels, for one label each or for tags, and the figures that they give."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self, TypedDict

import numpy as np
from scipy.stats import binomtest
from sklearn.metrics import accuracy_score, f1_score, matthews_corrcoef, precision_recall_fscore_support

from ..data.examples import Examples
from ..memory.labels import Label
from ..memory.report import Figures
from .thresholds import Target, calibration_error, find_threshold


@dataclass(frozen=True)
class Outcomes(ABC):
    gold: np.ndarray  # [rows] class numbers, or for tags [rows, classes]
    predicted: np.ndarray  # the same
    probabilities: np.ndarray  # [rows] of the predicted class, or for tags [rows, classes]

    titles: ClassVar[dict[str, str]]  # what the report calls its main figures
    wrong_score_title: ClassVar[str]

    @classmethod
    @abstractmethod
    def of(cls, gold: np.ndarray, probabilities: np.ndarray, given: np.ndarray) -> Self:
        """Take [rows, classes] probabilities, and the labels that are given for them."""

    @property
    @abstractmethod
    def correct(self) -> np.ndarray: ...

    @property
    @abstractmethod
    def has_wrong_label(self) -> np.ndarray: ...

    @property
    @abstractmethod
    def scores(self) -> np.ndarray:
        """The highest threshold at which each row still gets a label."""

    @property
    @abstractmethod
    def wrong_scores(self) -> np.ndarray:
        """The highest threshold at which each row still gets a wrong label, or -1."""

    @property
    @abstractmethod
    def claims(self) -> tuple[np.ndarray, np.ndarray]:
        """The score of each label that is given, and whether it is right."""

    @abstractmethod
    def predicted_classes(self, row: int) -> list[int]: ...

    @abstractmethod
    def metrics(self) -> Figures: ...

    def figures(self) -> Figures:
        return {"rows": len(self.gold), **self.metrics(), "ece": calibration_error(*self.claims)}

    def intervals(self) -> Figures:
        return {"accuracy_interval": _binomial_interval(self.correct)}

    def confusions(self) -> Counter[tuple[int, int]]:
        """Count the rows by their true and their predicted class, where each row has one of each."""
        return Counter()

    def threshold_for(self, precision: float, answered: np.ndarray | None) -> Target:
        return find_threshold(self.scores, self.wrong_scores, float(precision), answered)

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
    def correct(self) -> np.ndarray:
        return self.gold == self.predicted

    @property
    def has_wrong_label(self) -> np.ndarray:
        return ~self.correct

    @property
    def scores(self) -> np.ndarray:
        return self.probabilities

    @property
    def wrong_scores(self) -> np.ndarray:
        return np.where(self.correct, -1.0, self.scores)

    @property
    def claims(self) -> tuple[np.ndarray, np.ndarray]:
        return self.scores, self.correct

    def predicted_classes(self, row: int) -> list[int]:
        return [int(self.predicted[row])]

    def metrics(self) -> Figures:
        predicted = self.predicted.tolist()
        gold = self.gold.tolist()
        return {
            "accuracy": accuracy(predicted, gold),
            "macro_f1": f1(predicted, gold),
            "matthews_correlation": matthews_correlation(predicted, gold),
        }

    def confusions(self) -> Counter[tuple[int, int]]:
        return Counter(zip(self.gold.tolist(), self.predicted.tolist(), strict=True))


class TagOutcomes(Outcomes):
    titles: ClassVar = {"micro_f1": "micro F1", "accuracy": "with exactly their tags"}
    wrong_score_title = "; the likeliest wrong tag"

    @classmethod
    def of(cls, gold: np.ndarray, probabilities: np.ndarray, given: np.ndarray) -> Self:
        return cls(gold.astype(bool), given, probabilities)

    @property
    def correct(self) -> np.ndarray:
        return (self.gold == self.predicted).all(1)

    @property
    def has_wrong_label(self) -> np.ndarray:
        return (self.predicted & ~self.gold).any(1)

    @property
    def scores(self) -> np.ndarray:
        return self.probabilities.max(1)

    @property
    def wrong_scores(self) -> np.ndarray:
        return self.probabilities.max(1, where=~self.gold, initial=-1.0)

    @property
    def claims(self) -> tuple[np.ndarray, np.ndarray]:
        return self.probabilities[self.predicted], self.gold[self.predicted]

    def predicted_classes(self, row: int) -> list[int]:
        return np.flatnonzero(self.predicted[row]).tolist()

    def metrics(self) -> Figures:
        """Ask for exactly a row's tags in `accuracy`, and take macro F1 over the tags that occur."""
        hits = (self.predicted & self.gold).sum(0)
        sizes = self.predicted.sum(0) + self.gold.sum(0)
        return {
            "accuracy": float(self.correct.mean()),
            "micro_f1": float(2 * hits.sum() / max(1, sizes.sum())),
            "macro_f1": float((2 * hits / np.maximum(1, sizes)).sum() / max(1, np.count_nonzero(sizes))),
        }

    def intervals(self) -> Figures:
        """Add a bootstrap interval of micro F1. It draws rows, since a row's tags go right or wrong together."""
        hits = (self.gold & self.predicted).sum(1)
        sizes = self.gold.sum(1) + self.predicted.sum(1)
        draws = np.random.default_rng(0).integers(len(hits), size=(1000, len(hits)))
        bounds = np.quantile(2 * hits[draws].sum(1) / np.maximum(1, sizes[draws].sum(1)), [0.025, 0.975])
        return {**super().intervals(), "micro_f1_interval": bounds.tolist()}

    def threshold_for(self, precision: float, answered: np.ndarray | None) -> Target:
        meaning = "A text counts as right if it gets no wrong tag."
        return {**super().threshold_for(precision, answered), "multi_label": True, "meaning": meaning}


class ClassFigures(TypedDict):
    label: Label
    rows: int
    precision: float
    recall: float
    f1: float


class SavedThreshold(TypedDict):
    """How the model's own threshold does on the unseen rows."""

    threshold: float | None
    stale: bool
    precision: float | None
    coverage: float


class Evaluation(Figures, total=False):
    """What `evaluate_model` returns. The figures at the top are of all rows."""

    data: str
    seen_rows: int
    unseen: Figures | None
    truncated_rows: int
    unfamiliar_rows: int
    classes: list[ClassFigures]
    saved_threshold: SavedThreshold
    target: Target
    method: str  # where the rows are the training data, how they were held out


@dataclass(frozen=True)
class Scored:
    """Labelled rows with their outcomes, and what else the model said of each."""

    examples: Examples
    classes: list[Label]  # the model's, then any that only the data has
    outcomes: Outcomes
    truncated: np.ndarray
    unfamiliar: np.ndarray
    unseen: np.ndarray  # false for rows that shaped the model or are in its memory

    def summary(self) -> Evaluation:
        columns = precision_recall_fscore_support(
            self.outcomes.gold, self.outcomes.predicted, labels=range(len(self.classes)), zero_division=0
        )
        return {
            "data": Path(self.examples.name).name,
            **self.outcomes.figures(),
            "seen_rows": int((~self.unseen).sum()),
            "unseen": self.outcomes.take(self.unseen).figures() if self.unseen.any() else None,
            "truncated_rows": int(self.truncated.sum()),
            "unfamiliar_rows": int(self.unfamiliar.sum()),
            "classes": [
                ClassFigures(
                    label=label, rows=int(rows), precision=float(precision), recall=float(recall), f1=float(f1)
                )
                for label, precision, recall, f1, rows in zip(self.classes, *columns, strict=True)
            ],
        }


def accuracy(predictions: list[int], references: list[int]) -> float:
    return float(accuracy_score(references, predictions))


def f1(predictions: list[int], references: list[int], average: str = "macro", pos_label: int = 1) -> float:
    return float(f1_score(references, predictions, average=average, pos_label=pos_label, zero_division=0))


def matthews_correlation(predictions: list[int], references: list[int]) -> float:
    return float(matthews_corrcoef(references, predictions)) if len({*references, *predictions}) > 1 else 0.0


def _binomial_interval(correct: np.ndarray) -> list[float]:
    return [float(bound) for bound in binomtest(int(correct.sum()), len(correct)).proportion_ci(0.95)]
