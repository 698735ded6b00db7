"""What a caller passes: texts, lists and records, and when two texts are the same."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import lru_cache
from numbers import Number
from typing import TYPE_CHECKING, Any, Self, TypeGuard

from ..support import JsonObject, UsageError, quote_value, quote_values

if TYPE_CHECKING:
    from .labels import LabelSpace


MAX_TEXT_LENGTH = 1_000_000
# Marks of direction, the soft hyphen and spaces without width. Joiners are not among them, since they shape letters.
INVISIBLE = re.compile("[\u00ad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
Texts = str | Iterable[str | None]
# One text or record, or a list, an array, a Series or a table of them.
Inputs = str | Mapping[str, object] | Iterable[str | Mapping[str, object] | None]
# A record's values by `column_key`. A table may have several columns of one name.
_Cells = dict[str, list[object]]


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
    if hasattr(values, "to_pylist"):  # of Arrow
        values = values.to_pylist()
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


# The columns that a model was made from, and reading a caller's records by them.


@dataclass(frozen=True)
class Fields:
    """Each name is as the reading options take it, so "Comment#2" is the second column of that name."""

    text: tuple[str, ...] = ("text",)  # joined
    pair: str | None = None
    label: tuple[str, ...] = ()
    id: str | None = None

    @classmethod
    def from_record(cls, record: JsonObject | None) -> Self | None:
        return cls(tuple(record["text"]), record["pair"], tuple(record["label"]), record["id"]) if record else None


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """Return what two spellings of a column's name share."""
    return re.sub(r"[\s_\-]+", "", INVISIBLE.sub("", name[:200])).casefold()


def joined_text(cells: Iterable[tuple[str, object]], place: str) -> str:
    """Join cells, each given with its column's name, into one text with a line each. Blank ones are passed over."""
    parts = [part for name, value in cells if (part := cell_text(value, place, name))]
    return checked_text("\n".join(parts), f"{place}: 'text'") if len(parts) > 1 else "".join(parts)


def cell_text(value: object, place: str, column: str) -> str:
    if is_blank(value):
        return ""
    if _is_several(value):
        raise UsageError(f"{place}: {column!r} is {quote_value(value)}. Give plain text, or choose another column.")
    text = str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
    return checked_text(text, f"{place}: {column!r}")


def _is_several(value: object) -> TypeGuard[Sized]:
    return isinstance(value, Sized) and not isinstance(value, str)


def numbered_name(name: str) -> tuple[str, slice] | None:
    """Split a name such as "Comment#2" into the columns' name and which of them it means."""
    found = re.fullmatch(r"(.+)#([1-9]\d{0,5})", name)
    return (found[1], slice(int(found[2]) - 1, int(found[2]))) if found else None


def cell_id(value: object, place: str) -> str | int | None:
    return value if isinstance(value, int) and not isinstance(value, bool) else cell_text(value, place, "id") or None


@dataclass
class Records:
    """A caller's inputs as texts. Those that were records also keep their other fields."""

    fields: Fields
    is_single: bool
    texts: list[str]
    pairs: list[str | None]
    cells: list[_Cells]
    notes: list[str]  # on fields that were missing

    def values(self, *names: str | None) -> list[object]:
        """Return each record's value in the first of these fields that it has, or None."""
        found = ((value for name in names if name for value in _values(cells, name)) for cells in self.cells)
        return [next(own, None) for own in found]

    def ids(self) -> list[str | int | None]:
        return [cell_id(value, f"texts[{index}]") for index, value in enumerate(self.values(self.fields.id or "id"))]

    def labels(self, space: "LabelSpace") -> list[object]:
        """Return each record's own label or tags, in the form that a caller would give them."""
        own = self.fields.label or ("label",)
        found = []
        for index, cells in enumerate(self.cells):
            names = next((names for names in (own, ("label",), ("labels",)) if _values(cells, names[0])), None)
            if names is None:
                raise UsageError(f"texts[{index}] lacks a label in {quote_values(own)}. Give the argument `labels`.")
            values = [value for name in names for value in _values(cells, name) or [None]]
            found.append(space.from_record(values, f"texts[{index}]"))
        return found


