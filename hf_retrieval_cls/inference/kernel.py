"""The kernel readout: ridge regression over the retrieved examples alone.

With unit keys, k(a, b) = exp(a.b - 1), and K among the m nearest, their weights are (K + ridge I)^-1 k(x). A class
scores the sum of its examples' weights. No step is trained, so an edit takes effect at once. A small memory with views
is retrieved whole, and all texts then share one inverse.

A machine's labels may be off wherever people say otherwise. So the m nearest of them join the m nearest of people's,
and between the text and people's examples k gains a narrower term. It learns how people differ from the machine there.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from weakref import WeakKeyDictionary

import numpy as np

from ..memory.chunk_weights import with_chunk_weights
from ..memory.memory import Memory
from ..memory.views import JoinedKeys, unit_vectors
from .readout import IMPOSSIBLE, Account, Block, Judge, Logits, Readout, Share, empty_memory

RIDGES = (0.1, 0.3, 1.0)
BALANCES = (0.0, 0.25, 0.5, 0.75)
# Class scores lie between about 0 and 1. As logits they take this factor, so that a temperature of 1 is a fair start.
SHARPNESS = 10.0
# The narrower term is k to this power. A machine's label is noisier, and gets so much more ridge.
_NARROWING = 4
_MACHINE_RIDGE = 0.5
FEW_CLASSES = 10
# With views, a memory of up to so many rows is retrieved whole. In a larger one, few classes get at least 128 rows.
_WHOLE_MEMORY = 1000
_RETRIEVED_FOR_FEW_CLASSES = 128


class Kernel(Readout):
    """Kernel ridge regression over each text's nearest examples."""

    reads_views = True

    def logits(self, memory: Memory, block: Block) -> Logits:
        found = retrieve(memory, block)
        weights = found.weights(memory.kernel.ridge)
        account = _KernelAccount(found, weights, self.listed)
        return Logits.of_one_vote(found.logits(weights, memory.kernel.balance), found.familiarity, account)

    def prepared(self, memory: Memory) -> Memory:
        if not (self.has_common_direction and len(memory)):
            return memory
        centered = replace(memory.kernel, center=memory.kernel.views.part(memory.rows.keys).mean(0).tolist())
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
    weights: Callable[[float], np.ndarray]  # gives the [texts, m] weights of those rows for a ridge
    counts: np.ndarray  # [texts, classes] the examples that the text may see
    sizes: np.ndarray  # the same for `balance`, with the rows from the traffic shared out evenly
    cosines: np.ndarray  # [texts, n]
    familiarity: np.ndarray  # [texts]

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
    topics = memory.kernel.topics(block.encoded.keys)
    to_rows = topics @ geometry.topics.T
    to_classes = topics @ geometry.directions.T
    views = memory.kernel.views
    cosines = views.joined(block.encoded.arrays).cosines(geometry.keys) if views.weights else to_rows
    counts = np.tile(geometry.counts, (len(topics), 1, 1))  # [texts, classes, 2] others, and those from the traffic
    if block.hidden is not None:
        cosines[block.hidden] = to_rows[block.hidden] = -np.inf
        for text in np.flatnonzero(block.hidden.any(1)):
            for label, count, direction in geometry.classes_without(memory, block.hidden[text]):
                counts[text, label] = count
                to_classes[text, label] = topics[text] @ direction
    is_whole = views.weights and len(memory) <= _WHOLE_MEMORY
    rows, weights = geometry.whole(cosines) if is_whole else geometry.near(cosines)
    others, from_traffic = counts.transpose(2, 0, 1)
    seen = others + from_traffic
    even_share = from_traffic.sum(1, keepdims=True) / np.maximum(1, (seen > 0).sum(1, keepdims=True))
    sizes = (others + even_share) * (seen > 0)
    familiarity = (to_rows.max(1, where=geometry.is_reference, initial=-1) + to_classes.max(1)) / 2
    rows = np.where(np.isfinite(np.take_along_axis(cosines, rows, 1)), rows, -1)
    return Retrieved(memory, rows, weights, seen, sizes, cosines, familiarity)


