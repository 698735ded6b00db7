"""Texts with what an encoder made of them: `Encoded` before they have labels, and `Rows` once they are examples."""

import math
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import chain
from typing import Literal, NamedTuple, Self, TypeVar, get_args

import numpy as np

from ..support import JsonObject, UsageError, json_text, quote_value, quote_values
from .inputs import text_digest
from .labels import LabelSet

ExampleId = str | int
# Only the first are the user's examples. A "name" is the description that a class has by default.
Kind = Literal["example", "description", "name", "unlabelled"]
# Rows of these kinds are the model's own work, so each encoder keeps those that it came with.
DERIVED_KINDS: tuple[Kind, ...] = ("name", "unlabelled")
# Who gave a label. A check is a text that was drawn at random from the traffic, and labelled by a person.
LabelSource = Literal["person", "check", "machine"]
SOURCES: tuple[LabelSource, ...] = get_args(LabelSource)
# By name, arrays with one line per text. Every model has these three:
#   keys          [texts, width] the encoder's vectors, and after them any other views but the words
#   static_keys   [texts, width or 0] a frozen encoder's vectors; only static_metric="encoder" has any
#   fingerprints  [texts] hashes of the tokens that the encoder read
# A model with that view also has `words`, [texts, 64] whole numbers whose bits mark the text's tokens.
Arrays = dict[str, np.ndarray]
# A column is divided by its deviation plus this share of its view's mean one, so that a quiet column stays quiet.
_DAMPING = 0.3
# The views that are the mean of a layer, each with that layer's depth in the encoder.
DEPTHS = {"last": 1.0, "upper": 5 / 6, "middle": 1 / 2}
VIEWS = ("vector", *DEPTHS, "words")
# A text's tokens, and its pairs of neighboring tokens, each set one of this many bits.
WORD_BITS = 4096
# What rounding leaves of an empty sum is shorter than this, and is not made a unit vector.
SHORTEST_VECTOR = 1e-4


class Origin(NamedTuple):
    source: LabelSource = "person"
    draw: str = ""  # for a check, its sample's day, name and any known size, as in "2026-03-03 #5f0c2a9d of 150"

    @classmethod
    def of(cls, source: object, texts: Iterable[str]) -> Self:
        """Return the origin of texts that arrive together today."""
        if source not in SOURCES:
            raise UsageError(f"source={quote_value(source)} is not valid. Use one of: {quote_values(SOURCES)}.")
        if source != "check":
            return cls(source)
        return cls("check", f"{datetime.now(UTC).date()} #{text_digest(' '.join(sorted(texts)), None)[:8]}")


@dataclass(frozen=True)
class Example:
    id: ExampleId
    text: str | None  # None in a copy without texts
    text_pair: str | None
    labels: LabelSet
    correction: int = 0  # the number of the edit that gave the labels; 0 for a training example
    saved_digest: str | None = None  # stands in for the text in a copy without texts
    kind: Kind = "example"
    own_number: bool = False  # the id is a number that the user gave, and not one that was given out here
    origin: Origin = Origin()
    read: str | None = None  # what the encoder read, where that is not the whole text

    @classmethod
    def from_record(cls, record: JsonObject) -> Self:
        return cls(
            id=record["id"],
            text=record["text"],
            text_pair=record.get("text_pair"),
            labels=tuple(record["labels"]),
            correction=record.get("correction", 0),
            saved_digest=record.get("digest"),
            kind=record.get("kind", "example"),
            own_number=record.get("own_number", False),
            origin=Origin(record.get("source", "person"), record.get("draw", "")),
            read=record.get("read"),
        )

    @property
    def source(self) -> LabelSource:
        return self.origin.source

    @property
    def as_read(self) -> str:
        return self.read or self.text or ""

    @property
    def is_by_people(self) -> bool:
        return self.kind == "example" and self.source != "machine"

    def to_record(self) -> JsonObject:
        optional = {
            "text_pair": self.text_pair,
            "correction": self.correction,
            "digest": self.saved_digest,
            "kind": None if self.kind == "example" else self.kind,
            "own_number": self.own_number,
            "source": None if self.source == "person" else self.source,
            "draw": self.origin.draw,
            "read": self.read,
        }
        present = {name: value for name, value in optional.items() if value}
        return {"id": self.id, "text": self.text, "labels": self.labels, **present}

    @cached_property
    def json_line(self) -> bytes:
        """The record as it is saved. It is cached, since every save writes every example, and an edit changes few."""
        return f"{json_text(self.to_record())}\n".encode()

    @cached_property
    def digest(self) -> str | None:
        """The digest of its text, which only a format-1 copy without texts lacks."""
        return self.saved_digest if self.text is None else text_digest(self.text, self.text_pair)


