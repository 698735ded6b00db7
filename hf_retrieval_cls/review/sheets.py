"""The user's own table with our columns beside it, and the corrections that come back in it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

from ..data.columns import Column, choose_columns, column_key
from ..data.sources import DataSource, Row, open_rows
from ..data.table import ReadOptions, Table
from ..data.tags import row_tags, separator_of, split_cell
from ..inference.classifier import Classifier
from ..inference.prediction import Neighbor, Prediction
from ..memory.labels import ClassIndex, Label
from ..memory.memory import Memory
from ..support.errors import UsageError, quote_values
from ..support.formats import JsonObject
from .pool import Pool

_NEAREST = 3
_BLOCK = 1024
PREDICTION_COLUMNS = (
    *("predicted_label", "predicted_score", "abstain_reason"),
    *(f"nearest_example_{place + 1}" for place in range(_NEAREST)),
    "correction",
)
_CORRECTION = re.compile(r"correct(ion|ed)?\w*")
_PREDICTED = re.compile(r"(predicted)?score\d*|bestlabel")
# An empty cell means "leave it", so a text without any tag needs a word.
NO_TAGS = "(none)"


@dataclass(frozen=True)
class WiderTable:
    """Columns are keyed apart from their headers, which may repeat or be empty."""

    keys: list[str]
    headers: list[str]

    @staticmethod
    def of(table: Table, added: Sequence[str]) -> "WiderTable":
        keys: list[str] = []
        for name in (*table.columns, *added):
            taken = {*keys, *(other for other in table.columns if other != name)}
            keys.append(next(key for n in count(1) if (key := f"{name}_{n}" if n > 1 else name) not in taken))
        return WiderTable(keys, [*table.columns, *keys[len(table.columns) :]])

    def record(self, row: Row, added: Sequence[object]) -> JsonObject:
        own = [row.cell(Column("", position)) for position in range(len(self.keys) - len(added))]
        return dict(zip(self.keys, [*own, *added], strict=True))


def prediction_cells(memory: Memory, found: Prediction) -> list[object]:
    """For `PREDICTION_COLUMNS`."""
    if found.blank:
        return [None, None, "The text is blank", *[None] * (_NEAREST + 1)]
    reason = None
    if found.abstained and found.unfamiliar and memory.threshold and memory.threshold.abstain_unfamiliar:
        reason = "Unlike the examples"
    elif found.abstained:
        reason = f"{found.best_label} is under the threshold of {memory.least_score:.2f}"
    examples = {neighbor.id: neighbor for neighbor in found.neighbors + found.runner_up_neighbors}
    nearest = [_readable(one) for one in sorted(examples.values(), key=lambda one: -one.similarity)]
    label = label_cell(memory, found.labels) if found.labels else None
    return [label, round(found.score, 4), reason, *[*nearest, *[None] * _NEAREST][:_NEAREST], None]


def reviewed_cells(classifier: Classifier, pool: Pool) -> Iterator[list[object]]:
    """As `prediction_cells`, with the label that the memory has for a text as its correction."""
    classifier = classifier.over(memory := classifier.store.memory)
    for start in range(0, len(pool.rows), _BLOCK):
        for row, found in enumerate(classifier.answer(pool.encoded[start : start + _BLOCK], explain=True), start):
            known = memory.by_digest.get(pool.digests[row])
            yield [*prediction_cells(memory, found)[:-1], label_cell(memory, known[-1].labels) if known else None]


def label_cell(memory: Memory, labels: Sequence[Label]) -> Label:
    return ("|".join(map(str, labels)) or NO_TAGS) if memory.multi_label else labels[0]


def looks_reviewed(names: Iterable[str]) -> bool:
    keys = list(map(column_key, names))
    return (any(map(_PREDICTED.fullmatch, keys)) and any(map(_CORRECTION.fullmatch, keys))) or "bestlabel" in keys


def read_corrections(source: DataSource, options: ReadOptions, memory: Memory) -> tuple[Table, list[Row], int]:
    """The rows that have a label, and how many have none."""
    table, _, rows = open_rows(source, options, labelled=False, split="train")
    columns = _correction_columns(table, options)
    everything = list(rows)
    known = ClassIndex(memory.labels)
    cells = [row.cell(column) for row in everything for column in columns]
    separator = separator_of([cell for cell in cells if known.find(cell) is None])
    filled = []
    for row in everything:
        own = [row.cell(column) for column in columns]
        if memory.multi_label:
            own = [split_cell(cell, separator) if known.find(cell) is None else cell for cell in own]
        if labels := row_tags(own, table.place(row.number)):
            if len(labels) > 1 and not memory.multi_label:
                raise UsageError(
                    f"{table.place(row.number)} has the labels {quote_values(labels)}. This model takes one."
                )
            filled.append(replace(row, labels=() if memory.multi_label and labels == (NO_TAGS,) else labels))
    return table, filled, len(everything) - len(filled)


def _correction_columns(table: Table, options: ReadOptions) -> list[Column]:
    if options.label_column is None:
        found = [Column(name, n) for n, name in enumerate(table.columns) if _CORRECTION.fullmatch(column_key(name))]
        # A sheet that went through `predict` twice has ours twice, and the later one is the one that was filled in.
        if ours := [column for column in found if re.fullmatch(r"correction(_\d+)?", column.name)]:
            return ours[-1:]
        if len(found) == 1:
            return found
        if found or any(_PREDICTED.fullmatch(column_key(name)) for name in table.columns):
            raise UsageError(
                f"{table.name} has the columns {quote_values(table.columns, 30)}, and its labels may be the model's own. "
                "Name the column of your corrections with --label-column."
            )
    return choose_columns(table.name, table.columns, options, labelled=True).label


def _readable(neighbor: Neighbor) -> str:
    text = " ".join((neighbor.passage or neighbor.text or f"example {neighbor.id}").split())
    return f"{', '.join(map(str, neighbor.labels)) or NO_TAGS}: {text[:200]}{'…' * (len(text) > 200)}"
