"""The kernel readout: ridge regression over the retrieved examples alone.

With unit keys, k(a, b) = exp(a.b - 1), and K among the m nearest, their weights are (K + ridge I)^-1 k(x). A class
scores the sum of its examples' weights. Nothing is fitted to the memory as a whole, so an edit takes effect at once.
"""

from dataclasses import dataclass

import numpy as np

from ..memory.memory import Memory, unit_vectors
from ..support.caching import LastValue
from ..support.errors import UsageError
from .readout import IMPOSSIBLE, Encoded, Evidence, Logits, Reading

# A text with several tags lies between as many neighborhoods.
RETRIEVED = 64
RETRIEVED_FOR_TAGS = 256
# Class scores lie between about 0 and 1. As logits they take this factor, so that a temperature of 1 is a fair start.
_SHARPNESS = 10.0
# The score at which a tag is as likely as not, before calibration.
_EVEN_ODDS = 0.4


@dataclass(frozen=True)
class KernelSpace:
    """What is derived once from a version of the memory."""

    units: np.ndarray  # [n, hidden] keys of length 1
    counts: np.ndarray  # [classes]
    is_reference: np.ndarray  # [n] the rows that familiarity is measured against
    sums: np.ndarray  # [classes, hidden] of the units of those rows
    directions: np.ndarray  # [classes, hidden] those sums at length 1


@dataclass(frozen=True)
class Retrieved:
    """The nearest examples of each text. It serves any `ridge` and `balance`."""

    rows: np.ndarray  # [texts, m]; -1 where there is none
    targets: np.ndarray  # [texts, m] their classes, or [texts, m, classes] their tags
    among: np.ndarray  # [texts, m, m] K
    to_text: np.ndarray  # [texts, m] k(x)
    counts: np.ndarray  # [texts, classes] the examples that the text may see
    cosines: np.ndarray  # [texts, n]
    familiarity: np.ndarray  # [texts]

    def weights(self, ridge: float) -> np.ndarray:
        system = self.among + ridge * np.eye(self.rows.shape[1])
        return np.linalg.solve(system, self.to_text[..., None])[..., 0]

    def scales(self, balance: float) -> np.ndarray:
        """[texts, classes]. An example of a large class counts for less."""
        usual = self.counts.sum(1, keepdims=True) / np.maximum(1, (self.counts > 0).sum(1, keepdims=True))
        return (usual / np.maximum(self.counts, 1)) ** balance

    def logits(self, weights: np.ndarray, balance: float) -> np.ndarray:
        """[texts, classes], before calibration. A class without examples cannot be predicted."""
        if self.targets.ndim == 3:
            scores = np.einsum("tm,tmc->tc", weights, self.targets) * self.scales(balance) - _EVEN_ODDS
        else:
            scores = np.zeros(self.counts.shape)
            np.add.at(scores, (np.arange(len(scores))[:, None], self.targets), weights)
            scores *= self.scales(balance)
        return np.where(self.counts > 0, _SHARPNESS * scores, IMPOSSIBLE)


@dataclass(frozen=True)
class Kernel:
    listed: int  # how many examples an explanation lists
    cache: LastValue[KernelSpace]

    reads_labels = True

    def read(self, memory: Memory, encoded: Encoded, *, explain: bool) -> Reading:
        found = self.retrieve(memory, encoded.keys, None)
        balance = memory.kernel.balance
        weights = found.weights(memory.kernel.ridge)
        probabilities = memory.probabilities(found.logits(weights, balance))
        evidence = None
        if explain:
            evidence = Evidence(
                found.rows, weights, None, found.cosines, found.cosines, self.listed, found.scales(balance)
            )
        return Reading(probabilities, found.familiarity, evidence)

    def logits(self, memory: Memory, keys: np.ndarray) -> np.ndarray:
        """[texts, classes], before calibration."""
        found = self.retrieve(memory, keys, None)
        return found.logits(found.weights(memory.kernel.ridge), memory.kernel.balance)

    def logits_without_own(self, memory: Memory, encoded: Encoded) -> Logits:
        found = self.retrieve(memory, encoded.keys, encoded.fingerprints)
        logits = found.logits(found.weights(memory.kernel.ridge), memory.kernel.balance)
        return Logits(np.zeros((len(logits), 1)), logits[:, None], found.familiarity)

    def retrieve(self, memory: Memory, keys: np.ndarray, own: np.ndarray | None) -> Retrieved:
        """With `own` fingerprints, no text sees a copy of itself."""
        if not len(memory):
            raise UsageError(
                "The memory is empty, and this model classifies from it. Train the model, or add examples."
            )
        space = self.cache.get(memory, lambda: _space(memory))
        queries = memory.kernel.units(keys)
        cosines = queries @ space.units.T
        counts = np.tile(space.counts, (len(keys), 1))
        to_classes = queries @ space.directions.T
        if own is not None:
            is_own = own[:, None] == memory.rows.fingerprints
            cosines[is_own] = -np.inf
            for text in np.flatnonzero(is_own.any(1)):
                _leave_out(memory, space, is_own[text], queries[text], counts[text], to_classes[text])
        size = min(RETRIEVED_FOR_TAGS if memory.multi_label else RETRIEVED, len(memory))
        rows = np.argpartition(cosines, -size, axis=1)[:, -size:]
        nearest = np.take_along_axis(cosines, rows, 1)
        # An example that may not be seen is cut off from the text and from the others, so its weight is 0.
        valid = np.isfinite(nearest)
        neighbors = space.units[rows]
        among = np.exp(neighbors @ neighbors.transpose(0, 2, 1) - 1) * (valid[:, :, None] & valid[:, None, :])
        closest = cosines.max(1, where=space.is_reference, initial=-1)
        familiarity = (closest + to_classes.max(1)) / 2
        return Retrieved(
            np.where(valid, rows, -1), memory.targets[rows], among, np.exp(nearest - 1), counts, cosines, familiarity
        )


def _space(memory: Memory) -> KernelSpace:
    units = memory.kernel.units(memory.rows.keys)
    # A class's name is like many texts that do not belong to it, and an unlabelled text may belong to none.
    is_reference = np.array([example.kind in ("example", "description") for example in memory.examples])
    if not is_reference.any():
        is_reference = ~is_reference
    sums = np.stack([units[rows[is_reference[rows]]].sum(0) for rows in memory.members])
    return KernelSpace(units, np.array(list(map(len, memory.members))), is_reference, sums, unit_vectors(sums))


def _leave_out(
    memory: Memory,
    space: KernelSpace,
    is_own: np.ndarray,
    query: np.ndarray,
    counts: np.ndarray,
    to_classes: np.ndarray,
) -> None:
    """Take one text's copies out of the last two arrays."""
    rows, classes = memory.memberships
    for label in np.unique(classes[is_own[rows]]):
        copies = memory.members[label][is_own[memory.members[label]]]
        counts[label] -= len(copies)
        to_classes[label] = query @ unit_vectors(
            space.sums[label] - space.units[copies[space.is_reference[copies]]].sum(0)
        )
