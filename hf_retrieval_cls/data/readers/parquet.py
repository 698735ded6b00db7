"""Reads Parquet files in a stream."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...support.errors import UsageError
from ..table import Table
from .records import from_features


def read_parquet(path: Path) -> Table:
    from pyarrow import ArrowException
    from pyarrow.parquet import ParquetFile

    def damaged(error: Exception) -> UsageError:
        return UsageError(f"{path} is not a readable Parquet file ({error}). Export it again.")

    def rows() -> Iterator[Sequence[object]]:
        try:
            for batch in file.iter_batches(1024):
                yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)
        except (ArrowException, OSError, ValueError) as error:
            raise damaged(error) from error

    try:
        file = ParquetFile(path)
        metadata = file.schema_arrow.metadata or {}
        # This is where the datasets library keeps the names of a ClassLabel.
        info = json.loads(metadata.get(b"huggingface", b"{}")).get("info", {})
    except (ArrowException, OSError, ValueError) as error:
        raise damaged(error) from error
    return from_features(str(path), file.schema_arrow.names, rows(), info.get("features", {}))
