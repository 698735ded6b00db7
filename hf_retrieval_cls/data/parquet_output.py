"""Writes a table's own columns to Parquet with further ones beside them, in memory that does not grow with the rows."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

import pyarrow
from pyarrow.parquet import ParquetWriter

from ..memory.inputs import plain_value
from ..storage.files import output_file
from ..support import json_text
from .columns import Column
from .readers.parquet import BATCH_ROWS, BatchRow
from .sources import Row
from .table import Table

Result = TypeVar("Result")
_ROW_GROUP_BYTES = 2**23


def inferred_schema(table: Table) -> pyarrow.Schema:
    """Go through a table that has no types, and find one for each column that holds all its values."""
    kinds: list[set[str]] = [set() for _ in table.columns]
    for _, cells in table.rows:
        for seen, cell in zip(kinds, cells, strict=False):
            value = plain_value(cell)
            if type(value) is int and abs(value) > 2**53:  # which a float would round
                seen.add("long" if abs(value) < 2**63 else "str")
            elif value is not None:
                seen.add(type(value).__name__)
    return pyarrow.schema(zip(table.columns, map(_type_for, kinds), strict=True))


def _type_for(kinds: set[str]) -> pyarrow.DataType:
    holding = {"bool": {"bool"}, "int64": {"int", "long"}, "double": {"int", "float"}}
    return pyarrow.type_for_alias(next((name for name, held in holding.items() if kinds and kinds <= held), "string"))


def write_parquet(
    path: str,
    answers: Iterator[tuple[Row, Result]],
    own: pyarrow.Schema,
    columns_of: Callable[[Sequence[Result]], pyarrow.Table],
    names: list[str],
) -> None:
    """Write each row's cells, which have the schema `own`, and then its result's columns, all under these names."""
    fields = zip([*own, *columns_of([]).schema], names, strict=True)
    schema = pyarrow.schema([field.with_name(name) for field, name in fields], own.metadata)
    with output_file(path, "results") as file, ParquetWriter(file, schema) as writer:
        waiting: list[pyarrow.Table] = []
        size = 0
        for cells, results in _batches(answers, own):
            waiting.append(pyarrow.table([*cells, *columns_of(results).columns], schema=schema))
            size += waiting[-1].nbytes
            if size >= _ROW_GROUP_BYTES:
                writer.write_table(pyarrow.concat_tables(waiting))
                waiting = []
                size = 0
        if waiting:
            writer.write_table(pyarrow.concat_tables(waiting))


def _batches(
    answers: Iterator[tuple[Row, Result]], own: pyarrow.Schema
) -> Iterator[tuple[list[pyarrow.Array], list[Result]]]:
    """Yield the columns of some rows, and their results. Rows that were read from Parquet give their batch as it is."""
    for first in answers:
        batch = first[0].cells.batch if isinstance(first[0].cells, BatchRow) else None
        rows, results = zip(first, *islice(answers, (BATCH_ROWS if batch is None else len(batch)) - 1), strict=True)
        if batch is None:
            yield [_column(rows, position, field.type) for position, field in enumerate(own)], list(results)
        else:
            yield batch.columns, list(results)


def _column(rows: Sequence[Row], position: int, kind: pyarrow.DataType) -> pyarrow.Array:
    values = [plain_value(row.cell(Column("", position))) for row in rows]
    if kind == pyarrow.string():
        texts = (json_text(value) if isinstance(value, list | dict | bool) else value for value in values)
        # JSON can hold half a surrogate pair, and Parquet cannot.
        values = [None if text is None else str(text).encode(errors="backslashreplace").decode() for text in texts]
    return pyarrow.array(values, kind)