@dataclass(frozen=True, eq=False)
class Chunks:
    """The parts of a text that is longer than the encoder reads at once, or of a mail."""

    spans: tuple[tuple[int, int], ...]  # of characters, in the text as it was read
    weights: tuple[float, ...]  # their shares in the text's key
    keys: np.ndarray  # [chunks, width]
    priors: tuple[float, ...] = ()  # for a mail in parts, the log-odds that each has by its form alone

    @property
    def is_mail(self) -> bool:
        return bool(self.priors)


def passage_of(text: str | None, read: str | None, chunks: Chunks | None) -> str | None:
    """Return the chunk that counts most, or else what was read of a mail. It is None where the whole text counts."""
    if not (chunks and text):
        return read
    start, end = chunks.spans[int(np.argmax(chunks.weights))]
    return (read or text)[start:end].strip()


@dataclass(frozen=True, eq=False)
class Keyed:
    """What an encoder makes of texts, and the memory keeps."""

    arrays: Arrays
    chunks: tuple[Chunks | None, ...]

    def __len__(self) -> int:
        return len(self.chunks)

    @property
    def keys(self) -> np.ndarray:
        return self.arrays["keys"]

    @property
    def fingerprints(self) -> np.ndarray:
        return self.arrays["fingerprints"]

    def with_arrays(self, **arrays: np.ndarray) -> Self:
        return replace(self, arrays=self.arrays | arrays)

    def take(self, rows: Sequence[int] | np.ndarray) -> Self:
        """Return these rows, in this order."""
        chosen = np.asarray(rows, int)
        columns = {name: tuple(map(column.__getitem__, chosen.tolist())) for name, column in self._columns().items()}
        return replace(self, arrays={name: array[chosen] for name, array in self.arrays.items()}, **columns)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        arrays = {name: np.concatenate([part.arrays[name] for part in parts]) for name in parts[0].arrays}
        names = cls._columns(parts[0])
        columns = {name: tuple(chain.from_iterable(getattr(part, name) for part in parts)) for name in names}
        return cls(arrays, **columns)

    def _columns(self) -> dict[str, tuple]:
        """Return the fields beside `arrays`, which are tuples with one item per row."""
        return {item.name: getattr(self, item.name) for item in fields(self) if item.name != "arrays"}


KeyedTexts = TypeVar("KeyedTexts", bound=Keyed)


@dataclass(frozen=True, eq=False)
class Rows(Keyed):
    examples: tuple[Example, ...]

    def __add__(self, other: "Rows") -> "Rows":
        arrays = {name: _appended(array, other.arrays[name]) for name, array in self.arrays.items()}
        return Rows(arrays, self.chunks + other.chunks, self.examples + other.examples)


class _Block(np.ndarray):
    """The space behind a memory's array, with room for more rows. Those that are `used` never change."""

    used: int
    lock = threading.Lock()


