"""From a table's rows to validated examples, and from their labels to a model's class numbers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, cast

import numpy as np

from ..memory.fields import Fields
from ..memory.inputs import INVISIBLE
from ..memory.label_space import LabelSpace, label_space
from ..memory.labels import MAX_CLASSES, ClassIndex, Descriptions, Label, LabelSet, label_key
from ..memory.memory import Memory
from ..memory.rows import LabelSource
from ..support.errors import UsageError, flag, quote_value, quote_values
from ..support.log import logger
from .columns import Columns
from .sources import DataSource, Row, open_rows
from .table import ReadOptions, Table, read_options
from .tags import label_cells, row_tags, with_labels

if TYPE_CHECKING:
    from datasets import Dataset


@dataclass(frozen=True)
class Examples:
    """Rows with a text each, and one label or any number of tags."""

    name: str
    unit: str
    rows: list[Row]
    multi_label: bool = False
    saved: Memory | None = None  # where the source is a saved model
    fields: Fields | None = None  # the columns that the rows are from

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def space(self) -> LabelSpace:
        return label_space(self.multi_label)

    @property
    def texts(self) -> list[str]:
        return [row.text for row in self.rows]

    @property
    def text_pairs(self) -> list[str | None]:
        return [row.text_pair for row in self.rows]

    @property
    def labels(self) -> list[LabelSet]:
        return [row.labels for row in self.rows]

    @property
    def classes(self) -> list[Label]:
        return sorted({label for row in self.rows for label in row.labels})

    @property
    def strata(self) -> list[Label]:
        """What a sample keeps in proportion: each row's label, or its rarest tag."""
        counts = Counter(label for row in self.rows for label in row.labels)
        return [min(row.labels, key=counts.__getitem__, default="") for row in self.rows]

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"

    def select(self, indices: list[int]) -> "Examples":
        return replace(self, rows=[self.rows[index] for index in indices])

    def without(self, indices: list[int]) -> "Examples":
        return self.select(sorted(set(range(len(self))) - set(indices)))

    def positions_of(self, *sources: LabelSource) -> list[int]:
        """Return the positions of the rows that have one of these sources."""
        return [index for index, row in enumerate(self.rows) if row.origin.source in sources]

    def to_measure_on(self) -> "Examples":
        """Leave out a machine's rows, with a note, since those enter no figure."""
        kept = self.select(self.positions_of("person", "check"))
        if not kept:
            raise UsageError(f"{self.name} has only a machine's labels, which measure nothing. Give people's.")
        if len(kept) < len(self):
            logger.warning("%s: left out %d rows that a machine labelled.", self.name, len(self) - len(kept))
        return kept

    def with_one_label(self) -> "Examples":
        """Put each row under its rarest tag, and leave out the rows that have none."""
        rows = [replace(row, labels=(label,)) for row, label in zip(self.rows, self.strata, strict=True) if row.labels]
        return Examples(self.name, self.unit, rows)


def read_examples(source: DataSource, **options: str | int | bool | list[str] | None) -> "Dataset":
    """Read labelled examples. Rows with a blank text or label are reported and left out.

    Args:
        source: A file, a folder, a Hub name, a Dataset, DatasetDict or DataFrame, a list of dicts or a dict of lists.
        **options: The reading options of docs/options.md, such as `text_column`, `label_column` or `encoding`.

    Returns:
        A `datasets.Dataset` with `text`, `label` or `labels` and, where the data has them, `text_pair`, `id`, and
        `source` with `draw`.

    Example:
        >>> read_examples([{"Message": "Locked out", "Team": "Login"}], label_column="Team")[0]
        {'text': 'Locked out', 'label': 'Login'}
    """
    from datasets import Dataset

    examples = load_examples(source, read_options(options))
    columns: dict[str, Sequence[object]] = {"text": examples.texts}
    if any(examples.text_pairs):
        columns["text_pair"] = examples.text_pairs
    columns[examples.space.field] = [examples.space.as_field(labels) for labels in examples.labels]
    if any(row.id is not None for row in examples.rows):
        columns["id"] = [row.id for row in examples.rows]
    if examples.positions_of("check", "machine"):
        columns["source"] = [row.origin.source for row in examples.rows]
        columns["draw"] = [row.origin.draw or None for row in examples.rows]
    return Dataset.from_dict(columns)


def load_examples(source: DataSource | Examples, options: ReadOptions | None = None, split: str = "train") -> Examples:
    if isinstance(source, Examples):
        return source
    options = options or ReadOptions()
    table, columns, rows = open_rows(source, options, labelled=True, split=split)
    return examples_of(table, columns, rows, options)


