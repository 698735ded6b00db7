"""What a classifier asks of a readout, which turns keys and a memory into class scores, and the usual one: `Kernel`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np

from ..memory.edits import with_chunk_weights
from ..memory.memory import Memory
from ..memory.rows import Encoded, unit_vectors
from ..support import UsageError
from .search import Search

# Stands for log(0) without making anything NaN.
IMPOSSIBLE = -1e9
Setting = tuple[float, float]  # a ridge and a balance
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
# Up to so many rows, the kernel among all of them is kept, once a block of texts has retrieved as many.
_KEPT_KERNEL = 2000


class Share(NamedTuple):
    """One example's part in a prediction. `Neighbor` says what the fields mean."""

    weight: float = 0.0
    score: float | None = None
    contribution: float = 0.0


class Account(ABC):
    """A readout's account of its scores for a block of texts. Texts, rows and classes go by their numbers."""

    similarities: np.ndarray  # [texts, rows] cosines, or -inf for a row that is far and was not compared
    closeness: np.ndarray  # [texts, rows] what retrieval ranks by

    def similarity(self, text: int, row: int) -> float:
        return float(self.similarities[text, row])

    @abstractmethod
    def shares(self, text: int, label: int, score: float) -> dict[int, Share]:
        """Return the rows to list for a class. Their weights sum to 1, and their `weight * score` to `score`."""

    def contributions(self, text: int, label: int) -> dict[int, float]:
        """Return each row's exact term, where a class's score is a sum over its own rows."""
        return {}

    def strongest(self, memory: Memory, text: int, label: int, count: int) -> list[int]:
        """Rank a class's examples, or else its descriptions, by their contribution and then by closeness."""
        members = memory.members[label]
        kinds = memory.kinds[members]
        rows = members[kinds == "example" if "example" in kinds else kinds != "unlabelled"]
        terms = self.contributions(text, label)
        has_term = np.isin(rows, list(terms))
        others = rows[~has_term]
        closest = others[np.argsort(-self.closeness[text, others], kind="stable")[:count]]
        return [*sorted(rows[has_term].tolist(), key=lambda row: -terms[row]), *closest.tolist()][:count]


@dataclass(frozen=True)
class Logits:
    """Scores before calibration, as a mixture of m votes."""

    log_weights: np.ndarray  # [texts, m]
    logits: np.ndarray  # [texts, m, classes]
    familiarity: np.ndarray  # [texts], NaN where the memory was not consulted
    account: Account | None = None

    @classmethod
    def of_one_vote(cls, logits: np.ndarray, familiarity: np.ndarray, account: Account | None = None) -> Self:
        return cls(np.zeros((len(logits), 1)), logits[:, None], familiarity, account)

    def probabilities(self, memory: Memory) -> np.ndarray:
        return np.einsum("tm,tmc->tc", np.exp(self.log_weights), memory.probabilities(self.logits))


class Block(NamedTuple):
    """A few texts that are scored together."""

    encoded: Encoded
    hidden: np.ndarray | None = None  # [texts, rows] the rows that each text must not see


@dataclass(frozen=True)
class Readout(ABC):
    """The whole interface. A readout never runs the encoder, and keeps nothing outside the memory."""

    listed: int  # how many examples an explanation lists
    has_common_direction: bool = False  # the keys share one large direction, which puts every cosine near 1

    # True where scores need trained torch weights. Such a readout cannot be exported, and reads examples alone.
    needs_weights: ClassVar[bool] = False
    # True where it compares keys through `memory.kernel.views`. For any other, a memory is filled without views.
    reads_views: ClassVar[bool] = False

    @property
    def reads_labels(self) -> bool:
        """Whether the memory's labels take part, so that editing them has an effect."""
        return True

    @abstractmethod
    def logits(self, memory: Memory, block: Block) -> Logits:
        """Score a block. A class without any row that the text may see gets `IMPOSSIBLE`."""

    def prepared(self, memory: Memory) -> Memory:
        """Derive what this readout needs from the keys. It is called whenever all of them are new."""
        return memory

    def trials(self, memory: Memory, blocks: Iterable[Block]) -> Iterator[tuple[Setting, np.ndarray]]:
        """Yield each block's [texts, classes] logits under each setting to choose from, if this readout reads any."""
        return iter(())


