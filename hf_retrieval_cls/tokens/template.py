"""Prompt templates and label words, from strings to token ids."""

import string
from collections.abc import Mapping, Sequence
from typing import Protocol

from ..memory.labels import Label, class_indices
from ..support.errors import UsageError, quote_value, quote_values

SINGLE_TEMPLATE = "{text} It was{mask}."
PAIR_TEMPLATE = "{text}?{mask}, {text_pair}"
_FIELDS = {"text": "text", "text_pair": "text_pair", "aspect": "text_pair", "mask": "mask"}
# Words that open a sentence and are no names, so that they can lose their capital.
_OPENERS = (
    "A An The This That These Those There It He She They We You His Her Their Our My Your Some Many Most Several All "
    "No Nobody Someone Everyone One Two Three Four Five People Men Women Children Kids Man Woman In On At For If When "
    "After As What How Why Who Where Which Is Are Do Does Can"
)
# A field's name, or a literal's token ids.
Piece = str | list[int]


class Tokenizer(Protocol):
    unk_token_id: int

    def encode(self, text: str, *, add_special_tokens: bool) -> list[int]: ...


def parse_template(template: str) -> list[tuple[str, str | None]]:
    """The template as (literal, the field that follows it) pairs."""
    fix = f"Write it like {SINGLE_TEMPLATE!r} or {PAIR_TEMPLATE!r}, and double any brace that is meant literally."
    try:
        parts = list(string.Formatter().parse(template))
    except ValueError as error:
        raise UsageError(f"template={quote_value(template)} has an unmatched brace. {fix}") from error
    for _, name, spec, conversion in parts:
        if name is not None and (name not in _FIELDS or spec or conversion):
            raise UsageError(f"template={quote_value(template)} has the unknown field {{{name}}}. {fix}")
    parsed: list[tuple[str, str | None]] = []
    for literal, name, _, _ in parts:
        before = parsed.pop()[0] if parsed and parsed[-1][1] is None else ""  # a doubled brace parts a literal
        parsed.append((before + literal, _FIELDS[name] if name else None))
    names = [name for _, name in parsed]
    if names.count("text") != 1 or names.count("mask") > 1 or names.count("text_pair") > 1:
        raise UsageError(f"template={quote_value(template)} needs {{text}} once, and no field twice. {fix}")
    return parsed


def has_field(template: str | None, field: str) -> bool:
    return template is not None and any(name == field for _, name in parse_template(template))


def spaces_a_text(template: str | None) -> bool:
    """Whether a space precedes a text. Byte-level tokenizers must then join it to the text's first word."""
    parts = parse_template(template) if template else []
    return any(literal.endswith(" ") and name in ("text", "text_pair") for literal, name in parts)


def compile_template(template: str | None, tokenizer: Tokenizer) -> list[Piece]:
    pieces: list[Piece] = []
    for literal, name in parse_template(template or "{text}"):
        # A space before a field belongs to the token that fills the field.
        literal = literal.rstrip(" ") if name else literal
        if literal:
            pieces.append(_continuation(tokenizer, literal) if pieces else _ids(tokenizer, literal))
        if name:
            pieces.append(name)
    return pieces


def compile_label_words(
    labels: Sequence[Label], words: Mapping[str, str] | None, tokenizer: Tokenizer
) -> list[list[int]]:
    chosen = [str(label).replace("_", " ") for label in labels]
    for index, word in zip(
        class_indices(list(words or {}), labels, "label_words"), (words or {}).values(), strict=True
    ):
        chosen[index] = word
    ids = [_continuation(tokenizer, " " + word.strip()) if word.strip() else [] for word in chosen]
    owners: dict[tuple[int, ...], Label] = {}
    for label, word, tokens in zip(labels, chosen, ids, strict=True):
        if not set(tokens) - {tokenizer.unk_token_id}:
            raise UsageError(
                f"label_words: the encoder has no token for {word!r}, the word of class {label!r}. Give another."
            )
        # The head averages over a word's tokens, so their order cannot tell two words apart.
        other = owners.setdefault(tuple(sorted(tokens)), label)
        if other != label:
            raise UsageError(
                f"label_words: classes {quote_values([other, label])} have the same tokens. Give each its own."
            )
    return ids


def compile_blend(tokenizer: Tokenizer) -> dict[str, list[int]]:
    """The tokens that `blend_pairs` drops from the end of a text, and those that it swaps at the start of the next."""
    stops = [ids[0] for mark in (".", " .") if len(ids := _continuation(tokenizer, mark)) == 1]
    swaps = [[_continuation(tokenizer, f" {form}") for form in (word, word.lower())] for word in _OPENERS.split()]
    swaps = [[upper, lower] for upper, lower in swaps if len(upper) == len(lower) == 1 and upper != lower]
    return {"stops": stops, "upper": [swap[0][0] for swap in swaps], "lower": [swap[1][0] for swap in swaps]}


def _ids(tokenizer: Tokenizer, text: str) -> list[int]:
    return tokenizer.encode(text, add_special_tokens=False)


def _continuation(tokenizer: Tokenizer, text: str) -> list[int]:
    """Tokens of `text` in mid-sentence, where a tokenizer adds no start-of-text space."""
    anchor = _ids(tokenizer, "a")
    joined = _ids(tokenizer, "a" + text)
    return joined[len(anchor) :] if joined[: len(anchor)] == anchor else _ids(tokenizer, text)
