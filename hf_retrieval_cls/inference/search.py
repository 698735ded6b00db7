"""Comparing texts with a memory's keys: with all of them in a small memory, and with a short list in a large one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..memory.memory import Memory
from ..memory.rows import SHORTEST_VECTOR, JoinedKeys, Keyed, unit_vectors

# In a large memory, so many rows beyond those that are retrieved get their exact cosine.
_SPARE_ROWS = 256
# A second view is worth its product from this share of the weight of the topic's view.
_LEAST_SHARE = 0.5
# So many rows of one view fit a CPU's cache.
_CACHED_ROWS = 256


class Compared(NamedTuple):
    """A block of texts beside a memory's rows. A row that is hidden from a text has -inf throughout."""

    queries: JoinedKeys
    cosines: np.ndarray  # [texts, rows] exact, and -inf for a row that is not on the text's short list
    closeness: np.ndarray  # [texts, rows] what the short list was made by
    of_topics: np.ndarray  # [texts, rows] the cosines of what the texts are about
    nearest: np.ndarray  # [texts, m] the nearest rows by people, and after them those by a machine


class Search(ABC):
    """Holds what is derived from the keys of one version of a memory, and not that version, which must stay free."""

    def __init__(self, memory: Memory, retrieved: int) -> None:
        self.is_whole = retrieved >= len(memory)  # every text retrieves every row
        self._settings = memory.kernel
        self._arrays = memory.rows.arrays
        self._retrieved = retrieved
        self._groups = [np.flatnonzero(mask) for mask in (~memory.is_machine, memory.is_machine) if mask.any()]

    @staticmethod
    def of(memory: Memory, retrieved: int) -> "Search":
        # A short list knows nothing of the words, so it cannot serve where they have most of the weight.
        is_listed = memory.is_large and memory.kernel.views.weights.get("words", 0.0) <= 0.5
        return (_ShortListSearch if is_listed else _ExactSearch)(memory, retrieved)

    @abstractmethod
    def compare(self, texts: Keyed, topics: np.ndarray, hidden: np.ndarray | None) -> Compared:
        """Compare texts, whose `topics` are the unit vectors of what they are about, with the rows."""

    @abstractmethod
    def keys(self, rows: np.ndarray) -> JoinedKeys: ...

    @abstractmethod
    def topic_sum(self, rows: np.ndarray) -> np.ndarray:
        """Add up the unit vectors of what these rows are about."""


class _ExactSearch(Search):
    def __init__(self, memory: Memory, retrieved: int) -> None:
        super().__init__(memory, retrieved)
        self._keys = memory.kernel.joined(self._arrays)
        self._topics = memory.kernel.topics(memory.rows.keys) if memory.kernel.views.weights else self._keys.dense
        if self.is_whole:
            # A product rounds in a way that depends on the batch, and the errors of so many rows would add up.
            self._keys = JoinedKeys(self._keys.dense.astype(np.float64), self._keys.words, self._keys.word_factors)

    def compare(self, texts: Keyed, topics: np.ndarray, hidden: np.ndarray | None) -> Compared:
        queries = self._settings.joined(texts.arrays)
        cosines = _hiding(queries.cosines(self._keys), hidden)
        of_topics = _hiding(topics @ self._topics.T, hidden) if self._settings.views.weights else cosines
        if self.is_whole:
            nearest = np.broadcast_to(np.arange(len(self._topics)), cosines.shape)
        else:
            nearest = np.concatenate([_highest(cosines, group, self._retrieved) for group in self._groups], 1)
        return Compared(queries, cosines, cosines, of_topics, nearest)

    def keys(self, rows: np.ndarray) -> JoinedKeys:
        return self._keys.take(rows)

    def topic_sum(self, rows: np.ndarray) -> np.ndarray:
        return self._topics[rows].sum(0)


