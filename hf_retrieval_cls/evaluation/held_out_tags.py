"""Held-out scores of tags: their calibration, and the threshold from which a tag is given."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from ..core.interfaces import IMPOSSIBLE
from ..core.memory import Calibration
from .outcomes import TagOutcomes

# The best threshold of a few rows is a lucky one, so the mean of those within this much F1 of it is taken.
_AS_GOOD = 0.01


@dataclass(frozen=True)
class HeldOutTags:
    rows: np.ndarray  # [n] which of the caller's rows these are
    gold: np.ndarray  # [n, classes]
    logits: np.ndarray  # [n, m, classes]
    log_weights: np.ndarray  # [n, m]
    familiarity: np.ndarray  # [n]

    def __len__(self) -> int:
        return len(self.rows)

    def probabilities(self, temperature: float, offset: float) -> np.ndarray:
        return np.einsum("nm,nmc->nc", np.exp(self.log_weights), expit(self.logits / temperature + offset))

    def outcomes(self, calibration: Calibration) -> TagOutcomes:
        """Each fifth of the rows is tagged at the threshold that the others give, so that it flatters no figure."""
        probabilities = self.probabilities(calibration.temperature, calibration.offset)
        predicted, folds = np.zeros_like(self.gold), np.arange(len(self)) % 5
        for fold in np.unique(folds):
            threshold = best_threshold(self._ranked(probabilities)[folds != fold], self.gold[folds != fold])
            predicted[folds == fold] = self._ranked(probabilities)[folds == fold] >= threshold
        return TagOutcomes(self.gold, predicted, probabilities)

    def calibration(self) -> Calibration:
        """Platt's method, with his smoothed targets and a normal prior on log T."""
        possible, hits = self.logits.max(1) > IMPOSSIBLE / 2, self.gold.sum()
        targets = np.where(self.gold, (hits + 1) / (hits + 2), 1 / (self.gold.size - hits + 2))[possible]

        def cost(settings: Sequence[float]) -> float:
            found = self.probabilities(np.exp(settings[0]), settings[1])[possible].clip(1e-12, 1 - 1e-12)
            return float(settings[0] ** 2 / 2 - (targets * np.log(found) + (1 - targets) * np.log1p(-found)).sum())

        log_temperature, offset = minimize(cost, [0.0, 0.0], bounds=[(-3, 3), (-20, 20)]).x.tolist()
        temperature = float(np.exp(log_temperature))
        threshold = best_threshold(self._ranked(self.probabilities(temperature, offset)), self.gold)
        return Calibration(temperature, offset=offset, tag_threshold=threshold)

    def _ranked(self, probabilities: np.ndarray) -> np.ndarray:
        return with_one_sure(probabilities) if self.gold.any(1).all() else probabilities


def with_one_sure(scores: np.ndarray) -> np.ndarray:
    """Where every text has a tag, its likeliest is given at any threshold."""
    return np.where(np.arange(scores.shape[1]) == scores.argmax(1)[:, None], np.inf, scores)


def best_threshold(probabilities: np.ndarray, gold: np.ndarray) -> float:
    """For micro F1."""
    candidates = np.linspace(0.02, 0.98, 49)
    f1 = micro_f1_at(candidates, probabilities, gold)
    return float(candidates[f1 >= f1.max() - _AS_GOOD].mean())


def micro_f1_at(thresholds: np.ndarray, scores: np.ndarray, gold: np.ndarray) -> np.ndarray:
    given, hits = (some.size - np.searchsorted(np.sort(some, axis=None), thresholds) for some in (scores, scores[gold]))
    return 2 * hits / np.maximum(1, given + gold.sum())
