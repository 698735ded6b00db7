"""Opening whatever a user hands over as a table, and reading its cells as rows with texts and ids.

The readers of the rarer formats are imported where they are chosen.
"""

import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias, Union, cast

from ..memory.draws import OUR_DRAW
from ..memory.inputs import cell_id, cell_text, is_blank, joined_text, text_digest
from ..memory.labels import Label, label_key
from ..memory.memory import Memory, example_records
from ..memory.rows import SOURCES, Origin
from ..storage.manifest import COLLECTED, MANIFEST, UPLOADS
from ..storage.memory_files import EXAMPLES
from ..storage.reader import Source
from ..support import UsageError, flag, logger, quote_value, quote_values
from .columns import Column, Columns, choose_columns
from .readers.records import from_columns, from_dataset, from_records
from .readers.text_files import DELIMITED, MAIL_SUFFIXES, TextFile, check_unpacks, format_suffix, is_mailbox, read_text
from .table import ReadOptions, Table

if TYPE_CHECKING:
    from datasets import Dataset, DatasetDict
    from pandas import DataFrame

    from ..storage.collected import Kept, Part
# A path or a Hub name, a model's memory, a dict of columns, or rows that are dicts or texts.
DataSource: TypeAlias = Union[str, PathLike[str], "Dataset", "DatasetDict", "DataFrame", Memory, Iterable[object]]
_JSON = (".json", ".jsonl", ".ndjson")
PARQUET = (".parquet", ".pq")
_YAML = (".yml", ".yaml")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
SUFFIXES = (*DELIMITED, *_JSON, *PARQUET, ".txt", *MAIL_SUFFIXES, *_YAML, *_WORKBOOKS)
STORED_SUFFIX = ".rows"  # of an uploaded table that an erasure has rewritten
# A workbook is known by its first bytes, since many programs export plain text under the name .xls.
_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# Formats that would be taken for something else, each with its name and what to save it as.
_REFUSED = {
    **dict.fromkeys((".msg", ".pst", ".ost"), ("an Outlook file", ".eml, mbox or CSV")),
    ".emlx": ("a file of Apple Mail", ".eml or mbox"),
    ".sav": ("an SPSS file", "CSV or xlsx"),
    ".xml": ("XML", "CSV, JSON or xlsx"),
}
# Spark, Hive and Dask keep such things as _SUCCESS, _metadata and _temporary/ beside the data. A folder _key=1 is data.
_BOOKKEEPING = re.compile(r"(^|/)_[^/=]*(/|$)")
_SPLITS = {"train", "test", "validation", "valid", "val", "dev"}


def open_table(source: DataSource, options: ReadOptions, *, labelled: bool, split: str) -> Table:
    """Pick the reader. `split` is the one to take from a data set that has several, unless the options name one."""
    if isinstance(source, str | PathLike):
        return _open_name(str(source), options, labelled, split)
    if isinstance(source, Memory):
        return _table_of_memory("The model's memory", source)
    # Only a library that is already imported can have made the object.
    datasets = sys.modules.get("datasets")
    pandas = sys.modules.get("pandas")
    if datasets and isinstance(source, datasets.DatasetDict | datasets.IterableDatasetDict):
        return _open_split("The DatasetDict", source, options.split, split)
    if datasets and isinstance(source, datasets.Dataset | datasets.IterableDataset):
        return from_dataset("The Dataset", source)
    if pandas and isinstance(source, pandas.DataFrame):
        return from_columns("The DataFrame", source)
    if isinstance(source, Mapping):
        return from_columns("The data", source)
    if isinstance(source, Iterable) and not isinstance(source, bytes):
        return from_records("The data", enumerate(source, 1), "row")
    raise UsageError(
        f"Cannot read examples from {quote_value(source)}. Give a path, Dataset, DataFrame or list of dicts."
    )


def _open_name(name: str, options: ReadOptions, labelled: bool, split: str) -> Table:
    path = Path(name).expanduser()
    if path.is_file():
        return _read_collected(path, options.split) if path.name == COLLECTED else _open_file(path, options, labelled)
    if any((path / marker).exists() for marker in ("state.json", "dataset_dict.json")):
        from datasets import load_from_disk

        return open_table(load_from_disk(str(path)), options, labelled=labelled, split=split)
    if any((path / marker).is_file() for marker in (MANIFEST, EXAMPLES)):
        saved = Source(path)
        saved.config()
        memory = saved.read(verify_encoder=False).memory  # its examples can be trained on again without that
        if any(example.text is None for example in memory.own_examples):
            raise UsageError(f"{path} was saved without its texts. Use a full copy.")
        return _table_of_memory(str(path), memory)
    if name and path.is_dir():
        from .readers.folders import read_class_folders, subfolders, visible_files

        if files := _parquet_files(path, visible_files(path), options.split, split):
            return _read_parquet(name, files, path)
        inner = subfolders(path)
        if inner and all(folder.name in _SPLITS and subfolders(folder) for folder in inner):
            path /= _choose_split(name, [folder.name for folder in inner], options.split, split)
        return read_class_folders(path, options)
    if name and path.exists():
        raise UsageError(f"{path} is a pipe or a device, and the data is read more than once. Save it to a file first.")
    hub = re.fullmatch(r"(\w[\w.-]*/[\w.-]+)(?::([\w.-]+))?", name)
    if hub is None or format_suffix(path) in SUFFIXES or path.parent.is_dir():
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