def empty_memory() -> UsageError:
    return UsageError("The memory is empty, and this model classifies from it. Train the model, or add examples.")


# The kernel readout: ridge regression over the retrieved examples alone.
#
# With unit keys, k(a, b) = exp(a.b - 1), and K among the m nearest, their weights are (K + ridge I)^-1 k(x). A class
# scores the sum of its examples' weights. No step is trained, so an edit takes effect at once. A small memory is
# retrieved whole, and all texts then share one inverse.
#
# A machine's labels may be off wherever people say otherwise. So the m nearest of them join the m nearest of people's,
# and between the text and people's examples k gains a narrower term. It learns how people differ from the machine
# there.


class Kernel(Readout):
    """Kernel ridge regression over each text's nearest examples."""

    reads_views = True

    def logits(self, memory: Memory, block: Block) -> Logits:
        found = _Retrieved(memory, block)
        solution = found.solve(memory.kernel.ridge)
        scales = found.scales(memory.kernel.balance)
        account = _KernelAccount(found, solution, scales, self.listed)
        return Logits.of_one_vote(found.logits(solution.sums * scales), found.familiarity, account)

    def prepared(self, memory: Memory) -> Memory:
        if not (self.has_common_direction and len(memory)):
            return memory
        centered = replace(memory.kernel, center=memory.kernel.views.part(memory.rows.keys).mean(0).tolist())
        return with_chunk_weights(replace(memory, kernel=centered))

    def trials(self, memory: Memory, blocks: Iterable[Block]) -> Iterator[tuple[Setting, np.ndarray]]:
        for block in blocks:
            found = _Retrieved(memory, block)
            for ridge in RIDGES:
                sums = found.solve(ridge).sums
                for balance in BALANCES:
                    yield (ridge, balance), found.logits(sums * found.scales(balance))


