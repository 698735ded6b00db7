"""What a classifier asks of its two parts. Arrays are NumPy's, whatever computed them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Protocol

import numpy as np

from ..memory.memory import Chunks, Example, Memory, Rows

BATCH_SIZE = 32
# Stands for log(0) without making anything NaN.
IMPOSSIBLE = -1e9
_LISTS = ("texts", "text_pairs", "chunks")


@dataclass(frozen=True)
class Encoded:
    """Texts, and what the encoder made of them."""

    texts: list[str]
    text_pairs: list[str | None]
    chunks: list[Chunks | None]
    keys: np.ndarray  # [texts, hidden]
    static_keys: np.ndarray  # [texts, query width or 0]
    fingerprints: np.ndarray  # [texts] hashes of the tokens that were read
    truncated: np.ndarray  # [texts]
    complete: np.ndarray  # [texts] true where no token can have been cut, and none is unknown
    unknown_share: np.ndarray  # [texts] how much of the text the tokenizer does not know, from 0 to 1

    @staticmethod
    def joined(parts: Sequence["Encoded"]) -> "Encoded":
        columns = {name: [getattr(part, name) for part in parts] for name in vars(parts[0])}
        texts, pairs, chunks = (list(chain.from_iterable(columns.pop(name))) for name in _LISTS)
        return Encoded(texts, pairs, chunks, **{name: np.concatenate(arrays) for name, arrays in columns.items()})

    @staticmethod
    def of_rows(rows: Rows) -> "Encoded":
        """Without encoding them again. What the memory does not keep of a text is filled in as ordinary."""
        texts = [item.text or "" for item in rows.examples]
        pairs = [item.text_pair for item in rows.examples]
        flags = np.zeros(len(rows), bool), np.ones(len(rows), bool), np.zeros(len(rows))
        return Encoded(texts, pairs, list(rows.chunks), rows.keys, rows.static_keys, rows.fingerprints, *flags)

    def take(self, rows: np.ndarray) -> "Encoded":
        arrays = {name: values[rows] for name, values in vars(self).items() if isinstance(values, np.ndarray)}
        texts, pairs, chunks = ([getattr(self, name)[row] for row in rows] for name in _LISTS)
        return Encoded(texts, pairs, chunks, **arrays)

    def rows_of(self, examples: Sequence[Example]) -> Rows:
        return Rows(tuple(examples), self.keys, self.static_keys, self.fingerprints, tuple(self.chunks))

    def __getitem__(self, rows: slice) -> "Encoded":
        return Encoded(**{name: values[rows] for name, values in vars(self).items()})


@dataclass(frozen=True)
class Evidence:
    """Each example's part in the scores."""

    rows: np.ndarray  # [texts, m] the retrieved examples; -1 where there is none
    weights: np.ndarray  # [texts, m]
    # [texts, m, classes], whose weighted sum is the probabilities. Without any, a weight goes to its example's labels.
    votes: np.ndarray | None
    similarities: np.ndarray  # [texts, examples] cosines
    closeness: np.ndarray  # [texts, examples] what retrieval ranks by
    listed: int  # how many of them an explanation lists
    scales: np.ndarray | None = None  # [texts, classes] without votes, the factor of a weight in each class's score


@dataclass(frozen=True)
class Logits:
    """Scores before calibration, as a mixture of m votes."""

    log_weights: np.ndarray  # [texts, m]
    logits: np.ndarray  # [texts, m, classes]
    familiarity: np.ndarray  # [texts]


@dataclass(frozen=True)
class Reading:
    probabilities: np.ndarray  # [texts, classes], calibrated; for tags each stands alone
    familiarity: np.ndarray  # [texts], NaN where the memory was not consulted
    evidence: Evidence | None


class Encoder(Protocol):
    def encode(
        self,
        texts: Sequence[str],
        text_pairs: Sequence[str | None],
        batch_size: int = BATCH_SIZE,
        advance: Callable[[int], object] | None = None,
    ) -> Encoded:
        """In the order given. `advance` is told the size of each finished batch."""

    def fingerprints(self, texts: Sequence[str], text_pairs: Sequence[str | None]) -> np.ndarray:
        """Those of `encode`, without running the network."""


class Readout(Protocol):
    """From keys and a memory to class scores. It never runs the encoder."""

    @property
    def reads_labels(self) -> bool:
        """Whether the memory's labels take part, so that editing them has an effect."""

    def read(self, memory: Memory, encoded: Encoded, *, explain: bool) -> Reading:
        """The evidence is needed only to `explain`."""

    def logits_without_own(self, memory: Memory, encoded: Encoded) -> Logits:
        """For texts that may be in the memory: none sees itself or a copy of itself."""
