"""What a classifier asks of a readout, which turns keys and a memory into class scores, and the usual one: `Kernel`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import ClassVar, NamedTuple, Protocol, Self, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from ..memory.edits import with_chunk_weights
from ..memory.memory import Memory
from ..memory.rows import Encoded, unit_vectors
from ..support import UsageError
from .search import Compared, Search

# Stands for log(0) without making anything NaN.
IMPOSSIBLE = -1e9
Setting = TypeVar("Setting")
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


class Judge(Protocol):
    """Compares a readout's settings on labelled texts."""

    def reduce(self, logits: np.ndarray) -> np.ndarray:
        """Reduce a block's [texts, classes] logits to what `best` needs."""

    def best(self, reduced: Mapping[Setting, list[np.ndarray]], default: Setting) -> Setting: ...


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

    def tuned(self, memory: Memory, blocks: Iterable[Block], judge: Judge) -> Memory:
        """Choose this readout's settings on texts that the encoder did not train on."""
        return memory


def empty_memory() -> UsageError:
    return UsageError("The memory is empty, and this model classifies from it. Train the model, or add examples.")


# The kernel readout: ridge regression over the retrieved examples alone.
#
# With unit keys, k(a, b) = exp(a.b - 1), and K among the m nearest, their weights are (K + ridge I)^-1 k(x). A class
# scores the sum of its examples' weights. No step is trained, so an edit takes effect at once. A small memory with
# views is retrieved whole, and all texts then share one inverse.
#
# A machine's labels may be off wherever people say otherwise. So the m nearest of them join the m nearest of people's,
# and between the text and people's examples k gains a narrower term. It learns how people differ from the machine
# there.


class Kernel(Readout):
    """Kernel ridge regression over each text's nearest examples."""

    reads_views = True

    def logits(self, memory: Memory, block: Block) -> Logits:
        found = retrieve(memory, block)
        solution = found.solve(memory.kernel.ridge)
        account = _KernelAccount(found, solution, self.listed)
        return Logits.of_one_vote(found.logits(solution.sums, memory.kernel.balance), found.familiarity, account)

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
                sums = found.solve(ridge).sums
                for balance in BALANCES:
                    reduced[ridge, balance].append(judge.reduce(found.logits(sums, balance)))
        ridge, balance = judge.best(reduced, (memory.kernel.ridge, memory.kernel.balance))
        return replace(memory, kernel=replace(memory.kernel, ridge=ridge, balance=balance))


class Solution(NamedTuple):
    """The ridge regression of a block of texts."""

    sums: np.ndarray  # [texts, classes] the weights of each class's retrieved rows, added up
    weights: Callable[[], np.ndarray]  # [texts, m], which only an explanation needs


@dataclass(frozen=True)
class Retrieved:
    """The nearest examples of each text. They serve any `ridge` and `balance`."""

    memory: Memory
    compared: Compared
    solve: Callable[[float], Solution]  # for a ridge
    counts: np.ndarray  # [texts or 1, classes] the examples that the text may see
    sizes: np.ndarray  # the same for `balance`, with the rows from the traffic shared out evenly
    familiarity: np.ndarray  # [texts]

    def scales(self, balance: float) -> np.ndarray:
        """Return [texts or 1, classes] factors, by which an example of a large class counts for less."""
        usual = self.sizes.sum(1, keepdims=True) / np.maximum(1, (self.counts > 0).sum(1, keepdims=True))
        return (usual / np.maximum(self.sizes, 1)) ** balance

    def logits(self, sums: np.ndarray, balance: float) -> np.ndarray:
        scores = sums * self.scales(balance) - self.memory.space.even_odds
        return np.where(self.counts > 0, SHARPNESS * scores, IMPOSSIBLE)


def retrieve(memory: Memory, block: Block) -> Retrieved:
    """Find each text's nearest visible examples, with the kernel among them and to the text."""
    if not len(memory):
        raise empty_memory()
    geometry = _geometry_of(memory)
    compared = geometry.search.compare(block.encoded, block.hidden)
    topics = memory.kernel.topics(block.encoded.keys)
    to_classes = topics @ geometry.directions.T
    counts = geometry.counts[None]  # [texts or 1, classes, 2] others, and those from the traffic
    if block.hidden is not None:
        counts = counts.repeat(len(topics), 0)
        for text in np.flatnonzero(block.hidden.any(1)):
            for label, count, direction in geometry.classes_without(memory, block.hidden[text]):
                counts[text, label] = count
                to_classes[text, label] = topics[text] @ direction
    solve = geometry.whole(memory, compared) if geometry.is_whole else geometry.near(memory, compared)
    others, from_traffic = counts.transpose(2, 0, 1)
    seen = others + from_traffic
    even_share = from_traffic.sum(1, keepdims=True) / np.maximum(1, (seen > 0).sum(1, keepdims=True))
    sizes = (others + even_share) * (seen > 0)
    familiarity = (compared.of_topics.max(1, where=geometry.is_reference, initial=-1) + to_classes.max(1)) / 2
    return Retrieved(memory, compared, solve, seen, sizes, familiarity)


