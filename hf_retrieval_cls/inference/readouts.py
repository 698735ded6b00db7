"""What a classifier asks of a readout, which turns keys and a memory into class scores, and the usual one: `Kernel`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import ClassVar, NamedTuple, Protocol, Self, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from ..memory.edits import with_chunk_weights
from ..memory.memory import Memory
from ..memory.rows import Encoded, JoinedKeys, unit_vectors
from ..support import UsageError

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


class Share(NamedTuple):
    """One example's part in a prediction. `Neighbor` says what the fields mean."""

    weight: float = 0.0
    score: float | None = None
    contribution: float = 0.0


class Account(ABC):
    """A readout's account of its scores for a block of texts. Texts, rows and classes go by their numbers."""

    similarities: np.ndarray  # [texts, rows] cosines
    closeness: np.ndarray  # [texts, rows] what retrieval ranks by

    @abstractmethod
    def shares(self, text: int, label: int, score: float) -> dict[int, Share]:
        """Return the rows to list for a class. Their weights sum to 1, and their `weight * score` to `score`."""

    def contributions(self, text: int, label: int) -> dict[int, float]:
        """Return each row's exact term, where a class's score is a sum over its own rows."""
        return {}

    def strongest(self, memory: Memory, text: int, label: int, count: int) -> list[int]:
        """Rank a class's examples, or else its descriptions, by their contribution and then by closeness."""
        kinds = {row: memory.examples[row].kind for row in memory.members[label].tolist()}
        rows = [row for row in kinds if kinds[row] == "example"] or [row for row in kinds if kinds[row] != "unlabelled"]
        terms = self.contributions(text, label)
        return sorted(rows, key=lambda row: (row not in terms, -terms.get(row, self.closeness[text, row])))[:count]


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


# Every readout, by its name in the config. The mixture needs torch weights, so `model/network.py` builds it.
READOUTS: dict[str, type[Readout] | None] = {"kernel": Kernel, "mixture": None}
