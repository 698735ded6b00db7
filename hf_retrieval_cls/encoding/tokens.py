"""From texts to the tokens that a model reads.

`Layout` works on token ids alone, and `Segmenter` puts a tokenizer in front of it.
"""

import math
import string
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import NamedTuple, Protocol

import numpy as np

from ..memory.rows import Encoded, Views
from ..support import JsonObject, UsageError, quote_value
from .chunking import MOST_CHUNKS, Decode, Span, chunk_spans
from .hashing import fingerprints, word_bits
from .mail import Part, Reading, read_mail

# A field's name, or a literal's token ids.
Piece = str | list[int]
# A text is read up to this many times `max_length`.
MOST_LENGTHS = 8
BATCH_SIZE = 32
# Inputs are tokenized and sorted this many at a time, which bounds memory use.
WINDOW = 4096
# Of a long text, this many characters are tokenized for each token that is read, and more only if they give too few.
_CHARACTERS_PER_TOKEN = 6
# A cut can split its last word into other tokens, so these must lie beyond what is read.
_SPARE_TOKENS = 128
SINGLE_TEMPLATE = "{text} It was{mask}."
PAIR_TEMPLATE = "{text}?{mask}, {text_pair}"
_FIELDS = {"text": "text", "text_pair": "text_pair", "aspect": "text_pair", "mask": "mask"}


class Segment(NamedTuple):
    """The user's own tokens."""

    first: list[int]
    second: list[int]


class Input(NamedTuple):
    """A text or a pair, as far as the model reads it."""

    whole: Segment
    chunks: list[Segment]  # each takes a pass through the encoder; a short text is its own
    spans: list[Span]  # for a text in chunks, their places among the tokenizer's tokens of it
    truncated: bool
    complete: bool  # there are tokens, none is unknown, and they are too few to have been cut
    priors: tuple[float, ...] = ()  # for a mail in parts, that of each chunk

    @property
    def worded(self) -> Segment:
        """What the words view reads. It cannot weigh a mail's parts, so it takes those with even odds or more."""
        likely = (chunk.first for chunk, prior in zip(self.chunks, self.priors, strict=False) if prior >= 0)
        tokens = list(chain.from_iterable(likely))
        return Segment(tokens, []) if tokens else self.whole


class Assembled(NamedTuple):
    ids: list[int]
    types: list[int]
    pooled: list[int]  # 1 for the tokens that the key is made of


