"""From a table's rows to validated examples."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ..core.errors import UsageError, listed, logger, shown
from ..core.inputs import checked_text
from ..core.labels import MAX_CLASSES, Label, label_key
from .columns import Column, Columns, choose_columns
from .options import ReadOptions, read_options
from .sources import DataSource, open_table
from .table import Table, is_blank
from .tags import only_tag

if TYPE_CHECKING:
    from datasets import Dataset


@dataclass(frozen=True, slots=True)
class Row:
    number: int  # its line or row in the source
    text: str  # empty when blank
    text_pair: str | None
    label: Any
    id: str | int | None


@dataclass(frozen=True)
class Examples:
    """Labelled rows, none of them blank."""

    name: str
    unit: str
    rows: list[Row]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def texts(self) -> list[str]:
        return [row.text for row in self.rows]

    @property
    def text_pairs(self) -> list[str | None]:
        return [row.text_pair for row in self.rows]

    @property
    def labels(self) -> list[Label]:
        return [row.label for row in self.rows]

    @property
    def classes(self) -> list[Label]:
        return sorted(set(self.labels))

    def select(self, indices: list[int]) -> "Examples":
        return replace(self, rows=[self.rows[index] for index in indices])


def read_examples(source: DataSource, **options: str | int | list[str] | None) -> "Dataset":
    """Read labelled examples. Rows with a blank text or label are reported and left out.

    Args:
        source: A file, a folder, a Hub name, a Dataset, DatasetDict or DataFrame, a list of dicts or a dict of lists.
        **options: The reading options of docs/options.md, such as `text_column`, `label_column` or `encoding`.

    Returns:
        A `datasets.Dataset` with `text`, `label` and, where the source has them, `text_pair` and `id`.

    Example:
        >>> read_examples([{"Message": "Locked out", "Team": "Login"}], label_column="Team")[0]
        {'text': 'Locked out', 'label': 'Login'}
    """
    from datasets import Dataset

    examples = load_examples(source, read_options(options))
    columns: dict[str, Sequence[object]] = {"text": examples.texts}
    if any(examples.text_pairs):
        columns["text_pair"] = examples.text_pairs
    columns["label"] = examples.labels
    if any(row.id is not None for row in examples.rows):
        columns["id"] = [row.id for row in examples.rows]
    return Dataset.from_dict(columns)


def load_examples(source: DataSource | Examples, options: ReadOptions | None = None, split: str = "train") -> Examples:
    if isinstance(source, Examples):
        return source
    table, _, rows = open_rows(source, options or ReadOptions(), labelled=True, split=split)
    kept: list[Row] = []
    blank: dict[str, list[int]] = {"text": [], "label": []}
    spellings: dict[str, Counter[Label]] = {}
    for row in rows:
        if not row.text or row.label is None:
            blank["label" if row.text else "text"].append(row.number)
            continue
        kept.append(row)
        spellings.setdefault(label_key(row.label), Counter())[row.label] += 1
        if len(spellings) > MAX_CLASSES:
            raise UsageError(
                f"{table.place(row.number)}: the label {shown(row.label)} is past the limit of {MAX_CLASSES:,} "
                "classes. Check that --label-column names the right column."
            )
    for what, numbers in blank.items():
        if numbers:
            unit = f"{table.unit}s" if len(numbers) > 1 else table.unit
            logger.warning(
                "%s: left out %d with a blank %s: %s %s.", table.name, len(numbers), what, unit, listed(numbers, 50)
            )
    if not kept:
        raise UsageError(f"{table.name} has no row with both a text and a label. Add examples, or check the columns.")
    names = _class_names(table.name, spellings)
    # By type too, since True equals 1.
    respelled = {(type(a), a): names[key] for key, counts in spellings.items() for a in counts if a is not names[key]}
    if respelled:
        kept = [replace(row, label=respelled.get((type(row.label), row.label), row.label)) for row in kept]
    return Examples(table.name, table.unit, _with_one_id_type(kept))


def open_rows(
    source: DataSource, options: ReadOptions, *, labelled: bool, split: str
) -> tuple[Table, Columns, Iterator[Row]]:
    """Every row of the source, blank ones too, as a stream. The columns are checked at once."""
    table = open_table(source, options, labelled=labelled, split=split)
    columns = choose_columns(table.name, table.columns, options, labelled=labelled)
    return table, columns, (_row(table.place(number), number, cells, columns) for number, cells in table.rows)


def check_unique_ids(examples: Examples) -> None:
    seen: dict[str, int] = {}
    for row in examples.rows:
        if row.id is not None and seen.setdefault(str(row.id), row.number) != row.number:
            raise UsageError(
                f"{examples.name}, {examples.unit} {row.number} has the id {shown(row.id)} of {examples.unit} "
                f"{seen[str(row.id)]}. Make the ids unique, or choose another --id-column."
            )


def _row(place: str, number: int, cells: Sequence[object], columns: Columns) -> Row:
    def cell(column: Column | None) -> object:
        value = cells[column.position] if column and column.position < len(cells) else None
        return value.tolist() if hasattr(value, "tolist") else value  # NumPy's scalars and arrays

    parts = [_text(cell(column), place, column.name) for column in columns.text]
    identifier = cell(columns.id)
    if not isinstance(identifier, int) or isinstance(identifier, bool):
        identifier = _text(identifier, place, "id") or None
    return Row(
        number=number,
        text=_text("\n".join(filter(None, parts)), place, "text") if len(parts) > 1 else parts[0],
        text_pair=(_text(cell(columns.pair), place, columns.pair.name) or None) if columns.pair else None,
        label=only_tag(list(map(cell, columns.label)), place, columns.label[0].name) if columns.label else None,
        id=identifier,
    )


def _text(value: object, place: str, column: str) -> str:
    if is_blank(value):
        return ""
    if isinstance(value, list | tuple | dict | set | bytes):
        raise UsageError(f"{place}: {column!r} is {shown(value)}. Give plain text, or choose another column.")
    text = str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
    return checked_text(text, f"{place}: {column!r}")


def _class_names(source: str, spellings: dict[str, Counter[Label]]) -> dict[str, Label]:
    """Each class under its most common spelling. Numbers stay numbers only if every label is one."""
    names = {key: counts.most_common(1)[0][0] for key, counts in spellings.items()}
    for key, counts in spellings.items():
        if len(counts) > 1:
            logger.warning("%s: the labels %s were read as one class, %r.", source, listed(counts), names[key])
    if len({type(name) for name in names.values()}) > 1:
        return {key: str(name) for key, name in names.items()}
    return names


def _with_one_id_type(rows: list[Row]) -> list[Row]:
    if all(row.id is None or (isinstance(row.id, int) and abs(row.id) < 1 << 63) for row in rows):
        return rows
    return [replace(row, id=str(row.id)) if isinstance(row.id, int) else row for row in rows]
