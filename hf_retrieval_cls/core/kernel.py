"""The kernel readout: ridge regression over the retrieved examples alone.

With unit keys, k(a, b) = exp(a.b - 1), and K among the m nearest, their weights are (K + ridge I)^-1 k(x). A class
scores the sum of its examples' weights. Nothing is fitted to the memory as a whole, so an edit takes effect at once.
"""

from dataclasses import dataclass

import numpy as np

from .caching import LastValue
from .errors import UsageError
from .interfaces import IMPOSSIBLE, Encoded, Evidence, Logits, Reading
from .memory import KernelSettings, Memory

RETRIEVED = 64
# Class scores lie between about 0 and 1. As logits they take this factor, so that a temperature of 1 is a fair start.
_SHARPNESS = 10.0


@dataclass(frozen=True)
class KernelSpace:
    """What is derived once from a version of the memory."""

    units: np.ndarray  # [n, hidden] keys of length 1
    labels: np.ndarray  # [n]
    counts: np.ndarray  # [classes]
    is_reference: np.ndarray  # [n] the rows that familiarity is measured against
    sums: np.ndarray  # [classes, hidden] of the units of those rows


@dataclass(frozen=True)
class Retrieved:
    """The nearest examples of each text. It serves any `ridge` and `balance`."""

    rows: np.ndarray  # [texts, m]; -1 where there is none
    labels: np.ndarray  # [texts, m]
    among: np.ndarray  # [texts, m, m] K
    to_text: np.ndarray  # [texts, m] k(x)
    counts: np.ndarray  # [texts, classes] the examples that the text may see
    cosines: np.ndarray  # [texts, n]
    familiarity: np.ndarray  # [texts]

    def weights(self, ridge: float) -> np.ndarray:
        system = self.among + ridge * np.eye(self.rows.shape[1])
        return np.linalg.solve(system, self.to_text[..., None])[..., 0]

    def contributions(self, weights: np.ndarray, balance: float) -> np.ndarray:
        """[texts, m] each example's part in its own class's score. An example of a large class counts for less."""
        usual = self.counts.sum(1, keepdims=True) / np.maximum(1, (self.counts > 0).sum(1, keepdims=True))
        sizes = np.take_along_axis(self.counts, self.labels, 1)
        return weights * (usual / np.maximum(sizes, 1)) ** balance

    def class_scores(self, contributions: np.ndarray) -> np.ndarray:
        """[texts, classes]. A class without examples cannot be predicted."""
        scores = np.where(self.counts > 0, 0.0, IMPOSSIBLE)
        np.add.at(scores, (np.arange(len(scores))[:, None], self.labels), contributions)
        return scores


@dataclass(frozen=True)
class Kernel:
    listed: int  # how many examples an explanation lists
    cache: LastValue[KernelSpace]
    reads_labels = True

    def read(self, memory: Memory, encoded: Encoded, *, explain: bool) -> Reading:
        found, contributions, scores = self._score(memory, encoded.keys, None)
        logits = _SHARPNESS * scores / memory.calibration.temperature
        probabilities = np.exp(logits - logits.max(1, keepdims=True))
        evidence = None
        if explain:
            evidence = Evidence(found.rows, contributions, None, found.cosines, found.cosines, self.listed)
        return Reading(probabilities / probabilities.sum(1, keepdims=True), found.familiarity, evidence)

    def logits(self, memory: Memory, keys: np.ndarray) -> np.ndarray:
        """[texts, classes], before calibration."""
        return _SHARPNESS * self._score(memory, keys, None)[2]

    def logits_without_own(self, memory: Memory, encoded: Encoded) -> Logits:
        found, _, scores = self._score(memory, encoded.keys, encoded.fingerprints)
        return Logits(np.zeros((len(scores), 1)), _SHARPNESS * scores[:, None], found.familiarity)

    def retrieve(self, memory: Memory, keys: np.ndarray, own: np.ndarray | None) -> Retrieved:
        """With `own` fingerprints, no text sees a copy of itself."""
        if not len(memory):
            raise UsageError(
                "The memory is empty, and this model classifies from it. Train the model, or add examples."
            )
        space = self.cache.get(memory, lambda: _space(memory))
        queries = _units(keys, memory.kernel)
        cosines, counts = queries @ space.units.T, np.tile(space.counts, (len(keys), 1))
        to_classes = queries @ _normalized(space.sums).T
        if own is not None:
            _leave_out(own[:, None] == memory.rows.fingerprints, space, queries, cosines, counts, to_classes)
        size = min(RETRIEVED, len(memory))
        rows = np.argpartition(cosines, -size, axis=1)[:, -size:]
        nearest = np.take_along_axis(cosines, rows, 1)
        # An example that may not be seen is cut off from the text and from the others, so its weight is 0.
        valid, neighbors = np.isfinite(nearest), space.units[rows]
        among = np.exp(neighbors @ neighbors.transpose(0, 2, 1) - 1) * (valid[:, :, None] & valid[:, None, :])
        closest = cosines.max(1, where=space.is_reference, initial=-1)
        familiarity = (closest + to_classes.max(1)) / 2
        return Retrieved(
            np.where(valid, rows, -1), space.labels[rows], among, np.exp(nearest - 1), counts, cosines, familiarity
        )

    def _score(
        self, memory: Memory, keys: np.ndarray, own: np.ndarray | None
    ) -> tuple[Retrieved, np.ndarray, np.ndarray]:
        found = self.retrieve(memory, keys, own)
        contributions = found.contributions(found.weights(memory.kernel.ridge), memory.kernel.balance)
        return found, contributions, found.class_scores(contributions)


def _space(memory: Memory) -> KernelSpace:
    units, labels = _units(memory.rows.keys, memory.kernel), memory.label_indices
    # A class's name is like many texts that do not belong to it, and an unlabelled text may belong to none.
    is_reference = np.array([example.kind in ("example", "description") for example in memory.examples])
    if not is_reference.any():
        is_reference = ~is_reference
    sums = np.zeros((len(memory.classes), units.shape[1]), np.float32)
    np.add.at(sums, labels[is_reference], units[is_reference])
    return KernelSpace(units, labels, np.bincount(labels, minlength=len(sums)), is_reference, sums)


def _leave_out(
    is_own: np.ndarray,
    space: KernelSpace,
    queries: np.ndarray,
    cosines: np.ndarray,
    counts: np.ndarray,
    to_classes: np.ndarray,
) -> None:
    """Take each text's copies out of the last three arrays."""
    cosines[is_own] = -np.inf
    for text in np.flatnonzero(is_own.any(1)):
        rows = np.flatnonzero(is_own[text])
        np.subtract.at(counts[text], space.labels[rows], 1)
        rows = rows[space.is_reference[rows]]
        for label in np.unique(space.labels[rows]):
            rest = space.sums[label] - space.units[rows[space.labels[rows] == label]].sum(0)
            to_classes[text, label] = queries[text] @ _normalized(rest)


def _units(keys: np.ndarray, settings: KernelSettings) -> np.ndarray:
    return _normalized(keys - np.array(settings.center, np.float32) if settings.center else keys)


def _normalized(vectors: np.ndarray) -> np.ndarray:
    # What rounding leaves of an empty sum stays short.
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-4)
