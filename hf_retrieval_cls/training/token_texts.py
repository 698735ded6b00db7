"""The text that a tokenized row stands for: that of the column which was tokenized, or else its decoded tokens.

A column's name is no guide. Beside the tokens of a review there may be a title, or the same review before redaction.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

from transformers import PreTrainedTokenizerBase

from ..data.columns import TEXT_NAMES
from ..memory.fields import column_key
from ..support.formats import JsonObject
from ..support.log import logger
from ..tokens.layout import Layout
from ..tokens.segmenter import Segmenter

Texts = tuple[str, ...]  # a text, or the two of a pair
SAMPLE_ROWS = 20


@dataclass(frozen=True)
class TokenTexts:
    columns: tuple[str, ...]  # the tokenized ones, if they were found
    texts: list[Texts]
    is_plain: list[bool]  # the row's tokens are simply what the tokenizer gives for its text


def token_texts(
    records: Sequence[JsonObject],
    rows: Sequence[list[int]],
    segmenter: Segmenter,
    tokenizer: PreTrainedTokenizerBase,
    *,
    is_random: bool,
) -> TokenTexts:
    """Find each row's text. Where a transform `is_random`, as an augmentation is, its tokens are no text to keep."""
    matcher = _Matcher(segmenter.layout, tokenizer)
    halves = list(map(segmenter.layout.unwrap, rows))
    count = 2 if any(second for _, second in halves) else 1
    strings = [name for name, value in records[0].items() if isinstance(value, str)]
    usual = tuple(name for name in strings if column_key(name) in {*TEXT_NAMES, "textpair"})

    def sample_matches(columns: tuple[str, ...]) -> int:
        return sum(matcher.compare(_cells(records[:SAMPLE_ROWS], columns), rows[:SAMPLE_ROWS])[0])

    matches = {columns: sample_matches(columns) for columns in permutations(strings, count)}
    found = max(matches, key=matches.__getitem__) if any(matches.values()) else ()
    texts = _cells(records, found or (usual if len(usual) == count else ()))
    is_own, is_plain = matcher.compare(texts, rows) if found else ([False] * len(rows), [False] * len(rows))
    others = [index for index in range(len(rows)) if not is_own[index]]
    replaced = 0
    for index in others:
        decoded = tuple(segmenter.decode(list(halves[index][:count])))
        if not texts[index] or (decoded[0].strip() and not is_random):
            replaced += bool(found or usual)
            texts[index] = decoded
    if others:
        _, are_plain = matcher.compare([texts[index] for index in others], [rows[index] for index in others])
        for index, plain in zip(others, are_plain, strict=True):
            is_plain[index] = plain
    if replaced:
        logger.info("The tokens of %d rows are not those of any column, so their text is the decoded tokens.", replaced)
    return TokenTexts(found, texts, is_plain)


def _cells(records: Sequence[JsonObject], columns: tuple[str, ...]) -> list[Texts]:
    return [tuple(str(record.get(name) or "") for name in columns) for record in records]


@dataclass(frozen=True)
class _Matcher:
    layout: Layout
    tokenizer: PreTrainedTokenizerBase

    def compare(self, texts: list[Texts], rows: Sequence[list[int]]) -> tuple[list[bool], list[bool]]:
        """Say for each row whether its tokens start those of its text, and whether no more was cut than had to be."""
        sides = (list(side) for side in zip(*texts, strict=True))
        tokens = [self.tokenizer(side, add_special_tokens=False, verbose=False)["input_ids"] for side in sides]
        starts = []
        is_plain = []
        for row, *wholes in zip(rows, *tokens, strict=True):
            given = list(map(self.layout.own_tokens, self.layout.unwrap(row)))[: len(wholes)]
            wholes = list(map(self.layout.own_tokens, wholes))
            both = zip(given, wholes, strict=True)
            starts.append(all(part == whole[: len(part) or None] for part, whole in both))
            is_plain.append(given == wholes or (starts[-1] and len(row) == self.tokenizer.model_max_length))
        return starts, is_plain
