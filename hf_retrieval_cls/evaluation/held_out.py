"""Scores of labelled rows that the model has not learned from, in a form that serves any calibration."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from ..inference.readouts import FEW_CLASSES, IMPOSSIBLE, Block, Logits
from ..inference.scorer import Scorer
from ..memory.labels import Groups, Tags, one_per_group
from ..memory.memory import Calibration, Memory
from ..memory.rows import Encoded
from .outcomes import LabelOutcomes, Outcomes, TagOutcomes
from .thresholds import scipy

_UNFAMILIAR_SHARE = 0.05
# Spread of a normal prior on log T. A trained prompt needs a T of about 6, and an untrained sentence encoder 0.5.
_PRIOR_SPREAD = 1.0
# The same for what joins the logit of "none of these".
_NONE_SPREAD = 3.0
# With more classes, only a row's likeliest keep a logit each. The rest share so many, so cost does not follow classes.
_EXACT_CLASSES = 160
_GROUPS = 32
# The best tag threshold of a few rows is a lucky one, so the mean of those within this much F1 of it is taken.
_AS_GOOD = 0.01
# A class this small gives up no example to even the classes out, since it would then hardly compete.
_LEAST_LEFT = 2


@dataclass(frozen=True)
class HeldOut(ABC):
    rows: np.ndarray  # [n] which of the caller's rows these are
    gold: np.ndarray  # [n] class numbers, or for tags [n, classes]
    logits: np.ndarray  # [n, m, columns]
    log_weights: np.ndarray  # [n, m]
    familiarity: np.ndarray  # [n]

    outcomes_type: ClassVar[type[Outcomes]]

    def __len__(self) -> int:
        return len(self.rows)

    @classmethod
    @abstractmethod
    def of(cls, memory: Memory, found: Logits, gold: np.ndarray, rows: np.ndarray) -> Self: ...

    @staticmethod
    @abstractmethod
    def reduce(logits: np.ndarray) -> np.ndarray:
        """Reduce [texts, classes] logits to what `merits` needs."""

    @staticmethod
    @abstractmethod
    def merits(reduced: np.ndarray, gold: np.ndarray) -> np.ndarray:
        """Return each row's share in the figure by which a readout's settings are compared."""

    @abstractmethod
    def outcomes(self, calibration: Calibration) -> Outcomes: ...

    @abstractmethod
    def class_probabilities(self, calibration: Calibration, classes: int) -> np.ndarray:
        """Return [n, classes]. With very many classes, a row's least likely ones get 0."""

    @abstractmethod
    def calibration(self, *, is_traffic: bool = False) -> Calibration:
        """Fit it to these rows. Only a sample of the traffic can show the share of "none of these"."""


