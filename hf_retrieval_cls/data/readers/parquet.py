"""Reads Parquet files, and folders of them as Spark, Hive and Dask write those."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow
from pyarrow.parquet import ParquetFile, RowGroupMetaData

from ...support import UsageError
from ..table import Table
from .records import class_name

BATCH_ROWS = 1024
_NULL = "__HIVE_DEFAULT_PARTITION__"
Partition = dict[str, str | None]


@dataclass(slots=True, eq=False)
class BatchRow(Sequence[object]):
    """The cells of a row. A column becomes Python's values only once a cell of it is asked for."""

    batch: pyarrow.RecordBatch
    column: Callable[[int], list[object]]
    row: int

    def __getitem__(self, position: Any) -> Any:
        return self.column(position)[self.row]

    def __len__(self) -> int:
        return self.batch.num_columns

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)


def read_parquet(name: str, files: Sequence[Path], folder: Path) -> Table:
    """Read files as one table. The keys of the `key=value` folders below `folder` are columns too."""
    schema = _shared_schema(files)
    partitions = _partitions(files, folder)
    keys = dict.fromkeys(key for partition in partitions for key in partition if key not in schema.names)
    with _reading(name):
        schema = pyarrow.schema([*schema, *(_key_field(key, partitions) for key in keys)], schema.metadata)
        # This is where the datasets library keeps the names of a ClassLabel.
        features = json.loads((schema.metadata or {}).get(b"huggingface", b"{}")).get("info", {}).get("features", {})

    def values(batch: pyarrow.RecordBatch, position: int) -> list[object]:
        column = batch.schema.names[position]
        try:
            return [class_name(value, features.get(column)) for value in batch.column(position).to_pylist()]
        except (pyarrow.ArrowException, ValueError, OverflowError) as error:
            raise UsageError(f"{name}: the column {column!r} cannot be read ({error}). Leave it out.") from error

    def rows() -> Iterator[BatchRow]:
        for path, partition in zip(files, partitions, strict=True):
            # A data set's own scanner holds a whole row group, and that may be the whole file.
            with _reading(path), _open(path) as file:
                for own in file.iter_batches(BATCH_ROWS):
                    batch = _conformed(own, schema, partition)
                    column = cache(partial(values, batch))
                    yield from (BatchRow(batch, column, row) for row in range(len(batch)))

    return Table(name, schema.names, enumerate(rows(), 1), "row", schema=schema)


def _partitions(files: Sequence[Path], folder: Path) -> list[Partition]:
    """Return the values in the names of each file's `key=value` folders."""
    pairs = ([part.partition("=") for part in path.relative_to(folder).parts[:-1] if "=" in part] for path in files)
    return [{unquote(key): None if value == _NULL else unquote(value) for key, _, value in own} for own in pairs]


def _key_field(key: str, partitions: list[Partition]) -> pyarrow.Field:
    """Take a key for a whole number only where that loses nothing. A postal code keeps its leading zero."""
    values = [value for partition in partitions if (value := partition.get(key)) is not None]
    are_numbers = values and all(re.fullmatch(r"0|-?[1-9][0-9]{0,8}", value) for value in values)
    return pyarrow.field(key, pyarrow.int32() if are_numbers else pyarrow.string())


def _open(path: Path) -> ParquetFile:
    # Spark's timestamps are in microseconds. As nanoseconds, the year 9999 would silently become another.
    return ParquetFile(path, buffer_size=2**20, pre_buffer=False, coerce_int96_timestamp_unit="us")


def _shared_schema(files: Sequence[Path]) -> pyarrow.Schema:
    """Return every column of any file, with a type that holds all its values."""
    with _reading(files[0]), _open(files[0]) as file:
        first = file.schema_arrow
        schema = _typed_where_filled(file)
    declared = {field.name: field.type for field in first}
    for path in files[1:]:
        with _reading(path), _open(path) as file:
            own = _typed_where_filled(file)
            declared = {field.name: field.type for field in file.schema_arrow} | declared
        if own != schema:
            schema = _unified(schema, own, path)
    fields = [field.with_type(declared[field.name]) if field.type == pyarrow.null() else field for field in schema]
    # Others' notes, such as Spark's, list the columns, and would hide those that an output adds. pandas' give the
    # first file's types, and it would fail on a column that has another in the table.
    has_same_types = all(field.type == own.type for field, own in zip(fields, first, strict=False))
    kept = (b"pandas", b"huggingface") if has_same_types else (b"huggingface",)
    return pyarrow.schema(fields, {key: value for key, value in (first.metadata or {}).items() if key in kept})


def _typed_where_filled(file: ParquetFile) -> pyarrow.Schema:
    """Return a file's columns, with no type for those without a value. pandas may call such a text a double."""
    groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
    leaves = {leaf.path: position for position, leaf in enumerate(file.schema)}

    def is_empty(name: str, group: RowGroupMetaData) -> bool:
        counts = group.column(leaves[name]).statistics if name in leaves else None
        return group.num_rows == (counts.null_count if counts else 0)

    return pyarrow.schema(
        pyarrow.field(field.name, pyarrow.null()) if all(is_empty(field.name, group) for group in groups) else field
        for field in file.schema_arrow
    )


def _unified(earlier: pyarrow.Schema, own: pyarrow.Schema, path: Path) -> pyarrow.Schema:
    try:
        schema = pyarrow.unify_schemas([earlier, own], promote_options="permissive")
    except pyarrow.ArrowException as error:
        raise UsageError(
            f"{path} does not fit the files before it ({error}). Give that column one type in all of them."
        ) from error
    in_both = set(earlier.names) & set(own.names)
    return pyarrow.schema([field if field.name in in_both else field.with_nullable(True) for field in schema])


def _conformed(batch: pyarrow.RecordBatch, schema: pyarrow.Schema, keys: Partition) -> pyarrow.RecordBatch:
    """Give a file's rows the table's columns. One that the file lacks has its folder's value, or else nulls."""
    if batch.schema == schema:
        return batch
    own = dict(zip(batch.schema.names, batch.columns, strict=True))
    columns = []
    for field in schema:
        if field.name in own and own[field.name].null_count < len(batch):
            columns.append(own[field.name].cast(field.type))
        else:
            columns.append(pyarrow.repeat(pyarrow.scalar(keys.get(field.name)).cast(field.type), len(batch)))
    return pyarrow.record_batch(columns, schema=schema)


@contextmanager
def _reading(name: str | Path) -> Iterator[None]:
    try:
        yield
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise UsageError(f"{name} is not a readable Parquet table ({error}). Export it again.") from error
