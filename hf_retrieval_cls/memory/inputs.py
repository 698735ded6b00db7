"""From what a caller passes as texts, labels or ids to plain, checked lists."""

import unicodedata
from collections.abc import Iterable
from numbers import Number

from ..support.errors import UsageError, quote_value

MAX_TEXT_LENGTH = 1_000_000
Texts = str | Iterable[str | None]


def plain_value(value: object) -> object:
    """A NumPy or torch scalar as Python's own, and None for the ways in which tables mark a missing value."""
    if hasattr(value, "item") and getattr(value, "ndim", 0) == 0:
        value = value.item()
    if type(value).__name__ in ("NAType", "NaTType") or (isinstance(value, Number) and value != value):
        return None
    return value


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
    """A single value serves all `count` examples."""
    given = as_list(values, name)
    if is_single(values):
        return given * count
    if len(given) != count:
        raise UsageError(f"There are {len(given)} {name} for {count} examples. Give one each.")
    return given


def tags_each(values: object, count: int, is_one_example: bool) -> list[object]:
    """Like `one_each`, where an example takes a list. A flat list for a lone text or id is its tags."""
    given = as_list(values, "labels")
    return (
        [given]
        if is_one_example and all(map(is_single, given))
        else one_each(values if is_single(values) else given, count, "labels")
    )


def text_lists(texts: Texts, text_pairs: Texts | None) -> tuple[list[str], list[str | None]]:
    """Both arguments as lists of equal length. A missing text is empty, and a missing pair None."""
    first = as_list(texts, "texts")
    second = [None] * len(first) if text_pairs is None else as_list(text_pairs, "text_pairs")
    if len(first) != len(second):
        raise UsageError(f"There are {len(first)} texts and {len(second)} text_pairs. Give one of each per input.")
    return (
        [checked_text(text, f"texts[{index}]") for index, text in enumerate(first)],
        [checked_text(text, f"text_pairs[{index}]") or None for index, text in enumerate(second)],
    )


def normalized_text(text: str) -> str:
    """The one spelling of a text, whether it came from a file or from Python."""
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\r", "\n").strip()


def check_characters(text: str, place: str) -> None:
    """Half of a surrogate pair can be neither tokenized nor saved."""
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