@dataclass(frozen=True)
class HeldOutLabels(HeldOut):
    classes: np.ndarray  # [n, exact] the class of each of the first columns; column 0 is the gold class
    log_sizes: tuple[float, ...]  # of how many classes each column stands for
    is_none: np.ndarray  # [n, columns] marks the column of "none of these"

    outcomes_type = LabelOutcomes

    @classmethod
    def of(cls, memory: Memory, found: Logits, gold: np.ndarray, rows: np.ndarray) -> Self:
        rank = found.logits.mean(1)
        rank[:, memory.is_none] = -IMPOSSIBLE  # so that it has a column of its own
        rank[np.arange(len(gold)), gold] = np.inf
        order = np.argsort(-rank, axis=1)
        logits = np.take_along_axis(found.logits, order[:, None], 2).astype(np.float64)
        exact = min(_EXACT_CLASSES, order.shape[1])
        group_starts = np.linspace(exact, order.shape[1], _GROUPS + 1).astype(int)
        starts = np.unique(np.concatenate([np.arange(exact), group_starts]))
        sizes = np.diff(starts)
        means = np.add.reduceat(logits, starts[:-1], axis=2) / sizes
        is_none = memory.is_none[order[:, starts[:-1]]]
        log_sizes = tuple(np.log(sizes))
        return cls(rows, gold, means, found.log_weights, found.familiarity, order[:, :exact], log_sizes, is_none)

    @staticmethod
    def reduce(logits: np.ndarray) -> np.ndarray:
        return logits.argmax(1)

    @staticmethod
    def merits(reduced: np.ndarray, gold: np.ndarray) -> np.ndarray:
        """Share out the mean of accuracy and mean recall, so that neither large nor small classes decide alone."""
        counts = np.bincount(gold)
        return (reduced == gold) * (1 / len(gold) + 1 / (counts[gold] * np.count_nonzero(counts))) / 2

    def log_probabilities(self, temperature: float, none_offset: float = 0.0) -> np.ndarray:
        """Return [n, columns]. T acts inside the mixture, so that a score stays the weighted sum of the votes."""
        scaled = self.logits / temperature + (np.array(self.log_sizes) + none_offset * self.is_none)[:, None]
        return _log_sum_exp((self.log_weights - _log_sum_exp(scaled, 2))[..., None] + scaled, 1)

    def outcomes(self, calibration: Calibration) -> LabelOutcomes:
        exact = self.log_probabilities(calibration.temperature, calibration.none_offset)[:, : self.classes.shape[1]]
        best = exact.shape[1] - 1 - exact[:, ::-1].argmax(1)  # a tie goes against the gold class
        return LabelOutcomes(self.gold, self.classes[np.arange(len(self)), best], np.exp(exact.max(1)))

    def class_probabilities(self, calibration: Calibration, classes: int) -> np.ndarray:
        exact = self.log_probabilities(calibration.temperature, calibration.none_offset)[:, : self.classes.shape[1]]
        probabilities = np.zeros((len(self), classes))
        np.put_along_axis(probabilities, self.classes, np.exp(exact), 1)
        return probabilities

    def calibration(self, *, is_traffic: bool = False) -> Calibration:
        """Find the most probable temperature, and with it the offset of "none of these"."""
        # The rule of succession: n rows that are all right still leave this chance that the next is wrong.
        doubt = 1 / (len(self) + 2)
        fits_offset = is_traffic and self.is_none.any()
        spreads = np.array([_PRIOR_SPREAD, _NONE_SPREAD] if fits_offset else [_PRIOR_SPREAD])

        def cost(settings: np.ndarray) -> float:
            log_p = self.log_probabilities(math.exp(settings[0]), *settings[1:])
            # Capped, so that one wrong label or a class without examples cannot set T alone.
            if_right = np.minimum(-log_p[:, 0], 20)
            if_wrong = np.minimum(-_log_sum_exp(log_p[:, 1:], 1), 1000)
            return float(((1 - doubt) * if_right + doubt * if_wrong).sum() + np.square(settings / spreads).sum() / 2)

        log_temperature, *offset = minimize(cost, (3 * spreads).tolist())
        level = _familiarity_threshold(self.familiarity[~self.is_none[:, 0]])
        none_offset = offset[0] if offset else 0.0
        return Calibration(math.exp(log_temperature), len(self), familiarity_threshold=level, none_offset=none_offset)


