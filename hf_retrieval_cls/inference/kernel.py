"""The kernel readout: ridge regression over the retrieved examples alone.

With unit keys, k(a, b) = exp(a.b - 1), and K among the m nearest, their weights are (K + ridge I)^-1 k(x). A class
scores the sum of its examples' weights. Nothing is fitted to the memory as a whole, so an edit takes effect at once.

A machine's labels may be off wherever people say otherwise. So the m nearest of them join the m nearest of people's,
and between the text and people's examples k gains a narrower term. It learns how people differ from the machine there.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from weakref import WeakKeyDictionary

import numpy as np

from ..memory.chunk_weights import with_chunk_weights
from ..memory.memory import Memory, unit_vectors
from .readout import IMPOSSIBLE, Account, Block, Judge, Logits, Readout, Share, empty_memory

RIDGES = (0.1, 0.3, 1.0)
BALANCES = (0.0, 0.25, 0.5, 0.75)
# Class scores lie between about 0 and 1. As logits they take this factor, so that a temperature of 1 is a fair start.
SHARPNESS = 10.0
# The narrower term is k to this power. A machine's label is noisier, and gets so much more ridge.
_NARROWING = 4
_MACHINE_RIDGE = 0.5


class Kernel(Readout):
    """Kernel ridge regression over each text's nearest examples."""

    def logits(self, memory: Memory, block: Block) -> Logits:
        found = retrieve(memory, block)
        weights = found.weights(memory.kernel.ridge)
        account = _KernelAccount(found, weights, self.listed)
        return Logits.of_one_vote(found.logits(weights, memory.kernel.balance), found.familiarity, account)

    def prepared(self, memory: Memory) -> Memory:
        if not (self.has_common_direction and len(memory)):
            return memory
        centered = replace(memory.kernel, center=memory.rows.keys.mean(0).tolist())
        return with_chunk_weights(replace(memory, kernel=centered))

    def tuned(self, memory: Memory, blocks: Iterable[Block], judge: Judge) -> Memory:
        reduced: dict[tuple[float, float], list[np.ndarray]] = {pair: [] for pair in product(RIDGES, BALANCES)}
        for block in blocks:
            found = retrieve(memory, block)
            for ridge in RIDGES:
                weights = found.weights(ridge)
                for balance in BALANCES:
                    reduced[ridge, balance].append(judge.reduce(found.logits(weights, balance)))
        ridge, balance = judge.best(reduced, (memory.kernel.ridge, memory.kernel.balance))
        return replace(memory, kernel=replace(memory.kernel, ridge=ridge, balance=balance))


@dataclass(frozen=True)
class Retrieved:
    """The nearest examples of each text. They serve any `ridge` and `balance`."""

    memory: Memory
    rows: np.ndarray  # [texts, m]; -1 where there is none
    among: np.ndarray  # [texts, m, m] K
    to_text: np.ndarray  # [texts, m] k(x)
    counts: np.ndarray  # [texts, classes] the examples that the text may see
    sizes: np.ndarray  # the same for `balance`, with the rows from the traffic shared out evenly
    cosines: np.ndarray  # [texts, n]
    familiarity: np.ndarray  # [texts]

    def weights(self, ridge: float) -> np.ndarray:
        system = self.among + ridge * np.eye(self.rows.shape[1])
        return np.linalg.solve(system, self.to_text[..., None])[..., 0]

    def scales(self, balance: float) -> np.ndarray:
        """Return [texts, classes] factors, by which an example of a large class counts for less."""
        usual = self.sizes.sum(1, keepdims=True) / np.maximum(1, (self.counts > 0).sum(1, keepdims=True))
        return (usual / np.maximum(self.sizes, 1)) ** balance

    def logits(self, weights: np.ndarray, balance: float) -> np.ndarray:
        space = self.memory.space
        sums = space.class_sums(weights, self.memory.targets[self.rows], len(self.memory.classes))
        return np.where(self.counts > 0, SHARPNESS * (sums * self.scales(balance) - space.even_odds), IMPOSSIBLE)


