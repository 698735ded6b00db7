"""Opening whatever a user hands over as a table."""

import re
import sys
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from ..core.errors import UsageError, listed, logger, shown
from .binary_files import read_parquet, read_workbook
from .columns import header_score
from .decoding import detect_encoding, lines
from .delimited import read_delimited
from .in_memory import from_columns, from_dataset, from_frame, from_records
from .json_files import read_json
from .options import ReadOptions
from .table import Table

DataSource = object
_READERS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv"), read_delimited),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), read_json),
    **dict.fromkeys((".parquet", ".pq"), read_parquet),
    **dict.fromkeys((".xlsx", ".xlsm"), read_workbook),
}
_FORMATS = "Save it as CSV, TSV, JSON, JSON Lines, Parquet or xlsx."


def open_table(source: Any, options: ReadOptions, *, labelled: bool, split: str) -> Table:
    """`split` is the one to take from a data set that has several, unless the options name another."""
    if isinstance(source, str | PathLike):
        return _open_name(str(source), options, labelled, split)
    # Only a library that is already imported can have made the object.
    datasets, pandas = sys.modules.get("datasets"), sys.modules.get("pandas")
    if datasets and isinstance(source, datasets.DatasetDict | datasets.IterableDatasetDict):
        return _open_split("The DatasetDict", source, options.split, split)
    if datasets and isinstance(source, datasets.Dataset | datasets.IterableDataset):
        return from_dataset("The Dataset", source)
    if pandas and isinstance(source, pandas.DataFrame):
        return from_frame(source)
    if isinstance(source, Mapping):
        return from_columns("The data", source)
    if isinstance(source, Iterable) and not isinstance(source, bytes):
        return from_records("The data", enumerate(source, 1), "row")
    raise UsageError(f"Cannot read examples from {shown(source)}. Give a path, Dataset, DataFrame or list of dicts.")


def _open_name(name: str, options: ReadOptions, labelled: bool, split: str) -> Table:
    path = Path(name).expanduser()
    if path.is_file():
        return _open_file(path, options, labelled)
    if path.is_dir():
        if not any((path / marker).exists() for marker in ("state.json", "dataset_dict.json")):
            raise UsageError(f"{path} is a folder. Give one file in it.")
        from datasets import load_from_disk

        return open_table(load_from_disk(str(path)), options, labelled=labelled, split=split)
    if path.exists():
        raise UsageError(f"{path} is a pipe or a device, and the data is read more than once. Save it to a file first.")
    hub = re.fullmatch(r"(\w[\w.-]*/[\w.-]+)(?::([\w.-]+))?", name)
    if hub is None or path.suffix.lower() in (*_READERS, ".txt", ".xls") or path.parent.is_dir():
        raise UsageError(f"There is no file {name}. Check the path; a Hub data set is named like owner/name.")
    import datasets

    try:
        splits = datasets.load_dataset(hub[1], hub[2])
    except Exception as error:  # network and loader errors share no base class
        raise UsageError(
            f"There is no file {name}, and no Hub data set of that name could be loaded ({error}). "
            "Check the name; a subset is written owner/name:subset."
        ) from error
    return _open_split(name, splits, options.split, split)


def _open_split(name: str, splits: Any, asked: str | None, usual: str) -> Table:
    chosen = asked or (next(iter(splits)) if len(splits) == 1 else usual)
    if chosen not in splits:
        raise UsageError(f"{name} has no split {chosen!r}. Give --split (split= in Python) one of: {listed(splits)}.")
    if asked is None and len(splits) > 1:
        logger.warning("%s: reading the split %r. --split picks another.", name, chosen)
    return from_dataset(f"{name}, split {chosen!r}", splits[chosen])


def _open_file(path: Path, options: ReadOptions, labelled: bool) -> Table:
    with path.open("rb") as file:
        start = file.read(8)
    suffix = path.suffix.lower()
    if not start:
        raise UsageError(f"{path} is empty. Give a file with at least one example.")
    if start.startswith(b"PK\x03\x04"):
        return read_workbook(path, options)
    if start.startswith((b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"%PDF")):
        raise UsageError(f"{path} is an old or encrypted workbook, a compressed file or a PDF. {_FORMATS}")
    if suffix in _READERS:
        return _READERS[suffix](path, options)
    if start.startswith(b"PAR1"):
        return read_parquet(path, options)
    if suffix != ".txt" and start.lstrip(b"\xef\xbb\xbf").startswith((b"{", b"[")):
        return read_json(path, options)
    if labelled or options.separator or options.text_column or options.header_row is not None:
        return read_delimited(path, options)
    return _plain_text(path, options)


def _plain_text(path: Path, options: ReadOptions) -> Table:
    """One text per line. A blank line is a row too, so that output lines match input lines."""
    encoding = detect_encoding(path, options.encoding)
    first = next(lines(path, encoding), "")
    # Excel saves "Unicode Text" as tab-separated .txt.
    if "\t" in first and header_score(first.split("\t"), options):
        return read_delimited(path, options)
    return Table(
        str(path), ["text"], ((number, {"text": line}) for number, line in enumerate(lines(path, encoding), 1))
    )