@dataclass(frozen=True)
class HeldOutTags(HeldOut):
    at_least_one: bool
    groups: Groups

    outcomes_type = TagOutcomes

    @classmethod
    def of(cls, memory: Memory, found: Logits, gold: np.ndarray, rows: np.ndarray) -> Self:
        return cls(
            rows, gold, found.logits, found.log_weights, found.familiarity, memory.is_always_tagged, memory.groups
        )

    @staticmethod
    def reduce(logits: np.ndarray) -> np.ndarray:
        return logits.astype(np.float32)

    @staticmethod
    def merits(reduced: np.ndarray, gold: np.ndarray) -> np.ndarray:
        """Return each row's own F1, at the threshold that suits these logits."""
        thresholds = np.linspace(-4, 4, 81)
        predicted = reduced >= thresholds[_micro_f1_at(thresholds, reduced, gold).argmax()]
        return 2 * (predicted & gold).sum(1) / np.maximum(1, predicted.sum(1) + gold.sum(1))

    def probabilities(self, temperature: float, offset: float) -> np.ndarray:
        votes = Tags().probabilities(self.logits / temperature + offset)
        return np.einsum("nm,nmc->nc", np.exp(self.log_weights), votes)

    def class_probabilities(self, calibration: Calibration, classes: int) -> np.ndarray:
        return self.probabilities(calibration.temperature, calibration.offset)

    def outcomes(self, calibration: Calibration) -> TagOutcomes:
        """Tag each fifth of the rows at the threshold that the others give, so that it flatters no figure."""
        probabilities = self.probabilities(calibration.temperature, calibration.offset)
        predicted = np.zeros_like(self.gold)
        folds = np.arange(len(self)) % 5
        for fold in np.unique(folds):
            tested = folds == fold
            threshold = _best_threshold(self._ranked(probabilities[~tested]), self.gold[~tested])
            predicted[tested] = self._given(probabilities[tested], threshold)
        return TagOutcomes(self.gold, predicted, probabilities)

    def calibration(self, *, is_traffic: bool = False) -> Calibration:
        """Use Platt's method, with his smoothed targets and a normal prior on log T."""
        possible = self.logits.max(1) > IMPOSSIBLE / 2
        hits = self.gold.sum()
        targets = np.where(self.gold, (hits + 1) / (hits + 2), 1 / (self.gold.size - hits + 2))[possible]

        def cost(settings: np.ndarray) -> float:
            found = self.probabilities(np.exp(settings[0]), settings[1])[possible].clip(1e-12, 1 - 1e-12)
            return float(settings[0] ** 2 / 2 - (targets * np.log(found) + (1 - targets) * np.log1p(-found)).sum())

        log_temperature, offset = minimize(cost, [3, 20])
        temperature = float(np.exp(log_temperature))
        threshold = _best_threshold(self._ranked(self.probabilities(temperature, offset)), self.gold)
        level = _familiarity_threshold(self.familiarity)
        return Calibration(temperature, len(self), familiarity_threshold=level, offset=offset, tag_threshold=threshold)

    def _given(self, probabilities: np.ndarray, threshold: float) -> np.ndarray:
        given = Tags().given(probabilities, threshold, self.at_least_one)
        return one_per_group(given, probabilities, self.groups, is_forced=True)

    def _ranked(self, probabilities: np.ndarray) -> np.ndarray:
        """Put the tags that are given at any threshold above all others, and those given at none below them."""
        possible = np.where(self._given(probabilities, 0.0), probabilities, -np.inf)
        return np.where(self._given(probabilities, np.inf), np.inf, possible)


def held_out_type(multi_label: bool) -> type[HeldOut]:
    return HeldOutTags if multi_label else HeldOutLabels


def score_held_out(scorer: Scorer, encoded: Encoded, gold: np.ndarray, rows: np.ndarray) -> HeldOut:
    """Score labelled texts. Any that is in the memory is left out of it meanwhile."""
    kind = held_out_type(scorer.memory.multi_label)
    parts = []
    start = 0
    for block in held_out_blocks(scorer, encoded):
        own = slice(start, start + len(block.encoded))
        parts.append(kind.of(scorer.memory, scorer.readout.logits(scorer.memory, block), gold[own], rows[own]))
        start = own.stop
    return join_held_out(parts)


def held_out_blocks(scorer: Scorer, encoded: Encoded) -> Iterator[Block]:
    """Hide each text's copies from it. Among few classes with centred keys, hide one example of each other class too.

    Keys that were centred on a row add up to its opposite without it, and the kernel then magnifies the small lead in
    size of the other classes. At five examples per class, that alone can take ten points off an estimate.
    """
    memory = scorer.memory
    is_centring = np.array([example.kind == "example" and example.source == "person" for example in memory.examples])
    needs_evening = bool(memory.kernel.views.means) and len(memory.classes) <= FEW_CLASSES
    members = [rows[is_centring[rows]] for rows in memory.members] if needs_evening and len(memory) else []
    for block in scorer.blocks(encoded, leave_out=True):
        assert block.hidden is not None
        for hidden, fingerprint in zip(block.hidden, block.encoded.fingerprints.tolist(), strict=True):
            if members and (hidden & is_centring).any():
                for rows in members:
                    if len(rows) > _LEAST_LEFT and not hidden[rows].any():
                        hidden[rows[fingerprint % len(rows)]] = True
        yield block