def open_several(names: Sequence[str], options: ReadOptions, *, labelled: bool, split: str) -> Table:
    """Open one source, or several Parquet files as one table in the order given."""
    if len(names) == 1:
        return open_table(names[0], options, labelled=labelled, split=split)
    files = [Path(name).expanduser().absolute() for name in names]
    for name, path in zip(names, files, strict=True):
        if not (path.is_file() and _is_parquet(path)):
            raise UsageError(f"There is no Parquet file {name}. Give one file or folder, or several Parquet files.")
    folder = Path(os.path.commonpath([path.parent for path in files]))
    return _read_parquet(f"{names[0]} and {len(names) - 1} more", files, folder)


def _read_parquet(name: str, files: list[Path], folder: Path) -> Table:
    from .readers.parquet import read_parquet

    return read_parquet(name, files, folder)


def _is_parquet(path: Path) -> bool:
    suffix = format_suffix(path)
    with path.open("rb") as file:
        return suffix in PARQUET or (file.read(4) == b"PAR1" and suffix not in DELIMITED)  # Hive's have no suffix


def _parquet_files(folder: Path, paths: Iterable[Path], asked: str | None, usual: str) -> list[Path]:
    """Return a folder's Parquet files in order, or none if most of its files are something else."""
    names = {path: path.relative_to(folder).as_posix() for path in paths}
    listed = [path for path in names if not _BOOKKEEPING.search(names[path]) and path.exists() and path.stat().st_size]
    files = [path for path in listed if path.is_file() and _is_parquet(path)]
    if not listed and "_SUCCESS" in names.values():
        raise UsageError(f"{folder} has no rows. The job that wrote it left only its bookkeeping.")
    if not files or 2 * len(files) < len(listed):
        return []
    if any((folder / log).exists() for log in ("_delta_log", ".hoodie")):
        raise UsageError(
            f"{folder} is a Delta or Hudi table, whose files also hold deleted rows. Export it to Parquet."
        )
    if others := sorted(names[path] for path in {*listed} - {*files}):
        logger.warning("%s: left out what is not a Parquet file: %s.", folder, quote_values(others))
    # Files such as train-00000.parquet and test/0.parquet are splits, which must not be read as one.
    first_words = {path: re.findall(r"(?:^|/)([a-z]+)(?=[/._-])", names[path]) for path in files}
    splits = {path: next((word for word in first_words[path] if word in _SPLITS), "") for path in files}
    if all(splits.values()):
        chosen = _choose_split(str(folder), sorted(set(splits.values())), asked, usual)
        files = [path for path in files if splits[path] == chosen]
    # Dask's part.10 comes after its part.9.
    return sorted(files, key=lambda path: (re.sub(r"\d+", lambda number: number[0].zfill(20), names[path]), path))


def _open_split(name: str, splits: "DatasetDict", asked: str | None, usual: str) -> Table:
    chosen = _choose_split(name, splits, asked, usual)
    return from_dataset(f"{name}, split {chosen!r}", splits[chosen])


def _choose_split(name: str, splits: Collection[str], asked: str | None, usual: str) -> str:
    chosen = asked or (next(iter(splits)) if len(splits) == 1 else usual)
    if chosen not in splits:
        raise UsageError(f"{name} has no split {chosen!r}. Give {flag('split')} one of: {quote_values(splits)}.")
    if asked is None and len(splits) > 1:
        logger.info("%s: reading the split %r. %s picks another.", name, chosen, flag("split"))
    return chosen


def _open_file(path: Path, options: ReadOptions, labelled: bool) -> Table:
    with path.open("rb") as file:
        start = file.read(8)
    suffix = format_suffix(path)
    if suffix == STORED_SUFFIX and path.parent.parent.name == UPLOADS:
        from .readers.stored import read_stored

        return read_stored(path)
    if not start:
        raise UsageError(f"{path} is empty. Give a file with at least one example.")
    if suffix in _REFUSED:
        raise UsageError("{} is {}, which is not read. Save it as {}.".format(path, *_REFUSED[suffix]))
    if start.startswith(_WORKBOOK_MARKS) or suffix in (".xlsx", ".xlsm"):
        from .readers.workbooks import read_workbook

        return read_workbook(path, options)
    if _is_parquet(path):
        return _read_parquet(str(path), [path], path.parent)
    check_unpacks(path)
    if suffix in MAIL_SUFFIXES or is_mailbox(path):
        from .readers.folders import read_files

        return read_files(str(path), path.parent, [Path(path.name)], options)
    text = TextFile(path, options)
    if text.start.startswith("%PDF") or text.start[:4096].count("\0") > 1024:
        raise UsageError(f"{path} is not a text file. Save it as CSV, JSON Lines, Parquet or xlsx.")
    if suffix not in _YAML and text.start.startswith("## intent:"):
        raise UsageError(f"{path} is in Rasa's old Markdown, which is not read. Convert it to Rasa's YAML.")
    if suffix in (*_JSON, *_YAML) or (suffix not in (*DELIMITED, ".txt") and text.start.startswith(("{", "["))):
        from .readers.documents import read_json, read_rasa

        return read_rasa(text) if suffix in _YAML else read_json(text, options)
    return read_text(text, options, labelled=labelled)


