"""From a table's rows to validated examples, and from their labels to a model's class numbers.

A label may be a name, a path of levels, or tags: in lists, in one cell, in repeated columns or in one-hot columns.
"""

import ast
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, cast

import numpy as np

from ..memory.inputs import INVISIBLE, Fields, is_blank
from ..memory.labels import (
    MAX_CLASSES,
    ClassIndex,
    Descriptions,
    Label,
    LabelSet,
    LabelSpace,
    clean_label,
    label_key,
    label_space,
    path_of,
    required_label,
    steps_of,
)
from ..memory.memory import Memory
from ..memory.rows import LabelSource
from ..support import UsageError, flag, logger, quote_value, quote_values
from .columns import Column, Columns
from .readers.records import choices_of
from .sources import DataSource, Row, open_rows
from .table import ReadOptions, Table, read_options

if TYPE_CHECKING:
    from datasets import Dataset

_SEPARATORS = "|;,\n"
# How pandas and NumPy print a list into a cell. NumPy leaves out the commas.
_QUOTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_PRINTED_LIST = re.compile(rf"[\[({{]\s*((?:(?:{_QUOTED}|-?\d+\b)\s*(?:,\s*)?)*)[\])}}]")
# A few texts with two labels are slips. From this share on, they look like a row per tag.
_REPEATED_SHARE = 0.1
_YES = {"1", "true", "yes", "y", "x", "✓"}
_TICKS = {*_YES, "0", "false", "no", "n"}  # what a one-hot column may hold
_JSON_OBJECTS = re.compile(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:')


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
        **options: The reading options of docs/api.md, such as `text_column`, `label_column` or `encoding`.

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
    kept: list[Row] = []
    blank: dict[str, list[int]] = {"text": [], "label": []}
    classes: dict[str, Label] = {}
    for row in labelled:
        has_label = multi_label or len(row.labels) == 1
        if not (row.text and has_label):
            blank["label" if row.text else "text"].append(row.number)
            continue
        kept.append(row)
        classes.update((label_key(label), label) for label in row.labels)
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
    for key, label in classes.items():
        bare = key.strip(".,;: ")  # "Billing." and "Billing" stay two classes, as "C++" and "C" must
        if bare != key and bare in classes and table.memory is None:
            both = f"{classes[bare]!r} and {label!r}"
            logger.warning("%s: the labels %s are two classes. If they mean one, correct the rows.", table.name, both)
    fields = table.memory.fields if table.memory is not None else columns.fields
    return Examples(table.name, table.unit, with_one_spelling(table.name, kept), multi_label, table.memory, fields)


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
    """Give each class its most common spelling without unseen marks, and the labels and the ids one type each."""
    spellings: dict[str, Counter[Label]] = defaultdict(Counter)
    for label in chain.from_iterable(row.labels for row in rows):
        spellings[label_key(label)][label] += 1
    names = {}
    for key, counts in spellings.items():
        names[key] = max(counts, key=lambda label: (not INVISIBLE.search(str(label)), counts[label]))
        if len(counts) > 1:
            logger.warning("%s: the labels %s were read as one class, %r.", source, quote_values(counts), names[key])
    if len(set(map(type, names.values()))) > 1:
        names = {key: str(name) for key, name in names.items()}
    rows = [replace(row, labels=tuple(names[label_key(label)] for label in row.labels)) for row in rows]
    if all(row.id is None or (isinstance(row.id, int) and abs(row.id) < 1 << 63) for row in rows):
        return rows
    return [replace(row, id=str(row.id)) if isinstance(row.id, int) else row for row in rows]


def check_unique_ids(examples: Examples) -> None:
    seen: dict[str, int] = {}
    for row in examples.rows:
        if row.id is not None and seen.setdefault(str(row.id), row.number) != row.number:
            raise UsageError(
                f"{examples.place(row.number)} has the id {quote_value(row.id)} of {examples.unit} "
                f"{seen[str(row.id)]}. Make the ids unique, or choose another {flag('id_column')}."
            )


def with_labels(table: Table, columns: Columns, rows: Iterable[Row], options: ReadOptions) -> tuple[list[Row], bool]:
    """Return the rows with their labels, and whether those are tags."""
    if options.multi_label:
        return _with_tags(table, columns, list(rows), options), True
    found = []
    is_plural = columns.label[0].key in ("labels", "tags")
    has_lists = False
    for row in rows:
        cells = label_cells(row, columns.label, table, as_path=columns.has_levels)
        if is_plural and isinstance(cells[0], str) and _PRINTED_LIST.fullmatch(cells[0].strip()):
            cells[0] = split_cell(cells[0], None)
        found.append(replace(row, labels=row_tags(cells, table.place(row.number)), cells=()))
        has_lists |= isinstance(cells[0], list | tuple | set)
    several = next((row for row in found if len(row.labels) > 1), None)
    if several is None:
        are_tags = options.multi_label is None and is_plural and has_lists
        if options.multi_label is None and not are_tags:
            if columns.has_levels:
                _check_levels(table.name, columns.label, found)
            _note_likely_tags(table.name, [row for row in found if row.text and row.labels])
        return found, are_tags
    first = f"{flag('label_column', columns.label[0].name + '#1')} for the first"
    fix = first if len(columns.label) > 1 else f"another {flag('label_column')}"
    has = f"{table.place(several.number)} has {len(several.labels)} labels: {quote_values(several.labels)}."
    if options.multi_label is False:
        raise UsageError(
            f"{has} Keep one label per example, give {fix}, or train a model with {flag('multi_label', True)}."
        )
    logger.warning("%s So all labels are read as tags. For one label each, give %s.", has, fix)
    return found, True


def label_cells(row: Row, columns: Sequence[Column], table: Table, *, as_path: bool = False) -> list[object]:
    """Return a row's label cells, each as one value or a list. Levels become one path."""
    cells = [_unwrapped(row.cell(column)) for column in columns]
    if not as_path:
        return cells
    # A labelling tool gives each level as a list of one.
    levels = [next(iter(cell), None) if isinstance(cell, list) and len(cell) < 2 else cell for cell in cells]
    return [path_of(levels, table.place(row.number))]


def _unwrapped(cell: object) -> object:
    """Unwrap a label cell of Label Studio or GitHub into a list. In a CSV file, such a cell is JSON text."""
    if isinstance(cell, str) and _JSON_OBJECTS.match(cell):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    items = cell if isinstance(cell, list | tuple) else [cell]
    if not any(isinstance(item, Mapping) for item in items):
        return cell
    values: list[object] = []
    for item in items:
        if not isinstance(item, Mapping):
            values.append(item)
        elif item.keys() & {"taxonomy", "choices", "rating"}:
            values += choices_of(item)
        else:
            values.append(item.get("name", item))
    return values


def _check_levels(source: str, columns: Sequence[Column], rows: Sequence[Row]) -> None:
    """Ask where several columns draw on one list of names, as tags do. Levels have their own, but for an "Other"."""
    paths = [steps_of(label) for label in dict.fromkeys(label for row in rows for label in row.labels)]
    tops = {label_key(top): top for top, *_ in paths}
    below = {label_key(step) for top, *steps in paths for step in steps if label_key(step) != label_key(top)}
    if len(shared := [top for key, top in tops.items() if key in below]) > 1:
        raise UsageError(
            f"{source}: {quote_values(shared, 3)} each stand in more than one of the columns "
            f"{quote_values(column.name for column in columns)}. If those hold tags, give {flag('multi_label', True)} "
            f"beside {flag('label_column')}. If they are levels, give {flag('multi_label', False)}."
        )


def _note_likely_tags(source: str, rows: Sequence[Row]) -> None:
    """Warn where rows of one label each look as if they were meant as tags."""
    classes = list(dict.fromkeys(row.labels[0] for row in rows))
    separator = separator_of(classes)
    parts = {label: row_tags([split_cell(label, separator)], source) for label in classes}
    uses = Counter(label_key(tag) for tags in parts.values() for tag in tags)
    combined = [one for one, tags in parts.items() if len(tags) > 1 and all(uses[label_key(tag)] > 1 for tag in tags)]
    odd = combined or [label for label in classes if _PRINTED_LIST.fullmatch(str(label))]
    labels_of = Counter(text for text, _ in {(row.digest, label_key(row.labels[0])) for row in rows})
    fix = f"If they are tags, give {flag('multi_label', True)}."
    if odd:
        logger.warning("%s: labels such as %s are each read as one class. %s", source, quote_values(odd, 2), fix)
    elif (repeated := sum(count > 1 for count in labels_of.values())) >= max(2, _REPEATED_SHARE * len(labels_of)):
        logger.warning("%s: %d texts occur with several labels. %s", source, repeated, fix)


def row_tags(cells: Sequence[object], place: str) -> tuple[Label, ...]:
    """Read cells that each hold one tag, or a list of them."""
    tags: dict[str, Label] = {}
    for cell in cells:
        for value in cell if isinstance(cell, list | tuple | set) else [cell]:
            if (tag := clean_label(value, place)) is not None:
                tags.setdefault(label_key(tag), tag)
    return tuple(tags.values())


def separator_of(cells: Sequence[object]) -> str | None:
    """Find one separator for a whole column. Beside "a|b", the comma of "Shipping, abroad" is part of a name."""
    texts = [cell for cell in cells if isinstance(cell, str) and not _PRINTED_LIST.fullmatch(cell.strip())]
    return next((mark for mark in _SEPARATORS if any(mark in text.strip() for text in texts)), None)


def split_cell(cell: object, separator: str | None) -> object:
    """Return the list that a cell's text stands for."""
    if not isinstance(cell, str):
        return cell
    if printed := _PRINTED_LIST.fullmatch(cell.strip()):
        try:
            return [ast.literal_eval(item) for item in re.findall(rf"{_QUOTED}|-?\d+", printed[1])]
        except (SyntaxError, ValueError):
            return cell
    bare = cell.strip()
    bare = bare[1:-1] if re.fullmatch(r"\[[^][]*]", bare) else bare
    return bare.split(separator) if separator else bare


def _with_tags(table: Table, columns: Columns, rows: list[Row], options: ReadOptions) -> list[Row]:
    """Read tags from one-hot columns, from one cell, from a column each or from a row each."""
    is_asked = options.label_column is not None or len(columns.label) > 1
    candidates = columns.label if is_asked else sorted(columns.label + columns.others, key=lambda one: one.position)
    ticked = [column for column in candidates if all(_tick(row, column) in _TICKS for row in rows)]
    tagged = []
    if len(ticked) > 1 and set(columns.label) <= set(ticked):
        if rest := quote_values(column.name for column in candidates if column not in ticked):
            logger.warning("%s: the columns %s hold more than yes and no, so they are no tags.", table.name, rest)
        names = {column: required_label(column.name, table.name) for column in ticked}
        for row in rows:
            tags = tuple(names[column] for column in ticked if _tick(row, column) in _YES)
            tagged.append(replace(row, labels=tags, cells=()))
        return tagged
    if not columns.label:
        raise UsageError(
            f"{table.name} has no column of tags, and not several columns of 1 and 0. Its columns are "
            f"{quote_values(table.columns, 30)}. Name one with {flag('label_column')}."
        )
    cells = [label_cells(row, columns.label, table) for row in rows]
    separator = separator_of([row_cells[0] for row_cells in cells]) if len(columns.label) == 1 else None
    for row, row_cells in zip(rows, cells, strict=True):
        tags = row_tags([split_cell(cell, separator) for cell in row_cells], table.place(row.number))
        tagged.append(replace(row, labels=tags, cells=()))
    if any(len(row.labels) > 1 for row in tagged):
        return tagged
    by_text: dict[object, Row] = {}
    for row in tagged:
        key = row.digest if row.text else row.number
        first = by_text.get(key, row)
        by_text[key] = replace(first, labels=row_tags([first.labels, row.labels], table.name))
    if len(by_text) < len(rows):
        logger.info("%s: its %d rows are the tags of %d texts.", table.name, len(rows), len(by_text))
    return list(by_text.values())


def _tick(row: Row, column: Column) -> str:
    cell = row.cell(column)
    return "0" if is_blank(cell) else label_key(cell)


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