class _Geometry:
    """What is derived once from a version of the memory."""

    def __init__(self, memory: Memory) -> None:
        retrieved = memory.space.retrieved
        if memory.kernel.views.weights and len(memory) <= _WHOLE_MEMORY:
            retrieved = len(memory)
        elif memory.kernel.views.weights and len(memory.classes) <= FEW_CLASSES:
            retrieved = max(retrieved, _RETRIEVED_FOR_FEW_CLASSES)
        self.search = Search.of(memory, retrieved)
        # By ridge, the inverse for the whole memory, and its product with the labels.
        self.inverses: dict[float, tuple[np.ndarray, np.ndarray]] = {}
        self._is_machine = memory.is_machine
        self._has_machine = memory.is_machine.any()
        # A class that is common in the traffic should win often, so such rows are no imbalance to correct. The share
        # of "none of these" is fitted apart.
        self._is_traffic = memory.sources != "person"
        for label in np.flatnonzero(memory.is_none):
            self._is_traffic[memory.members[label]] = False
        # Familiarity is measured against these rows. A name is like many texts that do not belong to its class.
        self.is_reference = (memory.kinds == "example") | (memory.kinds == "description")
        self.counts = np.array(list(map(self.count, memory.members)))
        self.topic_sums = np.stack(list(map(self.topic_sum, memory.members)))
        self.directions = unit_vectors(self.topic_sums)

    @cached_property
    def among_all(self) -> np.ndarray:
        return self.among(np.arange(len(self._is_machine)))

    def among(self, rows: np.ndarray) -> np.ndarray:
        """Return the kernel among these rows."""
        keys = self.search.keys(rows)
        among = np.exp(keys.cosines(keys) - 1)
        if self._has_machine:
            by_people = ~self._is_machine[rows]
            among += among**_NARROWING * np.outer(by_people, by_people) + _MACHINE_RIDGE * np.diag(~by_people)
        return among

    def to_text(self, cosines: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        """Return the kernel between texts and these rows."""
        to_text = np.exp(cosines - 1)
        return to_text + to_text**_NARROWING * ~self._is_machine[rows] if self._has_machine else to_text

    def count(self, rows: np.ndarray) -> np.ndarray:
        """Count the rows that are not from the traffic, and those that are."""
        return np.bincount(self._is_traffic[rows], minlength=2)

    def topic_sum(self, rows: np.ndarray) -> np.ndarray:
        return self.search.topic_sum(rows[self.is_reference[rows]])


_GEOMETRIES: WeakKeyDictionary[Memory, _Geometry] = WeakKeyDictionary()


class _Solution(NamedTuple):
    """The ridge regression of a block of texts."""

    sums: np.ndarray  # [texts, classes] the weights of each class's retrieved rows, added up
    weights: Callable[[], np.ndarray]  # [texts, m], which only an explanation needs


class _Retrieved:
    """The nearest visible examples of each text in a block. They serve any `ridge` and `balance`."""

    def __init__(self, memory: Memory, block: Block) -> None:
        if not len(memory):
            raise empty_memory()
        if memory not in _GEOMETRIES:
            _GEOMETRIES[memory] = _Geometry(memory)
        self.memory = memory
        self.geometry = _GEOMETRIES[memory]
        topics = memory.kernel.topics(block.encoded.keys)
        self.compared = self.geometry.search.compare(block.encoded, topics, block.hidden)
        counts, to_classes = self._visible_classes(topics, block.hidden)
        to_nearest = self.compared.of_topics.max(1, where=self.geometry.is_reference, initial=-1)
        self.familiarity = (to_nearest + to_classes.max(1)) / 2

        # Of [texts or 1, classes]. For `balance`, the rows from the traffic are shared out evenly.
        others, from_traffic = counts.transpose(2, 0, 1)
        self._has_rows = others + from_traffic > 0
        classes = np.maximum(1, self._has_rows.sum(1, keepdims=True))
        sizes = (others + from_traffic.sum(1, keepdims=True) / classes) * self._has_rows
        self._smallness = sizes.sum(1, keepdims=True) / classes / np.maximum(sizes, 1)

    def scales(self, balance: float) -> np.ndarray:
        """Return [texts or 1, classes] factors, by which an example of a large class counts for less."""
        return self._smallness**balance

    def logits(self, scores: np.ndarray) -> np.ndarray:
        return np.where(self._has_rows, SHARPNESS * (scores - self.memory.space.even_odds), IMPOSSIBLE)

    def solve(self, ridge: float) -> _Solution:
        memory = self.memory
        if self.geometry.search.is_whole:
            return self._solve_whole(ridge)
        rows = self.compared.nearest
        among, to_text = self._nearest_kernels
        weights = np.linalg.solve(among + ridge * np.eye(rows.shape[1]), to_text[..., None])[..., 0]
        return _Solution(memory.space.class_sums(weights, memory.targets[rows], len(memory.classes)), lambda: weights)

    @cached_property
    def _nearest_kernels(self) -> tuple[np.ndarray, np.ndarray]:
        """The kernel among each text's nearest rows, and between the text and them."""
        size = len(self.memory)
        rows = self.compared.nearest
        cosines = np.take_along_axis(self.compared.cosines, rows, 1)
        if size <= _KEPT_KERNEL and rows.size >= size:
            among = self.geometry.among_all.take(rows[:, :, None] * size + rows[:, None])
        else:
            among = np.stack([self.geometry.among(nearest) for nearest in rows])
        # A hidden example is cut off from the text and from the others, so its weight is 0.
        visible = np.isfinite(cosines)
        among *= visible[:, :, None] & visible[:, None, :]
        return among, self.geometry.to_text(cosines, rows)

    def _solve_whole(self, ridge: float) -> _Solution:
        geometry = self.geometry
        if ridge not in geometry.inverses:
            inverse = np.linalg.inv(geometry.among_all + ridge * np.eye(len(self.memory)))
            geometry.inverses[ridge] = inverse, inverse @ self.memory.has_label
        inverse, by_class = geometry.inverses[ridge]
        to_text = geometry.to_text(self.compared.cosines, slice(None))
        is_hidden = np.isinf(self.compared.cosines)
        if not is_hidden.any():
            return _Solution(to_text @ by_class, lambda: to_text @ inverse)
        weights = to_text @ inverse
        for text in np.flatnonzero(is_hidden.any(1)):
            # By the formula for the inverse of a block, this is exactly what the memory without those rows gives.
            hidden = np.flatnonzero(is_hidden[text])
            among_hidden = inverse[np.ix_(hidden, hidden)]
            weights[text] -= np.linalg.solve(among_hidden, weights[text, hidden]) @ inverse[hidden]
            weights[text, hidden] = 0
        return _Solution(weights @ self.memory.has_label, lambda: weights)

    def _visible_classes(self, topics: np.ndarray, is_hidden: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Return each class's [texts or 1, classes, 2] counts and its cosine to each text, without hidden rows."""
        geometry = self.geometry
        cosines = topics @ geometry.directions.T
        if is_hidden is None:
            return geometry.counts[None], cosines
        counts = geometry.counts[None].repeat(len(topics), 0)
        rows, classes = self.memory.memberships
        for text in np.flatnonzero(is_hidden.any(1)):
            for label in np.unique(classes[is_hidden[text][rows]]):
                members = self.memory.members[label]
                hidden = members[is_hidden[text, members]]
                counts[text, label] -= geometry.count(hidden)
                direction = unit_vectors(geometry.topic_sums[label] - geometry.topic_sum(hidden))
                cosines[text, label] = topics[text] @ direction
        return counts, cosines


class _KernelAccount(Account):
    def __init__(self, found: _Retrieved, solution: _Solution, scales: np.ndarray, listed: int) -> None:
        self.similarities = found.compared.cosines
        self.closeness = found.compared.closeness
        self._found = found
        self._solution = solution
        self._scales = scales
        self._listed = listed

    @cached_property
    def _weights(self) -> np.ndarray:
        return self._solution.weights()

    def similarity(self, text: int, row: int) -> float:
        if np.isfinite(self.similarities[text, row]):
            return super().similarity(text, row)
        key = self._found.geometry.search.keys(np.array([row]))
        return float(self._found.compared.queries.take(np.array([text])).cosines(key)[0, 0])

    def contributions(self, text: int, label: int) -> dict[int, float]:
        rows = self._found.compared.nearest[text]
        counts = np.isin(rows, self._found.memory.members[label]) & np.isfinite(self.similarities[text, rows])
        terms = self._weights[text, counts] * np.broadcast_to(self._scales, self._solution.sums.shape)[text, label]
        return dict(zip(rows[counts].tolist(), terms.tolist(), strict=True))

    def shares(self, text: int, label: int, score: float) -> dict[int, Share]:
        ranked = self.strongest(self._found.memory, text, label, self._listed)
        contributions = self.contributions(text, label)
        terms = {row: contributions[row] for row in ranked if row in contributions} or dict.fromkeys(ranked[:1], 0.0)
        support = sum(max(term, 0.0) for term in terms.values())
        return {
            row: Share(max(term, 0.0) / support if support else 1 / len(terms), score, term)
            for row, term in terms.items()
        }


# Every readout, by its name in the config. The mixture needs torch weights, so `model/network.py` builds it.
READOUTS: dict[str, type[Readout] | None] = {"kernel": Kernel, "mixture": None}
