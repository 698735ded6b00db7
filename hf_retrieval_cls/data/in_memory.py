"""Lists, dicts of columns, DataFrames and Datasets."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

from ..core.errors import UsageError, listed, shown
from .columns import column_key
from .table import Table

# Records name their own fields; this many are looked at to learn the columns.
_LOOKAHEAD = 10_000


def from_records(name: str, numbered: Iterator[tuple[int, Any]], unit: str) -> Table:
    def records() -> Iterator[tuple[int, Mapping[Any, Any]]]:
        for number, record in numbered:
            if not isinstance(record, str | Mapping):
                raise UsageError(f"{name}, {unit} {number} is {shown(record)}. Give an object with a text and a label.")
            yield number, {"text": record} if isinstance(record, str) else record

    rest = records()
    head = list(islice(rest, _LOOKAHEAD))
    if not head:
        raise UsageError(f"{name} is empty. Give at least one example.")
    spelling: dict[str, str] = {}
    for key in dict.fromkeys(key for _, record in head for key in record):
        spelling.setdefault(column_key(key), str(key))
    table = Table(name, list(spelling.values()), iter(()), unit)

    def respelled(number: int, record: Mapping[Any, Any]) -> dict[str, Any]:
        row = {spelling.get(column_key(key), str(key)): value for key, value in record.items()}
        if len(row) < len(record):
            raise UsageError(f"{table.place(number)} spells a key in two ways: {listed(record)}. Keep one.")
        if "textpair" not in spelling and row.get("text_pair"):
            raise UsageError(f"{table.place(number)} has a text_pair, and the first rows have none. Give them one too.")
        return row

    table.rows = ((number, respelled(number, record)) for number, record in chain(head, rest))
    return table


def from_columns(name: str, columns: Mapping[Any, Any]) -> Table:
    lengths = {key: len(values) if hasattr(values, "__len__") else None for key, values in columns.items()}
    if len(set(lengths.values())) > 1 or None in lengths.values() or any(isinstance(v, str) for v in columns.values()):
        raise UsageError(f"{name}: the columns {listed(columns)} are not lists of one length. Give one value per row.")
    rows = (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))
    return from_records(name, enumerate(rows, 1), "row")


def from_frame(frame: Any) -> Table:
    columns = [str(column) for column in frame.columns]
    cells = frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
    rows = (dict(zip(columns, values, strict=True)) for values in cells)
    return Table("The DataFrame", columns, enumerate(rows, 1), "row")


def from_dataset(name: str, dataset: Any) -> Table:
    if dataset.features is None:
        return from_records(name, enumerate(dataset, 1), "row")
    names = {column: feature.names for column, feature in dataset.features.items() if hasattr(feature, "int2str")}
    return Table(name, list(dataset.features), enumerate(with_class_names(dataset.with_format(None), names), 1), "row")


def with_class_names(rows: Iterable[dict[str, Any]], names: Mapping[str, list[str]]) -> Iterator[dict[str, Any]]:
    """A ClassLabel column stores numbers, and -1 for an unlabelled row."""
    for row in rows:
        yield row | {
            column: None if row[column] is None or row[column] < 0 else classes[row[column]]
            for column, classes in names.items()
        }