def join_held_out(parts: Sequence[HeldOut]) -> HeldOut:
    # A memory of very few examples gives fewer neighbors.
    width = max(part.log_weights.shape[1] for part in parts)
    widened = []
    for part in parts:
        missing = width - part.log_weights.shape[1]
        logits = np.pad(part.logits, [(0, 0), (0, missing), (0, 0)])
        log_weights = np.pad(part.log_weights, [(0, 0), (0, missing)], constant_values=IMPOSSIBLE)
        widened.append(replace(part, logits=logits, log_weights=log_weights))
    names = [name for name, value in vars(parts[0]).items() if isinstance(value, np.ndarray)]
    return replace(parts[0], **{name: np.concatenate([getattr(part, name) for part in widened]) for name in names})


def without_copies(memory: Memory, fingerprints: np.ndarray) -> Memory:
    """Leave these texts out for good, where one text's scores are not all that depends on it."""
    return memory.with_rows(np.flatnonzero(~memory.copies_of(fingerprints).any(0)))


def was_shaped_by(memory: Memory, fingerprints: np.ndarray) -> np.ndarray:
    """Mark the texts that chose, trained or searched the model."""
    shaping = [known for use, known in memory.used.items() if use != "calibrating"]
    return np.isin(fingerprints, np.concatenate([fingerprints[:0], *shaping]))


def _log_sum_exp(values: np.ndarray, axis: int) -> np.ndarray:
    top = values.max(axis, keepdims=True)
    return np.log(np.exp(values - top).sum(axis)) + top.squeeze(axis)


def minimize(cost: Callable[[np.ndarray], float], limits: Sequence[float]) -> list[float]:
    """Find the cheapest point within `limits` of the origin. The costs have kinks, so no gradient is used."""
    size = len(limits)

    def within(point: np.ndarray) -> np.ndarray:
        return np.clip(point, np.negative(limits), limits)

    def walled(point: np.ndarray) -> float:
        # With SciPy's own bounds the simplex collapses at a limit, even where the best point is just inside.
        return cost(within(point)) + np.abs(point - within(point)).sum()

    options = {"initial_simplex": np.vstack([np.zeros(size), np.eye(size)]), "xatol": 5e-4, "fatol": np.inf}
    return within(scipy("optimize").minimize(walled, np.zeros(size), method="Nelder-Mead", options=options).x).tolist()


def _familiarity_threshold(familiarity: np.ndarray) -> float | None:
    """Find the value that one familiar text in twenty falls under."""
    rows = len(familiarity)
    if rows < 2 or not np.isfinite(familiarity).all():
        return None
    if rows * _UNFAMILIAR_SHARE >= 2:
        return float(np.quantile(familiarity, _UNFAMILIAR_SHARE, method="lower"))
    # Too few rows to count that far into the tail, so take a normal prediction bound.
    spread = familiarity.std(ddof=1) * math.sqrt(1 + 1 / rows)
    return float(familiarity.mean() + scipy("special").stdtrit(rows - 1, _UNFAMILIAR_SHARE) * spread)


def _best_threshold(probabilities: np.ndarray, gold: np.ndarray) -> float:
    """Find the tag threshold with the best micro F1."""
    candidates = np.linspace(0.02, 0.98, 49)
    f1 = _micro_f1_at(candidates, probabilities, gold)
    return float(candidates[f1 >= f1.max() - _AS_GOOD].mean())


def _micro_f1_at(thresholds: np.ndarray, scores: np.ndarray, gold: np.ndarray) -> np.ndarray:
    given = scores.size - np.searchsorted(np.sort(scores, axis=None), thresholds)
    hits = gold.sum() - np.searchsorted(np.sort(scores[gold]), thresholds)
    return 2 * hits / np.maximum(1, given + gold.sum())
