"""Opening whatever a user hands over as a table."""

import re
import sys
from collections.abc import Collection, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Union

from ..core.errors import UsageError, listed, logger, shown
from .calamine import OLD_OFFICE_MARK
from .class_folders import read_class_folders, split_folders
from .columns import header_score
from .compression import check_unpacks, format_suffix
from .decoding import TextFile
from .delimited import read_delimited
from .fasttext import is_fasttext, read_fasttext
from .in_memory import from_columns, from_dataset, from_frame, from_records
from .json_files import read_json
from .options import ReadOptions
from .parquet import read_parquet
from .saved_models import is_saved_model, read_saved_model
from .table import Table
from .workbooks import read_workbook

if TYPE_CHECKING:
    from datasets import Dataset, DatasetDict
    from pandas import DataFrame

# A path or a Hub name, a dict of columns, or rows that are dicts or texts.
DataSource: TypeAlias = Union[
    str, PathLike[str], "Dataset", "DatasetDict", "DataFrame", Mapping[str, Collection[object]], Iterable[object]
]

_DELIMITED = (".csv", ".tsv", ".tab", ".psv")
_JSON = (".json", ".jsonl", ".ndjson")
_PARQUET = (".parquet", ".pq")
_SUFFIXES = (*_DELIMITED, *_JSON, *_PARQUET, ".txt", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def open_table(source: DataSource, options: ReadOptions, *, labelled: bool, split: str) -> Table:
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
        return from_frame("The DataFrame", source)
    if isinstance(source, Mapping):
        return from_columns("The data", source)
    if isinstance(source, Iterable) and not isinstance(source, bytes):
        return from_records("The data", enumerate(source, 1), "row")
    raise UsageError(f"Cannot read examples from {shown(source)}. Give a path, Dataset, DataFrame or list of dicts.")


def _open_name(name: str, options: ReadOptions, labelled: bool, split: str) -> Table:
    path = Path(name).expanduser()
    if path.is_file():
        return _open_file(path, options, labelled)
    if any((path / marker).exists() for marker in ("state.json", "dataset_dict.json")):
        from datasets import load_from_disk

        return open_table(load_from_disk(str(path)), options, labelled=labelled, split=split)
    if is_saved_model(path):
        return read_saved_model(path)
    if name and path.is_dir():
        if folders := split_folders(path):
            path = folders[_choose_split(name, folders, options.split, split)]
        return read_class_folders(path, options)
    if name and path.exists():
        raise UsageError(f"{path} is a pipe or a device, and the data is read more than once. Save it to a file first.")
    hub = re.fullmatch(r"(\w[\w.-]*/[\w.-]+)(?::([\w.-]+))?", name)
    if hub is None or format_suffix(path) in _SUFFIXES or path.parent.is_dir():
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


def _open_split(name: str, splits: "DatasetDict", asked: str | None, usual: str) -> Table:
    chosen = _choose_split(name, splits, asked, usual)
    return from_dataset(f"{name}, split {chosen!r}", splits[chosen])


def _choose_split(name: str, splits: Collection[str], asked: str | None, usual: str) -> str:
    chosen = asked or (next(iter(splits)) if len(splits) == 1 else usual)
    if chosen not in splits:
        raise UsageError(f"{name} has no split {chosen!r}. Give --split (split= in Python) one of: {listed(splits)}.")
    if asked is None and len(splits) > 1:
        logger.warning("%s: reading the split %r. --split picks another.", name, chosen)
    return chosen


def _open_file(path: Path, options: ReadOptions, labelled: bool) -> Table:
    with path.open("rb") as file:
        start = file.read(8)
    suffix = format_suffix(path)
    if not start:
        raise UsageError(f"{path} is empty. Give a file with at least one example.")
    if start.startswith((b"PK\x03\x04", OLD_OFFICE_MARK)) or suffix in (".xlsx", ".xlsm"):
        return read_workbook(path, options)
    if suffix in _PARQUET or (start.startswith(b"PAR1") and suffix not in _DELIMITED):
        return read_parquet(path)
    check_unpacks(path)
    text = TextFile(path, options.encoding)
    if text.start.startswith("%PDF") or text.start[:4096].count("\0") > 1024:
        raise UsageError(f"{path} is not a text file. Save it as CSV, JSON Lines, Parquet or xlsx.")
    return _open_text(text, suffix, options, labelled)


def _open_text(file: TextFile, suffix: str, options: ReadOptions, labelled: bool) -> Table:
    if suffix in _JSON or (suffix not in (*_DELIMITED, ".txt") and file.start.startswith(("{", "["))):
        return read_json(file, options)
    if suffix in _DELIMITED or options.separator or options.text_column or options.header_row is not None:
        return read_delimited(file, options)
    first = next(filter(str.strip, file.lines()), "")
    if is_fasttext(first):
        return read_fasttext(file)
    # Excel saves "Unicode Text" as tab-separated .txt.
    if labelled or ("\t" in first and header_score(first.split("\t"), options)):
        return read_delimited(file, options)
    # A blank line is a row too, so that output lines match input lines.
    return Table(str(file.path), ["text"], enumerate(([line] for line in file.lines()), 1))