def _appended(array: np.ndarray, more: np.ndarray) -> np.ndarray:
    """Join two arrays, where possible without copying the first. Older versions of the memory go on sharing it."""
    shape = (len(array) + len(more), *array.shape[1:])
    block = array.base
    if isinstance(block, _Block) and (more.dtype, more.shape[1:]) == (block.dtype, block.shape[1:]):
        with _Block.lock:
            if block.used == len(array) and shape[0] <= len(block):
                block[block.used : shape[0]] = more
                block.used = shape[0]
                return np.ndarray(shape, block.dtype, block)
    block = _Block((shape[0] + shape[0] // 8, *shape[1:]), np.result_type(array, more))
    block.used = shape[0]
    return np.concatenate([array, more], out=np.ndarray(shape, block.dtype, block))


class Coverage(NamedTuple):
    """How much of a text the encoder could read."""

    truncated: bool = False
    complete: bool = True  # no token can have been cut, and none is unknown
    unknown_share: float = 0.0  # how much of the text the tokenizer does not know, from 0 to 1
    read: str | None = None  # what the encoder read, where that is not the whole text


@dataclass(frozen=True, eq=False)
class Encoded(Keyed):
    texts: tuple[str, ...]
    text_pairs: tuple[str | None, ...]
    coverage: tuple[Coverage, ...]

    @classmethod
    def of_rows(cls, rows: Rows) -> Self:
        """Treat examples as texts to score, without encoding them again. They count as read whole."""
        texts = tuple(example.text or "" for example in rows.examples)
        pairs = tuple(example.text_pair for example in rows.examples)
        return cls(rows.arrays, rows.chunks, texts, pairs, tuple(Coverage(read=one.read) for one in rows.examples))

    @cached_property
    def _row_of(self) -> dict[tuple[str, str | None], int]:
        return {both: row for row, both in enumerate(zip(self.texts, self.text_pairs, strict=True))}

    def of_texts(self, wanted: Iterable[tuple[str, str | None]]) -> Self:
        """Return the rows of these texts and pairs, in this order."""
        return self.take([self._row_of[both] for both in wanted])

    def as_rows(self, examples: Iterable[Example]) -> Rows:
        """Make these the keys of examples. Each example that keeps its text notes what was read of it."""
        noted = (
            replace(example, read=coverage.read) if example.text and example.read != coverage.read else example
            for example, coverage in zip(examples, self.coverage, strict=True)
        )
        return Rows(self.arrays, self.chunks, tuple(noted))


# The views of a text that make up its key, and the cosine between two such keys.
#
# One pass gives the encoder's own `vector` and the means of some layers, which stand side by side in `keys`. The
# `words` are an array of their own. Each view becomes a unit vector, and the cosine of two keys is the weighted mean of
# their views' cosines. That is the dot product of unit keys which join the views with factors of sqrt(weight).


class JoinedKeys(NamedTuple):
    """Keys as the kernel compares them."""

    dense: np.ndarray  # [texts, width] every view but the words, with its factor
    words: np.ndarray  # [texts, 64 or 0] bits, best in Fortran's order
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
            by_number = np.ascontiguousarray(others.words.T)
            shared = np.empty(cosines.shape, np.uint16)
            for counts, numbers in zip(shared, self.words, strict=True):
                (used,) = numbers.nonzero()  # most of a short text's numbers have no bit
                np.add.reduce(np.bitwise_count(by_number[used] & numbers[used, None]), 0, np.uint16, counts)
            cosines += shared * self.word_factors[:, None] * others.word_factors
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
        return keys[..., self.columns(name)]

    def columns(self, name: str) -> slice:
        return self._columns[name] if self.widths else slice(None)

    def joined(self, arrays: Mapping[str, np.ndarray]) -> JoinedKeys:
        means, spreads = self._standard
        dense = arrays["keys"] - means
        dense /= spreads
        for name, columns in self._columns.items():
            dense[:, columns] *= math.sqrt(self.weights[name]) / _lengths(dense[:, columns])
        words = arrays.get("words", np.zeros((len(dense), 0), np.int64)).view(np.uint64)
        factors = np.sqrt(self.weights.get("words", 0.0) / np.maximum(1, np.bitwise_count(words).sum(1)))
        return JoinedKeys(dense, np.asfortranarray(words), factors.astype(np.float32))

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
    return vectors / _lengths(vectors)


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.maximum(np.sqrt(np.vecdot(vectors, vectors)), SHORTEST_VECTOR)[..., None]


def standardised(views: Views, keys: np.ndarray) -> Views:
    """Take each column's mean and spread from these keys. What all texts share then has no say in a cosine."""
    deviations = [views.part(keys, name).std(0) for name in views.widths]
    spreads = np.concatenate(
        [deviation + _DAMPING * deviation.mean() if deviation.any() else deviation + 1 for deviation in deviations]
    )
    return replace(views, means=keys.mean(0).tolist(), spreads=spreads.tolist())
