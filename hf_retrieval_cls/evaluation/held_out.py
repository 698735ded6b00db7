"""Scores of labelled rows that the model has not learned from, in a form that serves any temperature."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, logsumexp, stdtrit

from ..inference.readout import IMPOSSIBLE, Encoded, Logits, Readout
from ..memory.chunk_weights import pool_chunks
from ..memory.memory import Calibration, Memory
from .outcomes import LabelOutcomes, TagOutcomes

BLOCK = 128
_UNFAMILIAR_SHARE = 0.05
# Spread of a normal prior on log T. A trained prompt needs a T of about 6, and an untrained sentence encoder 0.5.
_PRIOR_SPREAD = 1.0
# With more classes, only a row's likeliest keep a logit each. The rest share so many, so cost does not follow classes.
_EXACT_CLASSES = 160
_GROUPS = 32
# The best threshold of a few rows is a lucky one, so the mean of those within this much F1 of it is taken.
_AS_GOOD = 0.01


@dataclass(frozen=True)
class HeldOutLabels:
    rows: np.ndarray  # [n] which of the caller's rows these are
    classes: np.ndarray  # [n, exact] the class of each of the first columns; column 0 is the gold class
    logits: np.ndarray  # [n, m, columns]
    log_sizes: np.ndarray  # [columns] of how many classes each stands for
    log_weights: np.ndarray  # [n, m]
    familiarity: np.ndarray  # [n]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def gold(self) -> np.ndarray:
        return self.classes[:, 0]

    def log_probabilities(self, temperature: float) -> np.ndarray:
        """[n, columns]. T acts inside the mixture, so that a score stays the weighted sum of the votes."""
        scaled = self.logits / temperature + self.log_sizes
        return logsumexp(self.log_weights[..., None] + scaled - logsumexp(scaled, -1, keepdims=True), 1)

    def outcomes(self, calibration: Calibration) -> LabelOutcomes:
        """A tie goes against the gold class."""
        exact = self.log_probabilities(calibration.temperature)[:, : self.classes.shape[1]]
        best = exact.shape[1] - 1 - exact[:, ::-1].argmax(1)
        return LabelOutcomes(self.gold, self.classes[np.arange(len(self)), best], np.exp(exact.max(1)))

    def calibration(self) -> Calibration:
        return Calibration(fit_temperature(self))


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
        predicted = np.zeros_like(self.gold)
        folds = np.arange(len(self)) % 5
        for fold in np.unique(folds):
            threshold = best_threshold(self._ranked(probabilities)[folds != fold], self.gold[folds != fold])
            predicted[folds == fold] = self._ranked(probabilities)[folds == fold] >= threshold
        return TagOutcomes(self.gold, predicted, probabilities)

    def calibration(self) -> Calibration:
        """Platt's method, with his smoothed targets and a normal prior on log T."""
        possible = self.logits.max(1) > IMPOSSIBLE / 2
        hits = self.gold.sum()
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


HeldOut = HeldOutLabels | HeldOutTags


def score_held_out(readout: Readout, memory: Memory, encoded: Encoded, gold: np.ndarray, rows: np.ndarray) -> HeldOut:
    """Texts that are in the memory are scored without themselves and their copies."""
    parts: list[HeldOut] = []
    for block in (slice(start, start + BLOCK) for start in range(0, len(gold), BLOCK)):
        found = readout.logits_without_own(memory, pool_chunks(memory, encoded[block], without_own=True))
        if memory.multi_label:
            parts.append(HeldOutTags(rows[block], gold[block], found.logits, found.log_weights, found.familiarity))
        else:
            parts.append(compact(found, gold[block], rows[block]))
    return joined(parts)


def joined(parts: Sequence[HeldOut]) -> HeldOut:
    arrays = {name: [getattr(part, name) for part in parts] for name in vars(parts[0]) if name != "log_sizes"}
    # A memory of very few examples gives fewer neighbors.
    width = max(part.log_weights.shape[1] for part in parts)
    for name, fill in (("logits", 0.0), ("log_weights", IMPOSSIBLE)):
        arrays[name] = [_widened(array, width, fill) for array in arrays[name]]
    return type(parts[0])(**vars(parts[0]) | {name: np.concatenate(each) for name, each in arrays.items()})


def compact(found: Logits, gold: np.ndarray, rows: np.ndarray) -> HeldOutLabels:
    rank = found.logits.mean(1)
    rank[np.arange(len(gold)), gold] = np.inf
    order = np.argsort(-rank, axis=1)
    logits = np.take_along_axis(found.logits, order[:, None], 2).astype(np.float64)
    exact = min(_EXACT_CLASSES, order.shape[1])
    starts = np.unique(np.concatenate([np.arange(exact), np.linspace(exact, order.shape[1], _GROUPS + 1).astype(int)]))
    sizes = np.diff(starts)
    means = np.add.reduceat(logits, starts[:-1], axis=2) / sizes
    return HeldOutLabels(rows, order[:, :exact], means, np.log(sizes), found.log_weights, found.familiarity)


def calibration_of(held: HeldOut, readout: str) -> Calibration:
    level = familiarity_threshold(held.familiarity) if np.isfinite(held.familiarity).all() else None
    return replace(held.calibration(), rows=len(held), familiarity_threshold=level, readout=readout)


def fit_temperature(held: HeldOutLabels) -> float:
    """The most probable T."""
    # The rule of succession: n rows that are all right still leave this chance that the next is wrong.
    doubt = 1 / (len(held) + 2)

    def cost(log_temperature: float) -> float:
        log_p = held.log_probabilities(math.exp(log_temperature))
        # Capped, so that one wrong label or a class without examples cannot set T alone.
        losses = (1 - doubt) * np.minimum(-log_p[:, 0], 20) + doubt * np.minimum(-logsumexp(log_p[:, 1:], 1), 1000)
        return float(losses.sum()) + log_temperature**2 / (2 * _PRIOR_SPREAD**2)

    return math.exp(minimize_scalar(cost, bounds=(-3, 3), method="bounded", options={"xatol": 1e-3}).x)


def familiarity_threshold(familiarity: np.ndarray) -> float:
    """The value that one familiar text in twenty falls under."""
    rows = len(familiarity)
    if rows * _UNFAMILIAR_SHARE >= 2:
        return float(np.quantile(familiarity, _UNFAMILIAR_SHARE, method="lower"))
    # Too few rows to count that far into the tail, so take a normal prediction bound.
    spread = familiarity.std(ddof=1) * math.sqrt(1 + 1 / rows)
    return float(familiarity.mean() + stdtrit(rows - 1, _UNFAMILIAR_SHARE) * spread)


def _widened(array: np.ndarray, width: int, fill: float) -> np.ndarray:
    padding = [(0, width - size if axis == 1 else 0) for axis, size in enumerate(array.shape)]
    return np.pad(array, padding, constant_values=fill)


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
