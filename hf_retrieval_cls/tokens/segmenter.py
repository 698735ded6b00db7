"""From texts to the tokens that a model reads, and through any network to their keys."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ..memory.rows import Chunks, Coverage, Encoded, Keyed
from ..memory.views import WORD_BITS, Views
from ..support.errors import UsageError
from .layout import Decode, Input, Layout, Part, Segment
from .mail import Reading, read_mail

BATCH_SIZE = 32
# Inputs are tokenized and sorted this many at a time, which bounds memory use.
WINDOW = 4096
# Of a long text, this many characters are tokenized for each token that is read, and more only if they give too few.
_CHARACTERS_PER_TOKEN = 6
# A cut can split its last word into other tokens, so these must lie beyond what is read.
_SPARE_TOKENS = 128


class Tokens(Protocol):
    @property
    def ids(self) -> list[int]: ...

    @property
    def offsets(self) -> list[tuple[int, int]]: ...


Embed = Callable[[list[Segment]], np.ndarray]


@dataclass(frozen=True)
class Segmenter:
    layout: Layout
    tokenize: Callable[[list[str]], Sequence[Tokens]]  # without special tokens, padding or truncation
    decode: Decode
    views: Views

    def readings(self, texts: Sequence[str]) -> list[Reading]:
        """Return what the model reads of each text. The second text of a pair is always read as it is."""
        if not self.layout.cleans_mail:
            return list(map(Reading, texts))
        return [read_mail(text, self.layout.skips_references) for text in texts]

    def token_ids(self, texts: Sequence[str]) -> list[list[int]]:
        """Tokenize texts whole, and as they are."""
        return list(map(self._unmarked, self.tokenize(list(texts)))) if texts else []

    def read(self, texts: Sequence[str], pairs: Sequence[str | None]) -> list[Input]:
        readings = self.readings(texts)
        return self._inputs(readings, self.tokens([one.text for one in readings]), pairs)

    def segments(self, texts: Sequence[str], pairs: Sequence[str | None]) -> list[Segment]:
        return [found.whole for found in self.read(texts, pairs)]

    def input_ids(self, texts: Sequence[str], pairs: Sequence[str | None]) -> list[list[int]]:
        """Return what `forward` takes for each input, less the tokens that it would not read."""
        tokens = self.tokens([one.text for one in self.readings(texts)])
        return self._input_ids(tokens, pairs, self.layout.text_limit)

    def fingerprints(self, texts: Sequence[str], pairs: Sequence[str | None]) -> np.ndarray:
        windows = (slice(start, start + WINDOW) for start in range(0, len(texts) or 1, WINDOW))
        return np.concatenate([fingerprints_of(self.read(texts[window], pairs[window])) for window in windows])

    def encode(
        self,
        texts: Sequence[str],
        pairs: Sequence[str | None],
        embed: Embed,
        width: int,
        batch_size: int,
        advance: Callable[[int], object] | None,
    ) -> Encoded:
        """Run texts through `embed`, whose vectors have `width` columns where there are no further views."""
        parts = []
        for start in range(0, len(texts) or 1, WINDOW):
            first = tuple(texts[start : start + WINDOW])
            second = tuple(pairs[start : start + WINDOW])
            readings = self.readings(first)
            messages = [one.text for one in readings]
            tokens = self.tokens(messages)
            inputs = self._inputs(readings, tokens, second)
            keyed = self.keyed(inputs, embed, width, batch_size, advance)
            chunks = tuple(map(_in_characters, keyed.chunks, tokens))
            coverage = tuple(map(self._coverage, inputs, first, messages, second))
            parts.append(Encoded(keyed.arrays, chunks, first, second, coverage))
        return Encoded.joined(parts)

    def keyed(
        self, inputs: list[Input], embed: Embed, width: int, batch_size: int, advance: Callable[[int], object] | None
    ) -> Keyed:
        """A long input gets the plain mean of its chunks, until `pool_chunks` weighs them. Their spans count tokens."""
        width = sum(self.views.widths.values()) or width
        keys = _embedded(inputs, embed, width, batch_size, advance)
        arrays = {
            "keys": np.array([chunk_keys.mean(0) for chunk_keys in keys], np.float32).reshape(len(inputs), width),
            "static_keys": np.zeros((len(inputs), 0), np.float32),
            "fingerprints": fingerprints_of(inputs),
        }
        if "words" in self.views.weights:
            arrays["words"] = self.words(inputs)
        chunks = (
            Chunks(tuple(found.spans), (1 / len(chunk_keys),) * len(chunk_keys), chunk_keys, found.priors)
            if found.spans
            else None
            for found, chunk_keys in zip(inputs, keys, strict=True)
        )
        return Keyed(arrays, tuple(chunks))

    def words(self, inputs: list[Input]) -> np.ndarray:
        bits = [found.worded.words(self.layout.blanks) for found in inputs]
        return np.array(bits, np.int64).reshape(len(inputs), WORD_BITS // 64)

    def _inputs(self, readings: list[Reading], tokens: list[Tokens], pairs: Sequence[str | None]) -> list[Input]:
        parts = map(_in_tokens, readings, tokens)
        rows = zip(self._input_ids(tokens, pairs), parts, strict=True)
        return [self.layout.read(ids, self.decode, spans) for ids, spans in rows]

    def tokens(self, texts: Sequence[str]) -> list[Tokens]:
        """Tokenize each text a little further than it is read, so that memory does not follow its length."""
        wanted = self.layout.text_limit + _SPARE_TOKENS
        first_length = _CHARACTERS_PER_TOKEN * wanted
        found = list(self.tokenize([text[:first_length] for text in texts])) if texts else []
        for index, text in enumerate(texts):
            length = first_length
            while length < len(text) and len(self._unmarked(found[index])) < wanted:
                length *= 2
                (found[index],) = self.tokenize([text[:length]])
        return found

    def _unmarked(self, tokens: Tokens) -> list[int]:
        mark = self.layout.special.get("line_break")
        return [token for token in tokens.ids if token != mark]

    def _input_ids(
        self, first: Sequence[Tokens], pairs: Sequence[str | None], limit: int | None = None
    ) -> list[list[int]]:
        if any(pairs) and not self.layout.special["between"]:
            raise UsageError("This encoder's tokenizer has no separator, so it cannot read pairs. Join the two texts.")
        second: list[list[int]] = [[] for _ in first]
        if any(pairs):
            second = list(map(self._unmarked, self.tokens([pair or "" for pair in pairs])))
        return [self.layout.wrap(tokens.ids[:limit], more[:limit]) for tokens, more in zip(first, second, strict=True)]

    def _coverage(self, found: Input, text: str, message: str, pair: str | None) -> Coverage:
        unknown_share = 0.0 if found.complete else self._unknown_share(message, pair)
        return Coverage(found.truncated, found.complete, unknown_share, None if message == text else message)

    def _unknown_share(self, text: str, pair: str | None) -> float:
        """Count by tokens or by characters, whichever is more: one unknown token can be a whole Thai sentence."""
        read = 8 * self.layout.max_length  # enough characters for a chunk's tokens
        both = f"{text[:read]} {(pair or '')[:read]}".strip()
        (tokens,) = self.tokenize([both])
        if not tokens.ids:
            return float(bool(both))
        lengths = np.array([end - start for start, end in tokens.offsets])
        unknown = np.array(list(map(self.layout.is_unknown, tokens.ids)))
        return float(max(unknown.mean(), lengths[unknown].sum() / max(1, lengths.sum())))


class Encoder(Protocol):
    @property
    def segmenter(self) -> Segmenter: ...

    def encode(
        self,
        texts: Sequence[str],
        text_pairs: Sequence[str | None],
        batch_size: int = BATCH_SIZE,
        advance: Callable[[int], object] | None = None,
    ) -> Encoded:
        """Encode texts in the order given. `advance` is told the size of each finished batch."""


def encode_missing(
    known: Encoded | None,
    wanted: Iterable[tuple[str, str | None]],
    encode: Callable[[list[str], list[str | None]], Encoded],
) -> Encoded:
    """Return `known`, and after it each wanted text and pair that it lacks."""
    done = set() if known is None else set(zip(known.texts, known.text_pairs, strict=True))
    missing = [both for both in dict.fromkeys(wanted) if both not in done]
    if known is not None and not missing:
        return known
    new = encode([text for text, _ in missing], [pair for _, pair in missing])
    return new if known is None else Encoded.joined([known, new])


def fingerprints_of(inputs: Sequence[Input]) -> np.ndarray:
    return np.array([found.whole.fingerprint() for found in inputs], np.int64)


def batches_by_length(lengths: Sequence[int], batch_size: int) -> list[list[int]]:
    """Group row numbers into batches of similar length, so that little is padded."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    return [order[start : start + batch_size] for start in range(0, len(order), batch_size)]


