"""How to read a data source, and what every format is read into: named columns and numbered rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ..memory.inputs import Fields
from ..memory.memory import Memory
from ..support import JsonObject, check_fields, field_names, option, reject_unknown

if TYPE_CHECKING:
    from pyarrow import Schema

NumberedCells = tuple[int, Sequence[object]]


@dataclass
class Table:
    name: str  # how messages call the source
    columns: list[str]  # a name may repeat
    rows: Iterable[NumberedCells]  # mostly a stream; a row may stop short of the last columns
    unit: str = "line"
    header_number: int = 0
    memory: Memory | None = None  # where the source is a saved model
    schema: "Schema | None" = None  # where the source is Parquet
    separator: str | None = None  # where the source is delimited text

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"


class SheetText(str):
    """A cell's text, with the value and the format that writing it back unchanged takes."""

    value: object
    number_format: str | None

    @staticmethod
    def of(text: str, value: object, number_format: str | None = None) -> "SheetText":
        cell = SheetText(text)
        cell.value = value
        cell.number_format = number_format
        return cell


@dataclass(kw_only=True)
class ReadOptions:
    """The reading options, which every reader, every command and `fit` take."""

    text_column: list[str] | None = option(None, str, "the text; several columns are joined", many=True)
    pair_column: str | None = option(None, str, "the second text of a pair, or the aspect")
    label_column: str | None = option(None, str, "the label; several columns are its levels, or with multi_label tags")
    multi_label: bool | None = option(None, bool, "rows have any number of tags; by default only if labels are lists")
    id_column: str | None = option(None, str, "your own ids")
    separator: str | None = option(None, str, "the character between cells, or 'tab'")
    encoding: str | None = option(None, str, "the file's encoding, such as cp1250; by default it is detected")
    header_row: int | None = option(None, int, "the line of the column names; 0 if there is none", least=0)
    quoting: bool | None = option(None, bool, "whether double quotes enclose cells; off reads them as text")
    sheet: str | None = option(None, str, "the sheet of a workbook")
    split: str | None = option(None, str, "the split of a DatasetDict, a Hub data set or a folder")
    # The columns that a model was made from. Where no option names a column, these come before the usual names.
    fields: Fields | None = field(default=None, metadata={"internal": True})
    # For a run's other files, the options of its main data. A reader takes each where this file leaves it open.
    main: "ReadOptions | None" = field(default=None, metadata={"internal": True})

    def __post_init__(self) -> None:
        given: object = self.text_column
        if isinstance(given, str):
            self.text_column = [given]
        given = self.label_column
        if isinstance(given, list | tuple):
            self.label_column = ",".join(map(str, given))
        check_fields(self, ReadOptions)

    def for_other_file(self, fields: Fields | None) -> "ReadOptions":
        """Return the options for another file of the run. `fields` are the main data's columns, if there is any."""
        text = tuple(part for name in self.text_column or [] for part in name.split(","))
        label = tuple(self.label_column.split(",")) if self.label_column else ()
        named = Fields(text, self.pair_column, label, self.id_column)
        return ReadOptions(fields=fields or (None if named == Fields(text=()) else named), main=self)


def read_options(given: JsonObject, fields: Fields | None = None) -> ReadOptions:
    reject_unknown(given, field_names(ReadOptions))
    return ReadOptions(**given, fields=fields)
