"""A labelled table, or a sheet with corrections, that is uploaded to a model which exists."""

from collections import Counter
from dataclasses import replace
from itertools import chain
from pathlib import Path

from ...data.examples import Examples
from ...data.origins import looks_reviewed, read_labels
from ...data.sources import Row, open_table
from ...data.table import read_options
from ...loading import Model
from ...memory.labels import ClassIndex
from ...memory.memory import Memory
from ...memory.rows import Encoded
from ...review.applying import Changes
from ...review.pool import MOST_ROWS
from ...support import JsonObject, UsageError, muted
from ..reviewing.answers import Answers, class_for_none
from ..reviewing.inbox import Inbox
from ..served import ServedModel


class NoLabels(UsageError):
    """No row of the table has a label."""


class LabelledTable:
    def __init__(self, path: Path, name: str, reading: JsonObject, served: ServedModel) -> None:
        memory = served.model._parts.store.memory
        options = read_options({"multi_label": memory.multi_label} | reading, memory.fields)
        with muted():  # the second reading gives the same notes
            table = open_table(path, options, labelled=True, split="train")
            is_sheet = looks_reviewed(table.columns)
            # A sheet's rows without a correction count too, since its rows are known by their places in the inbox.
            sheet = Inbox.of_file(str(path), reading, memory.fields, name) if is_sheet else None
        self.examples, _ = read_labels(path, options, memory.labels, None, is_sheet=is_sheet)
        if not self.examples:
            raise NoLabels(f"{name} has no label to save. Fill in its correction column, and upload it again.")
        check_size(self.examples, name)
        self._table = sheet or Inbox(name, table, self.examples.rows)

    def changes(self, model: Model) -> Changes:
        memory = model._parts.store.memory
        places = {row.number: place for place, row in enumerate(self._table.rows)}
        rows = [(places[row.number], self._labelled(memory, row)) for row in self.examples.rows]
        changes = Answers(self._table, memory).changes(model._parts, rows, self._place)
        if memory.none_label is None and not memory.multi_label:
            changes.none_label = class_for_none([label for row in changes.added for label in row.labels])
        return changes

    def summary(self, model: Model) -> JsonObject:
        """Say what saving it would do."""
        changes = self.changes(model)
        known = ClassIndex(model.labels)
        labels = chain(*(row.labels for row in changes.added), *changes.relabelled.values())
        new_classes = [label for label in dict.fromkeys(labels) if known.find(label) is None]
        notes = replace(changes, taken_ids={}).notes()  # new ids are given out only when it is saved
        return described_labels(self.examples) | changes.counts() | {"new_classes": new_classes, "notes": notes}

    def encoded(self, model: Model) -> Encoded:
        rows = self.changes(model).added
        return model._parts.encoder.encode([row.text for row in rows], [row.text_pair for row in rows])

    def _labelled(self, memory: Memory, row: Row) -> Row:
        """As the page's own button does, "None of these" means the model's class for none, whatever its name."""
        labels = memory.space.checked(row.labels, self._place(row.number))
        if memory.none_label is not None and class_for_none(labels) not in (None, *memory.labels):
            labels = (memory.none_label,)
        return replace(row, labels=labels)

    def _place(self, number: int) -> str:
        return f"{self._table.name}, {self.examples.unit} {number}"


def check_size(examples: Examples, name: str) -> None:
    if len(examples) > MOST_ROWS:
        raise UsageError(f"{name} has over {MOST_ROWS:,} rows. Give a sample of them, or the latest.")


def described_labels(examples: Examples) -> JsonObject:
    """Name the columns that the labels are from, and give the classes with their sizes, the largest first."""
    sizes = Counter(chain.from_iterable(examples.labels)).most_common()
    return {
        "label_columns": list(examples.fields.label) if examples.fields else [],
        "multi_label": examples.multi_label,
        "classes": [label for label, _ in sizes],
        "class_sizes": [size for _, size in sizes],
    }