def _embedded(
    inputs: list[Input], embed: Embed, width: int, batch_size: int, advance: Callable[[int], object] | None
) -> list[np.ndarray]:
    """Return the [chunks, width] keys of each input."""
    chunks = [chunk for found in inputs for chunk in found.chunks]
    ends = np.cumsum([len(found.chunks) for found in inputs], dtype=int)
    keys = np.empty((len(chunks), width), np.float32)
    is_last = np.zeros(len(chunks), bool)
    is_last[ends - 1] = True
    for rows in batches_by_length([len(first) + len(second) for first, second in chunks], batch_size):
        keys[rows] = embed([chunks[row] for row in rows])
        if advance:
            advance(int(is_last[rows].sum()))
    return np.split(keys, ends)[:-1]


def _in_tokens(reading: Reading, tokens: Tokens) -> list[Part]:
    if not reading.parts:
        return []
    starts = [start for start, _ in tokens.offsets]
    ends = [end for _, end in tokens.offsets]
    return [Part(bisect_right(ends, start), bisect_left(starts, end), prior) for start, end, prior in reading.parts]


def _in_characters(chunks: Chunks | None, tokens: Tokens) -> Chunks | None:
    if chunks is None:
        return None
    offsets = tokens.offsets
    return replace(chunks, spans=tuple((offsets[start][0], offsets[end - 1][1]) for start, end in chunks.spans))