def read_records(fields: Fields | None, inputs: object, text_pairs: object = None) -> Records:
    """Read texts, records or a table. A record's fields are joined as the model's own columns were."""
    fields = fields or Fields()
    items, is_one = _items(inputs, fields)
    texts = list(items)
    pairs: list[str | None] = [None] * len(items)
    given = {index: item for index, item in enumerate(items) if isinstance(item, dict)}
    for index, cells in given.items():
        texts[index], pairs[index] = _text_and_pair(cells, fields, f"texts[{index}]")
    checked, given_pairs = text_lists(texts, text_pairs)
    notes = []
    if lacking := [name for name in fields.text if not all(_values(cells, name) for cells in given.values())]:
        notes.append(
            f"Some records lack {quote_values(lacking)}, which the model was made from. Each was read by those of "
            f"{quote_values(fields.text)} that it has, or else by its 'text', and by no other field."
        )
    has_pairs = (_values(cells, fields.pair or "") or _values(cells, "text_pair") for cells in given.values())
    if fields.pair and text_pairs is None and not all(has_pairs):
        notes.append(f"Some records lack {fields.pair!r}, the model's second text, and were read without one.")
    all_cells = [given.get(index, {}) for index in range(len(items))]
    return Records(fields, is_one, checked, pairs if text_pairs is None else given_pairs, all_cells, notes)


def _items(inputs: Any, fields: Fields) -> tuple[list[object], bool]:
    """Return each input as a text or as cells, and whether a single one was given."""
    if hasattr(inputs, "itertuples") and hasattr(inputs, "columns"):  # a DataFrame
        return _rows(inputs.items(), len(inputs), fields), False
    if hasattr(inputs, "to_pylist") and hasattr(inputs, "columns"):  # a Table or RecordBatch of Arrow
        return _rows(zip(inputs.column_names, inputs.columns, strict=True), len(inputs), fields), False
    if hasattr(inputs, "items"):
        cells = _cells(inputs.items())
        if isinstance(inputs, Mapping):
            texts = (value for name in (*fields.text, "text") for value in _values(cells, name))
            if (column := next(filter(_is_several, texts), None)) is not None:  # a dict of lists
                return _rows(inputs.items(), len(column), fields), False
            return [cells], True
        if all(_values(cells, name) for name in fields.text):  # a Series that is a row of such a table
            return [cells], True
    items = as_list(inputs, "texts")
    return [_cells(item.items()) if isinstance(item, Mapping) else item for item in items], is_single(inputs)


def _rows(columns: Iterable[tuple[object, object]], count: int, fields: Fields) -> list[object]:
    """Return the cells of each row. Columns that no field names stay unread, whatever they hold."""
    names = (*fields.text, *fields.label, fields.pair or "", fields.id or "id", "text", "text_pair", "label", "labels")
    keys = {key for name in map(column_key, names) for key in (name, name.rpartition("#")[0]) if key}
    used = [(name, as_list(values, f"texts[{name!r}]")) for name, values in columns if column_key(str(name)) in keys]
    for name, values in used:
        if len(values) != count:
            raise UsageError(f"texts[{name!r}] has {len(values)} values for {count} rows. Give one per row.")
    return [_cells((name, values[row]) for name, values in used) for row in range(count)]


def _cells(items: Iterable[tuple[object, object]]) -> _Cells:
    cells: _Cells = {}
    for name, value in items:
        cells.setdefault(column_key(str(name)), []).append(plain_value(value))
    return cells


def _values(cells: _Cells, name: str) -> Sequence[object]:
    if (key := column_key(name)) in cells:
        return cells[key]
    numbered = numbered_name(key)
    return cells.get(numbered[0], [])[numbered[1]] if numbered else []


def _text_and_pair(cells: _Cells, fields: Fields, place: str) -> tuple[str, str | None]:
    own = [(name, value) for name in fields.text for value in _values(cells, name)]
    plain = [("text", value) for value in _values(cells, "text")]
    if not (own or plain):
        raise UsageError(
            f"{place} has none of the fields that the model reads: {quote_values(fields.text)}. Rename yours, or give "
            "the texts themselves."
        )
    text = joined_text(own, place) or joined_text(plain, place)
    pair = fields.pair if fields.pair and _values(cells, fields.pair) else "text_pair"
    return text, joined_text(((pair, value) for value in _values(cells, pair)), place) or None