def _nearest(cosines: np.ndarray, group: np.ndarray, most: int) -> np.ndarray:
    size = min(most, len(group))
    return group[np.argpartition(cosines if len(group) == cosines.shape[1] else cosines[:, group], -size)[:, -size:]]


class _Geometry:
    """What is derived once from a version of the memory."""

    def __init__(self, memory: Memory) -> None:
        views = memory.kernel.views
        self.topics = memory.kernel.topics(memory.rows.keys)
        self.keys = views.joined(memory.rows.arrays) if views.weights else JoinedKeys.plain(self.topics)
        self.retrieved = memory.space.retrieved
        if views.weights and len(memory.classes) <= FEW_CLASSES:
            self.retrieved = max(self.retrieved, _RETRIEVED_FOR_FEW_CLASSES)
        self.is_machine = memory.is_machine
        self.has_machine = memory.is_machine.any()
        self._inverses: dict[float, np.ndarray] = {}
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

    def near(self, cosines: np.ndarray) -> tuple[np.ndarray, Callable[[float], np.ndarray]]:
        """Return each text's nearest rows, and what gives their weights. A hidden row has the cosine -inf."""
        rows = np.concatenate([_nearest(cosines, group, self.retrieved) for group in self.groups], 1)
        nearest = np.take_along_axis(cosines, rows, 1)
        among = np.stack([self._among(nearest_rows) for nearest_rows in rows])
        # A hidden example is cut off from the text and from the others, so its weight is 0.
        visible = np.isfinite(nearest)
        among *= visible[:, :, None] & visible[:, None, :]
        to_text = self._to_text(nearest, rows)[..., None]
        return rows, lambda ridge: np.linalg.solve(among + ridge * np.eye(rows.shape[1]), to_text)[..., 0]

    def whole(self, cosines: np.ndarray) -> tuple[np.ndarray, Callable[[float], np.ndarray]]:
        """Do the same with every row."""
        return np.broadcast_to(np.arange(cosines.shape[1]), cosines.shape), partial(self._whole_weights, cosines)

    def _whole_weights(self, cosines: np.ndarray, ridge: float) -> np.ndarray:
        rows = np.arange(cosines.shape[1])
        if ridge not in self._inverses:
            self._inverses[ridge] = np.linalg.inv(self._among(rows) + ridge * np.eye(len(rows)))
        inverse = self._inverses[ridge]
        weights = self._to_text(cosines, rows) @ inverse
        for text in np.flatnonzero(np.isinf(cosines).any(1)):
            # By the formula for the inverse of a block, this is exactly what the memory without those rows gives.
            hidden = np.flatnonzero(np.isinf(cosines[text]))
            weights[text] -= np.linalg.solve(inverse[np.ix_(hidden, hidden)], weights[text, hidden]) @ inverse[hidden]
            weights[text, hidden] = 0
        return weights

    def _among(self, rows: np.ndarray) -> np.ndarray:
        keys = self.keys.take(rows)
        among = np.exp(keys.cosines(keys) - 1)
        if self.has_machine:
            by_people = ~self.is_machine[rows]
            among += among**_NARROWING * np.outer(by_people, by_people) + _MACHINE_RIDGE * np.diag(~by_people)
        return among

    def _to_text(self, cosines: np.ndarray, rows: np.ndarray) -> np.ndarray:
        to_text = np.exp(cosines - 1)
        return to_text + to_text**_NARROWING * ~self.is_machine[rows] if self.has_machine else to_text

    def classes_without(self, memory: Memory, is_hidden: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield each class that has hidden rows, with its size and its direction without them."""
        rows, classes = memory.memberships
        for label in np.unique(classes[is_hidden[rows]]):
            hidden = memory.members[label][is_hidden[memory.members[label]]]
            yield label, self.counts[label] - self._count(hidden), unit_vectors(self.sums[label] - self._sum(hidden))

    def _count(self, rows: np.ndarray) -> np.ndarray:
        return np.bincount(self.is_traffic[rows], minlength=2)

    def _sum(self, rows: np.ndarray) -> np.ndarray:
        return self.topics[rows[self.is_reference[rows]]].sum(0)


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
