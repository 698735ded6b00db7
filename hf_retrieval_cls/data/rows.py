"""From a table's cells to its texts, ids and label cells."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ..core.errors import UsageError, shown
from ..core.inputs import checked_text
from ..core.labels import Label
from .columns import Column, Columns, choose_columns
from .options import ReadOptions
from .sources import DataSource, open_table
from .table import Table, is_blank


@dataclass(frozen=True, slots=True)
class Row:
    number: int  # its line or row in the source
    text: str  # empty when blank
    text_pair: str | None
    labels: tuple[Label, ...]
    id: str | int | None
    cells: Sequence[object] = field(default=(), compare=False, repr=False)

    def cell(self, column: Column | None) -> object:
        return _cell(self.cells, column)


def open_rows(
    source: DataSource, options: ReadOptions, *, labelled: bool, split: str
) -> tuple[Table, Columns, Iterator[Row]]:
    """Every row of the source, blank ones too, as a stream. The columns are checked at once; labels are left unread."""
    table = open_table(source, options, labelled=labelled, split=split)
    columns = choose_columns(table.name, table.columns, options, labelled=labelled)
    return table, columns, (_row(table.place(number), number, cells, columns) for number, cells in table.rows)


def _cell(cells: Sequence[object], column: Column | None) -> object:
    value = cells[column.position] if column and column.position < len(cells) else None
    return value.tolist() if hasattr(value, "tolist") else value  # NumPy's scalars and arrays


def _row(place: str, number: int, cells: Sequence[object], columns: Columns) -> Row:
    parts = [_text(_cell(cells, column), place, column.name) for column in columns.text]
    identifier = _cell(cells, columns.id)
    if not isinstance(identifier, int) or isinstance(identifier, bool):
        identifier = _text(identifier, place, "id") or None
    return Row(
        number=number,
        text=_text("\n".join(filter(None, parts)), place, "text") if len(parts) > 1 else parts[0],
        text_pair=(_text(_cell(cells, columns.pair), place, columns.pair.name) or None) if columns.pair else None,
        labels=(),
        id=identifier,
        cells=cells,
    )


def _text(value: object, place: str, column: str) -> str:
    if is_blank(value):
        return ""
    if isinstance(value, list | tuple | dict | set | bytes):
        raise UsageError(f"{place}: {column!r} is {shown(value)}. Give plain text, or choose another column.")
    text = str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
    return checked_text(text, f"{place}: {column!r}")