@dataclass(frozen=True, slots=True)
class Row:
    number: int  # its line or row in the source
    text: str  # empty when blank
    text_pair: str | None
    labels: tuple[Label, ...]
    id: str | int | None
    cells: Sequence[object] = field(default=(), compare=False, repr=False)
    is_numbered: bool = False  # its id is not the user's, but was given out ahead of joining the memory
    origin: Origin = Origin()
    read: str | None = None  # what a model will read, where that is not the whole text
    # In a download from the review page: whether its label was saved there already, or has been typed since.
    in_download: Literal["saved", "typed"] | None = None

    @property
    def digest(self) -> str:
        return text_digest(self.text, self.text_pair)

    @property
    def loose_text(self) -> tuple[str, str]:
        """What it shares with near-copies, which differ only in case or spacing. It never decides a prediction."""
        return label_key(self.text), label_key(self.text_pair or "")

    def cell(self, column: Column | None) -> object:
        return cell_value(self.cells, column)


def open_rows(
    source: DataSource, options: ReadOptions, *, labelled: bool, split: str
) -> tuple[Table, Columns, Iterator[Row]]:
    """Stream every row, blank ones too. The columns are checked at once, and the labels are left unread."""
    table = open_table(source, options, labelled=labelled, split=split)
    columns = choose_columns(table.name, table.columns, options, labelled=labelled)
    return table, columns, rows_of(table, columns)


def rows_of(table: Table, columns: Columns) -> Iterator[Row]:
    for number, cells in table.rows:
        place = table.place(number)
        pair = cell_text(cell_value(cells, columns.pair), place, columns.pair.name) if columns.pair else ""
        yield Row(
            number=number,
            text=joined_text(((column.name, cell_value(cells, column)) for column in columns.text), place),
            text_pair=pair or None,
            labels=(),
            id=cell_id(cell_value(cells, columns.id), place),
            cells=cells,
            origin=_origin(place, cell_value(cells, columns.source), cell_value(cells, columns.draw)),
        )


def cell_value(cells: Sequence[object], column: Column | None) -> object:
    value = cells[column.position] if column and column.position < len(cells) else None
    return value.tolist() if hasattr(value, "tolist") else value  # NumPy's scalars and arrays


def _origin(place: str, source_cell: object, draw_cell: object) -> Origin:
    """Read our two columns. A user's own may have the same names, so other values are an error only beside our draw."""
    if source_cell is None and draw_cell is None:
        return Origin()
    draw = "" if is_blank(draw_cell) else str(draw_cell).strip()
    is_our_draw = OUR_DRAW.match(draw) is not None
    source = ("check" if is_our_draw else "person") if is_blank(source_cell) else label_key(source_cell)
    if source not in SOURCES and is_our_draw:
        raise UsageError(
            f"{place}: the source {quote_value(source)} is not valid. Use one of: {quote_values(SOURCES)}."
        )
    if source != "check" or not draw:
        return Origin.of(source, ()) if source in SOURCES else Origin()
    try:
        return Origin("check", date.fromisoformat(draw[:10]).isoformat() + draw[10:])
    except ValueError as error:
        raise UsageError(
            f"{place}: the draw {quote_value(draw)} does not start with a day, as in 2026-03-03. Put back what "
            "`suggest --random` wrote there."
        ) from error


def _table_of_memory(name: str, memory: Memory) -> Table:
    records = example_records(memory, memory.own_examples)
    return replace(from_records(name, enumerate(records, 1), "example"), memory=memory)


def _read_collected(path: Path, split: str | None) -> Table:
    """Read the texts that a server has collected: its uniform sample, unless the split names the others."""
    from ..storage.collected import Collected

    part = _choose_split(str(path), ("sample", "abstained"), split or "sample", "sample")
    kept = Collected(path.parent).texts(cast("Part", part))
    if not kept:
        raise UsageError(f"{path} has no such text yet. Let `retrieval-cls serve --collect` answer some.")
    return collected_table(str(path), kept)


def collected_table(name: str, kept: list["Kept"]) -> Table:
    columns = ["text", "text_pair"] if any(one.text_pair for one in kept) else ["text"]
    return Table(name, columns, ((one.id, [one.text, one.text_pair][: len(columns)]) for one in kept), "text")