@dataclass(frozen=True)
class Layout:
    special: JsonObject  # token ids, or None, by role
    pieces: list[Piece]
    blend: dict[str, list[int]] | None
    max_length: int
    pools_mask: bool
    unpooled: int  # tokens at the start that take no part in the key
    line_breaks: list[list[int]] | None  # tokens of white space, each with its line breaks; None to truncate
    joins_fragments: bool = False  # a paragraph that says nothing is no chunk of its own
    opening: int | None = None  # of a longer text, the encoder reads only so many tokens, and the words view the rest
    cleans_mail: bool = False  # a text is read as `read_mail` gives it
    skips_references: bool = False  # and without its references, which older models have in their keys

    @cached_property
    def text_budget(self) -> int:
        template = sum(len(piece) for piece in self.pieces if isinstance(piece, list)) + self.pieces.count("mask")
        return self.max_length - len(self._role("start") + self._role("end")) - template

    @cached_property
    def pair_budget(self) -> int:
        return self.text_budget - (0 if "text_pair" in self.pieces else len(self.special["between"]))

    @property
    def text_limit(self) -> int:
        """How many tokens of a single text are read."""
        return self.text_budget * (1 if self.line_breaks is None else MOST_LENGTHS)

    @cached_property
    def reserved(self) -> frozenset[int]:
        roles = [token for name in ("start", "end", "pad", "mask") for token in self._role(name)]
        return frozenset(roles + self.special.get("reserved", []))

    def is_unknown(self, token: int) -> bool:
        """Say whether the encoder lacks this token. An emoji may have one that only the words view reads."""
        return token == self.special["unknown"] or token >= self.special.get("first_emoji", math.inf)

    def wrap(self, first: list[int], second: list[int]) -> list[int]:
        """Return what the tokenizer would give for these tokens."""
        return self._role("start") + first + (self.special["between"] + second if second else []) + self._role("end")

    def unwrap(self, ids: list[int]) -> tuple[list[int], list[int]]:
        """Return the tokens of the first text and of the second. The caller may have left out the special ones."""
        start = int(ids[:1] == [self.special["start"]])
        end = len(ids) - int(ids[-1:] == [self.special["end"]])
        ids = ids[start:end]
        between = self.special["between"]
        # A question about single texts has no place for a second one, so there a separator can only have been typed.
        is_single = "reserved" in self.special and "text_pair" not in self.pieces
        if between and between[0] in ids and not is_single:
            for place in range(ids.index(between[0]), len(ids)):
                if ids[place : place + len(between)] == between:
                    return ids[:place], ids[place + len(between) :]
        return ids, []

    def read(self, ids: list[int], decode: Decode, parts: Sequence[Part] = ()) -> Input:
        """Cut or chunk the tokenizer's `ids`, which have no padding. A mail's `parts` count the text's own tokens."""
        marked, second = self.unwrap(ids)
        first = self.own_tokens(marked)
        second = self.own_tokens(second)
        if self.opening and not second and len(first) > self.opening:
            return self._in_chunks(marked, [(0, self.opening)], len(marked) > self.text_limit)
        read = marked[: self.text_limit]
        if not second and 1 < len(chunked := self._part_spans(read, parts)) <= MOST_CHUNKS:
            return self._in_chunks(marked, list(chunked), len(marked) > len(read), tuple(chunked.values()))
        is_long = self.line_breaks is not None and not second and len(first) > self.text_budget
        if is_long and (
            spans := chunk_spans(read, self.blanks, self.text_budget, decode if self.joins_fragments else None)
        ):
            is_cut = len(marked) > len(read) or any(token not in self.blanks for token in read[spans[-1][1] :])
            return self._in_chunks(marked, spans, is_cut)
        budget = self.pair_budget if second else self.text_budget
        # The longer text gives way first.
        kept = min(len(first), max(budget - len(second), (budget + 1) // 2))
        whole = Segment(first[:kept], second[: budget - kept])
        return Input(whole, [whole], [], len(first) + len(second) > budget, self._is_complete(whole, budget))

    def own_tokens(self, ids: list[int]) -> list[int]:
        """Drop our mark for a line break, and disarm a typed "<mask>", which some tokenizers turn into that token."""
        unknown = self.special["unknown"]
        mark = self.special.get("line_break")
        if mark not in ids and self.reserved.isdisjoint(ids):
            return ids
        if unknown is None:
            return [token for token in ids if token != mark and token not in self.reserved]
        return [unknown if token in self.reserved else token for token in ids if token != mark]

    def assemble(self, segment: Segment, context: Sequence[int] = ()) -> Assembled:
        """Put a segment into the template. `context` holds the tokens of concatenated neighbors."""
        blended = _blended(segment, self.blend) if self.blend and segment.second else segment
        first, second = map(self._without_emoji, blended)
        context = self._without_emoji(list(context))
        ids = [*self._role("start"), *context]
        mask = None
        second_at = None
        borrowed = range(len(ids) - len(context), len(ids))
        for piece in self.pieces:
            if isinstance(piece, list):
                ids += piece
            elif piece == "mask":
                mask = len(ids)
                ids += self._role("mask")
            else:
                ids += first if piece == "text" else second
                if second and "text_pair" not in self.pieces:
                    ids += self.special["between"]
                    second_at = len(ids)
                    ids += second
        ids += self._role("end")
        types = [0] * len(ids) if second_at is None else [0] * second_at + [1] * (len(ids) - second_at)
        pooled = [int(not self.pools_mask)] * len(ids)
        for place in chain(range(min(self.unpooled, len(ids))), borrowed):
            pooled[place] = 0
        if self.pools_mask and mask is not None:
            pooled[mask] = 1
        return Assembled(ids, types, pooled)

    def _in_chunks(self, marked: list[int], spans: list[Span], is_cut: bool, priors: tuple[float, ...] = ()) -> Input:
        whole = Segment(self.own_tokens(marked[: self.text_limit]), [])
        chunks = [Segment(self.own_tokens(marked[start:end]), []) for start, end in spans]
        return Input(whole, chunks, spans, is_cut, not is_cut and self._is_complete(whole, self.text_limit), priors)

    def _part_spans(self, tokens: list[int], parts: Sequence[Part]) -> dict[Span, float]:
        """Return a span for each part, or several for a long one, each with the part's prior."""
        spans: dict[Span, float] = {}
        for start, end, prior in parts:
            own = tokens[start:end]
            inner = chunk_spans(own, self.blanks, self.text_budget) if len(own) > self.text_budget else [(0, len(own))]
            spans |= {(start + first, start + last): prior for first, last in inner if first < last}
        return spans

    def _role(self, name: str) -> list[int]:
        return [] if self.special[name] is None else [self.special[name]]

    def _without_emoji(self, tokens: list[int]) -> list[int]:
        """Make each run of emoji the one unknown token that the encoder's own tokenizer would give."""
        first = self.special.get("first_emoji")
        if first is None or max(tokens, default=0) < first:
            return tokens
        kept = [token for before, token in pairwise([0, *tokens]) if min(before, token) < first]
        return [token if token < first else self.special["unknown"] for token in kept]

    @cached_property
    def blanks(self) -> dict[int, int]:
        """The tokens of white space, each with the number of its line breaks."""
        return {pair[0]: pair[1] for pair in self.line_breaks or []}

    def _is_complete(self, segment: Segment, budget: int) -> bool:
        tokens = segment.first + segment.second
        return 0 < len(tokens) < budget and self.special["unknown"] not in tokens and not self.is_unknown(max(tokens))


def pad_rows(rows: Sequence[Sequence[int]], fill: int, least_width: int = 0) -> np.ndarray:
    lengths = list(map(len, rows))
    is_real = np.arange(max(least_width, *lengths)) < np.array(lengths)[:, None]
    array = np.full(is_real.shape, fill, np.int64)
    array[is_real] = np.fromiter(chain.from_iterable(rows), np.int64)
    return array


def network_inputs(rows: Sequence[Assembled], pad_id: int, least_width: int = 0) -> dict[str, np.ndarray]:
    ids, types, pooled = zip(*rows, strict=True)
    padded = pad_rows(ids, -1, least_width)
    return {
        "input_ids": np.where(padded < 0, pad_id, padded),
        "attention_mask": (padded >= 0).astype(np.int64),
        "token_type_ids": pad_rows(types, 0, least_width),
        "pooled": pad_rows(pooled, 0, least_width),
    }


def _blended(segment: Segment, blend: dict[str, list[int]]) -> Segment:
    """Make "It rains." and "The road is wet." read as one sentence around the mask."""
    first, (opener, *rest) = segment
    lower = dict(zip(blend["upper"], blend["lower"], strict=True))
    return Segment(first[:-1] if first and first[-1] in blend["stops"] else first, [lower.get(opener, opener), *rest])


class Tokens(Protocol):
    @property
    def ids(self) -> list[int]: ...

    @property
    def offsets(self) -> list[tuple[int, int]]: ...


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
        return self.inputs(readings, self.tokens([one.text for one in readings]), pairs)

    def segments(self, texts: Sequence[str], pairs: Sequence[str | None]) -> list[Segment]:
        return [found.whole for found in self.read(texts, pairs)]

    def input_ids(self, texts: Sequence[str], pairs: Sequence[str | None]) -> list[list[int]]:
        """Return what `forward` takes for each input, less the tokens that it would not read."""
        tokens = self.tokens([one.text for one in self.readings(texts)])
        return self._input_ids(tokens, pairs, self.layout.text_limit)

    def fingerprints(self, texts: Sequence[str], pairs: Sequence[str | None]) -> np.ndarray:
        windows = (slice(start, start + WINDOW) for start in range(0, len(texts) or 1, WINDOW))
        return np.concatenate([fingerprints_of(self.read(texts[window], pairs[window])) for window in windows])

    def words(self, inputs: list[Input]) -> np.ndarray:
        return word_bits([chain(*found.worded) for found in inputs], self.layout.blanks)

    def inputs(self, readings: list[Reading], tokens: list[Tokens], pairs: Sequence[str | None]) -> list[Input]:
        """Lay out what has been read and tokenized."""
        rows = zip(self._input_ids(tokens, pairs), map(_in_tokens, readings, tokens), strict=True)
        return [self.layout.read(ids, self.decode, parts) for ids, parts in rows]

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

    def unknown_share(self, text: str, pair: str | None) -> float:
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
    return fingerprints([found.whole for found in inputs])


def batches_by_length(lengths: Sequence[int], batch_size: int) -> list[list[int]]:
    """Group row numbers into batches of similar length, so that little is padded."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    return [order[start : start + batch_size] for start in range(0, len(order), batch_size)]


def _in_tokens(reading: Reading, tokens: Tokens) -> list[Part]:
    if not reading.parts:
        return []
    starts = [start for start, _ in tokens.offsets]
    ends = [end for _, end in tokens.offsets]
    return [Part(bisect_right(ends, start), bisect_left(starts, end), prior) for start, end, prior in reading.parts]


# Templates as users write them. A saved model has its own as token ids, and needs none of this.


def parse_template(template: str) -> list[tuple[str, str | None]]:
    """Split the template into (literal, the field that follows it) pairs."""
    fix = f"Write it like {SINGLE_TEMPLATE!r} or {PAIR_TEMPLATE!r}, and double any brace that is meant literally."
    try:
        parts = list(string.Formatter().parse(template))
    except ValueError as error:
        raise UsageError(f"template={quote_value(template)} has an unmatched brace. {fix}") from error
    parsed: list[tuple[str, str | None]] = []
    for literal, name, spec, conversion in parts:
        if name is not None and (name not in _FIELDS or spec or conversion):
            raise UsageError(f"template={quote_value(template)} has the unknown field {{{name}}}. {fix}")
        before = parsed.pop()[0] if parsed and parsed[-1][1] is None else ""  # a doubled brace parts a literal
        parsed.append((before + literal, _FIELDS[name] if name else None))
    names = [name for _, name in parsed]
    if names.count("text") != 1 or names.count("mask") > 1 or names.count("text_pair") > 1:
        raise UsageError(f"template={quote_value(template)} needs {{text}} once, and no field twice. {fix}")
    return parsed


def has_mask(template: str | None) -> bool:
    return template is not None and any(name == "mask" for _, name in parse_template(template))


def check_template(template: str, *, needs_mask: bool) -> None:
    parse_template(template)
    if needs_mask and not has_mask(template):
        raise UsageError(f"template={quote_value(template)} has no {{mask}}, which the head reads. Add one.")
