"""The views of a text that make up its key, and the cosine between two such keys.

One pass gives the encoder's own `vector` and the means of some layers, which stand side by side in `keys`. The `words`
are an array of their own. Each view becomes a unit vector, and the cosine of two keys is the weighted mean of their
views' cosines. That is the dot product of unit keys which join the views with factors of sqrt(weight).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

# The views that are the mean of a layer, each with that layer's depth in the encoder.
DEPTHS = {"last": 1.0, "upper": 5 / 6, "middle": 1 / 2}
VIEWS = ("vector", *DEPTHS, "words")
# A text's tokens, and its pairs of neighboring tokens, each set one of this many bits.
WORD_BITS = 4096
_BLOCK_CELLS = 1 << 17


class JoinedKeys(NamedTuple):
    """Keys as the kernel compares them."""

    dense: np.ndarray  # [texts, width] every view but the words, with its factor
    words: np.ndarray  # [texts, 64 or 0] bits
    word_factors: np.ndarray  # [texts] what each of a text's bits stands for in the unit key

    @classmethod
    def plain(cls, units: np.ndarray) -> Self:
        return cls(units, np.zeros((len(units), 0), np.uint64), np.zeros(len(units), np.float32))

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.dense[rows], self.words[rows], self.word_factors[rows])

    def cosines(self, others: Self) -> np.ndarray:
        """Return [texts, others]."""
        cosines = self.dense @ others.dense.T
        if others.words.size:
            size = max(1, _BLOCK_CELLS // others.words.size)
            for start in range(0, len(cosines), size):
                block = slice(start, start + size)
                shared = np.bitwise_count(self.words[block, None] & others.words).sum(2, dtype=np.uint16)
                cosines[block] += shared * self.word_factors[block, None] * others.word_factors
        return cosines


@dataclass(frozen=True)
class Views:
    """What a memory's keys are made of. Without weights, a key is the encoder's vector alone.

    They are fitted when the memory is first filled, and no edit changes them.
    """

    weights: Mapping[str, float] = field(default_factory=dict)  # they sum to 1
    widths: Mapping[str, int] = field(default_factory=dict)  # of the views in `keys`, in their order
    means: Sequence[float] = ()  # of each column of `keys`
    spreads: Sequence[float] = ()

    @property
    def layers(self) -> list[str]:
        return [name for name in self.widths if name in DEPTHS]

    @property
    def topic(self) -> str:
        """The view that best says what a text is about. An asked encoder's vector has little but its answer."""
        return "last" if "last" in self.widths else "vector"

    def part(self, keys: np.ndarray, name: str = "vector") -> np.ndarray:
        """Return the columns of one view."""
        return keys[..., self._columns[name]] if self.widths else keys

    def joined(self, arrays: Mapping[str, np.ndarray]) -> JoinedKeys:
        means, spreads = self._standard
        dense = (arrays["keys"] - means) / spreads
        for name, columns in self._columns.items():
            dense[:, columns] = math.sqrt(self.weights[name]) * unit_vectors(dense[:, columns])
        words = arrays.get("words", np.zeros((len(dense), 0), np.int64)).view(np.uint64)
        factors = np.sqrt(self.weights.get("words", 0.0) / np.maximum(1, np.bitwise_count(words).sum(1)))
        return JoinedKeys(dense, words, factors.astype(np.float32))

    @cached_property
    def _columns(self) -> dict[str, slice]:
        ends = np.cumsum(list(self.widths.values())).tolist()
        return {name: slice(end - width, end) for (name, width), end in zip(self.widths.items(), ends, strict=True)}

    @cached_property
    def _standard(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.means or 0, np.float32), np.array(self.spreads or 1, np.float32)


def layer_number(view: str, layers: int) -> int:
    return max(1, round(DEPTHS[view] * layers))


def unit_vectors(vectors: np.ndarray) -> np.ndarray:
    # What rounding leaves of an empty sum stays short.
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-4)