class _ShortListSearch(Search):
    """The topic's view, and the heaviest other unless it is light, make a short list. The whole key ranks that.

    It reads the keys where they lie. A copy would double the memory's size, and have to be made after every edit.
    """

    def __init__(self, memory: Memory, retrieved: int) -> None:
        super().__init__(memory, retrieved)
        views = memory.kernel.views
        center = memory.kernel.center if views.topic == "vector" else ()
        self._topics = _Columns(memory.rows.keys, views.columns(views.topic), center, ())
        self._other = None
        name = max((name for name in views.widths if name != views.topic), key=views.weights.__getitem__, default=None)
        if name and views.weights[name] >= _LEAST_SHARE * views.weights[views.topic]:
            self._topic_share = views.weights[views.topic] / views.weights[name]
            columns = views.columns(name)
            self._other = _Columns(memory.rows.keys, columns, views.means[columns], views.spreads[columns])

    def compare(self, texts: Keyed, topics: np.ndarray, hidden: np.ndarray | None) -> Compared:
        queries = self._settings.joined(texts.arrays)
        closeness = of_topics = self._topics.cosines(texts.keys)
        if self._other is not None:
            closeness = self._other.cosines(texts.keys)
            closeness += self._topic_share * of_topics
        _hiding(of_topics, hidden)
        _hiding(closeness, hidden)
        cosines = np.full_like(closeness, -np.inf)
        nearest = []
        for group in self._groups:
            short_lists = _highest(closeness, group, self._retrieved + _SPARE_ROWS)
            for text, rows in enumerate(short_lists):
                exact = queries.take(np.array([text])).cosines(self.keys(rows))[0]
                cosines[text, rows] = np.where(np.isfinite(closeness[text, rows]), exact, -np.inf)
            listed = np.take_along_axis(cosines, short_lists, 1)
            places = _highest(listed, np.arange(listed.shape[1]), self._retrieved)
            nearest.append(np.take_along_axis(short_lists, places, 1))
        return Compared(queries, cosines, closeness, of_topics, np.concatenate(nearest, 1))

    def keys(self, rows: np.ndarray) -> JoinedKeys:
        return self._settings.joined({name: array[rows] for name, array in self._arrays.items()})

    def topic_sum(self, rows: np.ndarray) -> np.ndarray:
        return self._topics.unit_sum(rows)


class _Columns:
    """Cosines in some columns of the keys, each less its mean and over its spread, where those are given."""

    def __init__(self, keys: np.ndarray, columns: slice, means: Sequence[float], spreads: Sequence[float]) -> None:
        self._columns = columns
        self._values = keys[:, columns]
        self._means = np.broadcast_to(np.array(means or 0, np.float32), self._values.shape[1])
        self._factors = 1 / np.broadcast_to(np.array(spreads or 1, np.float32), self._values.shape[1])
        parts = (self._values[start : start + _CACHED_ROWS] for start in range(0, len(keys), _CACHED_ROWS))
        squares = [np.square(part - self._means) @ np.square(self._factors) for part in parts]
        self._inverse_lengths = 1 / np.sqrt(np.concatenate(squares)).clip(SHORTEST_VECTOR)

    def cosines(self, keys: np.ndarray) -> np.ndarray:
        queries = unit_vectors((keys[:, self._columns] - self._means) * self._factors) * self._factors
        cosines = queries @ self._values.T
        cosines -= (queries @ self._means)[:, None]
        cosines *= self._inverse_lengths
        return cosines

    def unit_sum(self, rows: np.ndarray) -> np.ndarray:
        shares = self._inverse_lengths[rows]
        return (shares @ self._values[rows] - shares.sum() * self._means) * self._factors


def _hiding(cosines: np.ndarray, hidden: np.ndarray | None) -> np.ndarray:
    if hidden is not None:
        cosines[hidden] = -np.inf
    return cosines


def _highest(values: np.ndarray, columns: np.ndarray, most: int) -> np.ndarray:
    """Return, for each line, those of the columns that have its highest values."""
    size = min(most, len(columns))
    among = values if len(columns) == values.shape[1] else values[:, columns]
    return columns[np.argpartition(among, -size)[:, -size:]]
