"""Checking the texts and lists that a caller passes, and saying when two texts are the same."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable
from numbers import Number

from ..support.errors import UsageError, quote_value

MAX_TEXT_LENGTH = 1_000_000
# Marks of direction, the soft hyphen and spaces without width. Joiners are not among them, since they shape letters.
INVISIBLE = re.compile("[\u00ad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
Texts = str | Iterable[str | None]


def plain_value(value: object) -> object:
    """Turn a NumPy or torch scalar into Python's own, and a table's mark for a missing value into None."""
    if hasattr(value, "item") and getattr(value, "ndim", 0) == 0:
        value = value.item()
    if type(value).__name__ in ("NAType", "NaTType") or (isinstance(value, Number) and value != value):
        return None
    return value


def is_blank(value: object) -> bool:
    return not value.strip() if isinstance(value, str) else plain_value(value) is None


def is_single(values: object) -> bool:
    return isinstance(plain_value(values), str | int | float)


def as_list(values: object, name: str) -> list[object]:
    if is_single(values):
        return [plain_value(values)]
    is_table = hasattr(values, "keys") and not hasattr(values, "dtype")  # a dict or DataFrame, but not a Series
    if is_table or isinstance(values, bytes) or not isinstance(values, Iterable):
        raise UsageError(f"{name}={quote_value(values)} is not valid. Give one value or a list.")
    return [plain_value(value) for value in values]


def one_each(values: object, count: int, name: str) -> list[object]:
    """Return `count` values. A single value serves all examples."""
    given = as_list(values, name)
    if is_single(values):
        return given * count
    if len(given) != count:
        raise UsageError(f"There are {len(given)} {name} for {count} examples. Give one each.")
    return given


def text_lists(texts: object, text_pairs: object) -> tuple[list[str], list[str | None]]:
    """Return both arguments as lists of equal length. A missing text is empty, and a missing pair is None."""
    first = as_list(texts, "texts")
    second = [None] * len(first) if text_pairs is None else as_list(text_pairs, "text_pairs")
    if len(first) != len(second):
        raise UsageError(f"There are {len(first)} texts and {len(second)} text_pairs. Give one of each per input.")
    return (
        [checked_text(text, f"texts[{index}]") for index, text in enumerate(first)],
        [checked_text(text, f"text_pairs[{index}]") or None for index, text in enumerate(second)],
    )


def normalized_text(text: str) -> str:
    """Return the one spelling of a text, whether it came from a file or from Python."""
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\r", "\n").strip()


def text_digest(text: str, text_pair: str | None) -> str:
    """Return what defines "the same text": a hash of its one spelling. It is saved, so it is part of the format."""
    first = normalized_text(text)
    second = normalized_text(text_pair or "")
    return hashlib.blake2b(f"{len(first)}:{first}{second}".encode(), digest_size=12).hexdigest()


def purge_mark(digest: str) -> str:
    """Return all that is kept of a purged text: enough of its digest to know it when it comes again."""
    return digest[:10]


def check_characters(text: str, place: str) -> None:
    """Refuse half of a surrogate pair, which can be neither tokenized nor saved."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise UsageError(f"{place} has the broken character {text[error.start]!r}. Remove it.") from error


def checked_text(text: object, place: str) -> str:
    if text is None:
        return ""
    if not isinstance(text, str):
        raise UsageError(f"{place} is {quote_value(text)}. Give a string.")
    if len(text) > MAX_TEXT_LENGTH:
        raise UsageError(f"{place} has {len(text):,} characters; the limit is {MAX_TEXT_LENGTH:,}. Shorten it.")
    check_characters(text, place)
    return normalized_text(text)