def retrieve(memory: Memory, block: Block) -> Retrieved:
    """Find each text's nearest visible examples, with the kernel among them and to the text."""
    if not len(memory):
        raise empty_memory()
    if memory not in _GEOMETRIES:
        _GEOMETRIES[memory] = _Geometry(memory)
    geometry = _GEOMETRIES[memory]
    queries = memory.kernel.units(block.encoded.keys)
    cosines = queries @ geometry.units.T
    to_classes = queries @ geometry.directions.T
    counts = np.tile(geometry.counts, (len(queries), 1, 1))  # [texts, classes, 2] others, and those from the traffic
    if block.hidden is not None:
        cosines[block.hidden] = -np.inf
        for text in np.flatnonzero(block.hidden.any(1)):
            for label, count, direction in geometry.classes_without(memory, block.hidden[text]):
                counts[text, label] = count
                to_classes[text, label] = queries[text] @ direction
    rows = np.concatenate([_nearest(cosines, group, memory.space.retrieved) for group in geometry.groups], 1)
    nearest = np.take_along_axis(cosines, rows, 1)
    neighbors = geometry.units[rows]
    # A hidden example is cut off from the text and from the others, so its weight is 0.
    visible = np.isfinite(nearest)
    among = np.exp(neighbors @ neighbors.transpose(0, 2, 1) - 1) * (visible[:, :, None] & visible[:, None, :])
    to_text = np.exp(nearest - 1)
    if memory.is_machine.any():
        by_people = ~memory.is_machine[rows]
        among = among + among**_NARROWING * (by_people[:, :, None] & by_people[:, None, :])
        among += _MACHINE_RIDGE * np.eye(rows.shape[1]) * ~by_people[:, None]
        to_text = to_text + to_text**_NARROWING * by_people
    others, from_traffic = counts.transpose(2, 0, 1)
    seen = others + from_traffic
    even_share = from_traffic.sum(1, keepdims=True) / np.maximum(1, (seen > 0).sum(1, keepdims=True))
    sizes = (others + even_share) * (seen > 0)
    familiarity = (cosines.max(1, where=geometry.is_reference, initial=-1) + to_classes.max(1)) / 2
    return Retrieved(memory, np.where(visible, rows, -1), among, to_text, seen, sizes, cosines, familiarity)


def _nearest(cosines: np.ndarray, group: np.ndarray, most: int) -> np.ndarray:
    size = min(most, len(group))
    return group[np.argpartition(cosines if len(group) == cosines.shape[1] else cosines[:, group], -size)[:, -size:]]


class _Geometry:
    """What is derived once from a version of the memory."""

    def __init__(self, memory: Memory) -> None:
        self.units = memory.kernel.units(memory.rows.keys)
        self.groups = [np.flatnonzero(mask) for mask in (~memory.is_machine, memory.is_machine) if mask.any()]
        # A class that is common in the traffic should win often, so such rows are no imbalance to correct. The share
        # of "none of these" is fitted apart.
        none = (memory.none_label,)
        self.is_traffic = np.array(
            [example.source != "person" and example.labels != none for example in memory.examples]
        )
        self.counts = np.array(list(map(self._count, memory.members)))
        # Familiarity is measured against these rows. A name is like many texts that do not belong to its class.
        self.is_reference = np.array([example.kind in ("example", "description") for example in memory.examples])
        self.sums = np.stack([self._sum(rows) for rows in memory.members])
        self.directions = unit_vectors(self.sums)

    def classes_without(self, memory: Memory, is_hidden: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield each class that has hidden rows, with its size and its direction without them."""
        rows, classes = memory.memberships
        for label in np.unique(classes[is_hidden[rows]]):
            hidden = memory.members[label][is_hidden[memory.members[label]]]
            yield label, self.counts[label] - self._count(hidden), unit_vectors(self.sums[label] - self._sum(hidden))

    def _count(self, rows: np.ndarray) -> np.ndarray:
        return np.bincount(self.is_traffic[rows], minlength=2)

    def _sum(self, rows: np.ndarray) -> np.ndarray:
        return self.units[rows[self.is_reference[rows]]].sum(0)


_GEOMETRIES: WeakKeyDictionary[Memory, _Geometry] = WeakKeyDictionary()


class _KernelAccount(Account):
    def __init__(self, found: Retrieved, weights: np.ndarray, listed: int) -> None:
        self.similarities = self.closeness = found.cosines
        self._found = found
        self._weights = weights
        self._scales = found.scales(found.memory.kernel.balance)
        self._listed = listed

    def contributions(self, text: int, label: int) -> dict[int, float]:
        memory = self._found.memory
        name = memory.classes[label].name
        terms = self._weights[text] * self._scales[text, label]
        retrieved = zip(self._found.rows[text].tolist(), terms.tolist(), strict=True)
        return {row: term for row, term in retrieved if row >= 0 and name in memory.examples[row].labels}

    def shares(self, text: int, label: int, score: float) -> dict[int, Share]:
        ranked = self.strongest(self._found.memory, text, label, self._listed)
        contributions = self.contributions(text, label)
        terms = {row: contributions[row] for row in ranked if row in contributions} or dict.fromkeys(ranked[:1], 0.0)
        support = sum(max(term, 0.0) for term in terms.values())
        return {
            row: Share(max(term, 0.0) / support if support else 1 / len(terms), score, term)
            for row, term in terms.items()
        }