def examples_of(table: Table, columns: Columns, rows: Iterable[Row], options: ReadOptions) -> Examples:
    """Read the labels of a table's rows, and leave out the rows with a blank text or label."""
    labelled, multi_label = with_labels(table, columns, rows, options)
    space = label_space(multi_label)
    kept: list[Row] = []
    blank: dict[str, list[int]] = {"text": [], "label": []}
    classes: set[str] = set()
    for row in labelled:
        if not row.text or not space.allows(row.labels):
            blank["label" if row.text else "text"].append(row.number)
            continue
        kept.append(row)
        classes.update(map(label_key, row.labels))
        if len(classes) > MAX_CLASSES:
            raise UsageError(
                f"{table.place(row.number)}: the label {quote_values(row.labels)} is past the limit of "
                f"{MAX_CLASSES:,} classes. Check that {flag('label_column')} names the right column."
            )

    for what, numbers in blank.items():
        if numbers:
            unit = f"{table.unit}s" if len(numbers) > 1 else table.unit
            places = f"{unit} {quote_values(numbers, 50)}"
            logger.warning("%s: left out %d with a blank %s: %s.", table.name, len(numbers), what, places)
    if not kept:
        raise UsageError(f"{table.name} has no row with both a text and a label. Add examples, or check the columns.")
    fields = table.memory.fields if table.memory is not None else columns.fields
    if table.memory is None:
        _note_similar_labels(table.name, kept)
    return Examples(table.name, table.unit, with_one_spelling(table.name, kept), multi_label, table.memory, fields)


def _note_similar_labels(source: str, rows: list[Row]) -> None:
    """Warn of labels such as "Billing." beside "Billing". They stay two classes, as "C" and "C++" must."""
    spellings = {label_key(label): label for label in dict.fromkeys(chain(*(row.labels for row in rows)))}
    for key, label in spellings.items():
        bare = key.strip(".,;: ")
        if bare != key and bare in spellings:
            logger.warning(
                f"{source}: the labels {spellings[bare]!r} and {label!r} are two classes. If they mean one, correct "
                "the rows."
            )


def read_descriptions(source: "Descriptions | DataSource", options: ReadOptions) -> Descriptions:
    """Read a dict from classes to their meanings, or a table of them. There a blank text stands for the name."""
    if isinstance(source, Mapping):
        return cast(Descriptions, source)
    if hasattr(source, "dtype") and hasattr(source, "to_dict"):  # a Series, by class
        return cast(Descriptions, source.to_dict())
    table, columns, rows = open_rows(source, options, labelled=True, split="train")
    descriptions: dict[Label, list[str]] = {}
    for row in rows:
        place = table.place(row.number)
        labels = row_tags(label_cells(row, columns.label, table, as_path=columns.has_levels), place)
        for label in labels:
            descriptions.setdefault(label, []).append(row.text)
        if row.text and not labels:
            raise UsageError(f"{place} has a description and no label. Give it one.")
    return descriptions


def with_one_spelling(source: str, rows: list[Row]) -> list[Row]:
    """Give each class one spelling, and the labels and the ids one type each."""
    spellings: dict[str, Counter[Label]] = defaultdict(Counter)
    for row in rows:
        for label in row.labels:
            spellings[label_key(label)][label] += 1
    names = _class_names(source, spellings)
    rows = [replace(row, labels=tuple(names[label_key(label)] for label in row.labels)) for row in rows]
    if all(row.id is None or (isinstance(row.id, int) and abs(row.id) < 1 << 63) for row in rows):
        return rows
    return [replace(row, id=str(row.id)) if isinstance(row.id, int) else row for row in rows]


def examples_for(
    multi_label: bool, source: DataSource | Examples, options: ReadOptions | None = None, split: str = "train"
) -> Examples:
    """Read examples as a model for one label, or for tags, needs them."""
    return load_examples(source, replace(options or ReadOptions(), multi_label=multi_label), split)


def check_unique_ids(examples: Examples) -> None:
    seen: dict[str, int] = {}
    for row in examples.rows:
        if row.id is not None and seen.setdefault(str(row.id), row.number) != row.number:
            raise UsageError(
                f"{examples.place(row.number)} has the id {quote_value(row.id)} of {examples.unit} "
                f"{seen[str(row.id)]}. Make the ids unique, or choose another {flag('id_column')}."
            )


def _class_names(source: str, spellings: dict[str, Counter[Label]]) -> dict[str, Label]:
    """Name each class by its most common spelling without unseen marks. Numbers stay numbers only if all labels are."""
    names = {
        key: max(counts, key=lambda label: (not INVISIBLE.search(str(label)), counts[label]))
        for key, counts in spellings.items()
    }
    for key, counts in spellings.items():
        if len(counts) > 1:
            logger.warning("%s: the labels %s were read as one class, %r.", source, quote_values(counts), names[key])
    if len({type(name) for name in names.values()}) > 1:
        return {key: str(name) for key, name in names.items()}
    return names


def class_numbers(classes: Sequence[Label], examples: Examples) -> list[list[int]]:
    """Number each row's labels by name. Numbers that name no class are positions, as is usual in transformers."""
    index = ClassIndex(classes)
    if examples and all(type(label) is int and index.find(label) is None for label in examples.classes):
        index = ClassIndex(range(len(classes)))
    found: list[list[int]] = [[] for _ in examples.rows]
    for row, numbers in zip(examples.rows, found, strict=True):
        for label in row.labels:
            if (position := index.find(label)) is None:
                raise UsageError(
                    f"{examples.place(row.number)}: the model has no class {quote_value(label)}. "
                    f"Use one of {quote_values(classes)}, or give the model examples of that class."
                )
            numbers.append(position)
    return found


def targets_of(classes: Sequence[Label], examples: Examples) -> np.ndarray:
    """Return [rows] class numbers, or for tags a [rows, classes] matrix."""
    numbers = class_numbers(classes, examples)
    rows = np.repeat(np.arange(len(numbers)), list(map(len, numbers)))
    return examples.space.targets(rows, np.array(list(chain(*numbers)), np.int64), (len(examples), len(classes)))