class _Geometry:
    """What is derived once from a version of the memory."""

    def __init__(self, memory: Memory) -> None:
        has_views = bool(memory.kernel.views.weights)
        self.is_whole = has_views and len(memory) <= _WHOLE_MEMORY
        retrieved = len(memory) if self.is_whole else memory.space.retrieved
        if has_views and len(memory.classes) <= FEW_CLASSES:
            retrieved = max(retrieved, _RETRIEVED_FOR_FEW_CLASSES)
        self.search = Search.of(memory, retrieved)
        self.is_machine = memory.is_machine
        self.has_machine = memory.is_machine.any()
        self._inverses: dict[float, tuple[np.ndarray, np.ndarray]] = {}
        # A class that is common in the traffic should win often, so such rows are no imbalance to correct. The share
        # of "none of these" is fitted apart.
        self.is_traffic = memory.sources != "person"
        for label in np.flatnonzero(memory.is_none):
            self.is_traffic[memory.members[label]] = False
        self.counts = np.array(list(map(self._count, memory.members)))
        # Familiarity is measured against these rows. A name is like many texts that do not belong to its class.
        self.is_reference = (memory.kinds == "example") | (memory.kinds == "description")
        self.sums = np.stack([self._sum(rows) for rows in memory.members])
        self.directions = unit_vectors(self.sums)

    def near(self, memory: Memory, compared: Compared) -> Callable[[float], Solution]:
        """Return what solves for each text's nearest rows."""
        rows = compared.nearest
        cosines = np.take_along_axis(compared.cosines, rows, 1)
        if len(memory) <= _KEPT_KERNEL and rows.size >= len(memory):
            among = self._among_all.take(rows[:, :, None] * len(memory) + rows[:, None])
        else:
            among = np.stack([self._among(nearest) for nearest in rows])
        # A hidden example is cut off from the text and from the others, so its weight is 0.
        visible = np.isfinite(cosines)
        among *= visible[:, :, None] & visible[:, None, :]
        to_text = self._to_text(cosines, rows)[..., None]

        def solve(ridge: float) -> Solution:
            weights = np.linalg.solve(among + ridge * np.eye(rows.shape[1]), to_text)[..., 0]
            return Solution(
                memory.space.class_sums(weights, memory.targets[rows], len(memory.classes)), lambda: weights
            )

        return solve

    def whole(self, memory: Memory, compared: Compared) -> Callable[[float], Solution]:
        """Do the same with every row."""
        rows = compared.nearest[0]
        to_text = self._to_text(compared.cosines, rows)
        is_hidden = np.isinf(compared.cosines)

        def solve(ridge: float) -> Solution:
            if ridge not in self._inverses:
                inverse = np.linalg.inv(self._among_all + ridge * np.eye(len(rows)))
                self._inverses[ridge] = inverse, inverse @ memory.has_label
            inverse, by_class = self._inverses[ridge]
            if not is_hidden.any():
                return Solution(to_text @ by_class, lambda: to_text @ inverse)
            weights = to_text @ inverse
            for text in np.flatnonzero(is_hidden.any(1)):
                # By the formula for the inverse of a block, this is exactly what the memory without those rows gives.
                hidden = np.flatnonzero(is_hidden[text])
                own = inverse[np.ix_(hidden, hidden)]
                weights[text] -= np.linalg.solve(own, weights[text, hidden]) @ inverse[hidden]
                weights[text, hidden] = 0
            return Solution(weights @ memory.has_label, lambda: weights)

        return solve

    @cached_property
    def _among_all(self) -> np.ndarray:
        return self._among(np.arange(len(self.is_machine)))

    def _among(self, rows: np.ndarray) -> np.ndarray:
        keys = self.search.keys(rows)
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
        return self.search.topic_sum(rows[self.is_reference[rows]])


_GEOMETRIES: WeakKeyDictionary[Memory, _Geometry] = WeakKeyDictionary()


def _geometry_of(memory: Memory) -> _Geometry:
    if memory not in _GEOMETRIES:
        _GEOMETRIES[memory] = _Geometry(memory)
    return _GEOMETRIES[memory]


class _KernelAccount(Account):
    def __init__(self, found: Retrieved, solution: Solution, listed: int) -> None:
        self.similarities = found.compared.cosines
        self.closeness = found.compared.closeness
        self._found = found
        self._solution = solution
        self._listed = listed

    @cached_property
    def _weights(self) -> np.ndarray:
        return self._solution.weights()

    @cached_property
    def _scales(self) -> np.ndarray:
        return np.broadcast_to(self._found.scales(self._found.memory.kernel.balance), self._solution.sums.shape)

    def similarity(self, text: int, row: int) -> float:
        if np.isfinite(self.similarities[text, row]):
            return super().similarity(text, row)
        key = _geometry_of(self._found.memory).search.keys(np.array([row]))
        return float(self._found.compared.queries.take(np.array([text])).cosines(key)[0, 0])

    def contributions(self, text: int, label: int) -> dict[int, float]:
        rows = self._found.compared.nearest[text]
        counts = np.isin(rows, self._found.memory.members[label]) & np.isfinite(self.similarities[text, rows])
        terms = self._weights[text, counts] * self._scales[text, label]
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
