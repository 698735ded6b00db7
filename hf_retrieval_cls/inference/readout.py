"""What a classifier asks of a readout, the part that turns keys and a memory into class scores."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from ..memory.memory import Memory
from ..memory.rows import Encoded
from ..support.errors import UsageError

# Stands for log(0) without making anything NaN.
IMPOSSIBLE = -1e9
Setting = TypeVar("Setting")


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
