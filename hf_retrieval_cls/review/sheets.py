"""The user's own table with our columns beside it, and the corrections that come back in it."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count
from typing import Self

from ..data.columns import LABEL_NAMES, Column, choose_columns
from ..data.sources import DataSource, Row, open_rows
from ..data.table import ReadOptions, Table
from ..data.tags import label_cells, row_tags, separator_of, split_cell
from ..inference.prediction import Neighbor, Prediction
from ..inference.scorer import Scorer
from ..memory.fields import column_key
from ..memory.inputs import is_blank
from ..memory.label_space import LabelSpace, label_space
from ..memory.labels import ClassIndex, Label, LabelSet, label_key
from ..memory.memory import Memory
from ..support.errors import UsageError, flag, quote_values
from ..support.formats import JsonObject
from ..support.log import logger
from .pool import Pool, rows_by_digest

_NEAREST = 3
_BLOCK = 1024
PREDICTION_COLUMNS = (
    "predicted_label",
    "predicted_score",
    "abstain_reason",
    *(f"nearest_example_{place + 1}" for place in range(_NEAREST)),
    "correction",
)
# Ours, also from a second `predict`; a user's own name for it, such as "Corrected queue"; and what only starts alike.
_OUR_CORRECTION = re.compile(r"correction\d*")
_SURE_CORRECTION = re.compile(rf"corrections?\d*|corrected|correct(ion|ed)?({'|'.join(sorted(LABEL_NAMES))})\d*")
_CORRECTION = re.compile(r"correct\w*")
# These say who corrected a row, or whether it was right, even where a cell happens to spell a class.
_ABOUT_A_CORRECTION = re.compile(r"correct|correct\w*by")
_MOST_PIECES = 8  # of one tag's name
_PREDICTED = re.compile(r"(predicted)?score\d*|bestlabel")
# An empty cell means "leave it", so a text without any tag needs a word.
NO_TAGS = "(none)"


@dataclass(frozen=True)
class WiderTable:
    """A table with columns added. Each has a key apart from its header, which may repeat or be empty."""

    keys: list[str]
    headers: list[str]

    @classmethod
    def of(cls, table: Table, added: Sequence[str]) -> Self:
        keys: list[str] = []
        for name in (*table.columns, *added):
            taken = {*keys, *(other for other in table.columns if other != name)}
            candidates = chain([name], (f"{name}_{number}" for number in count(2)))
            keys.append(next(key for key in candidates if key not in taken))
        return cls(keys, [*table.columns, *keys[len(table.columns) :]])

    def record(self, row: Row, added: Sequence[object]) -> JsonObject:
        own = [row.cell(Column("", position)) for position in range(len(self.keys) - len(added))]
        return dict(zip(self.keys, [*own, *added], strict=True))


def prediction_cells(memory: Memory, found: Prediction, correction: Label | None = None) -> list[object]:
    """Fill in `PREDICTION_COLUMNS` for one text."""
    nearest: list[str | None] = [None] * _NEAREST
    if found.blank:
        return [None, None, "The text is blank", *nearest, correction]
    neighbors = {neighbor.id: neighbor for neighbor in found.neighbors + found.runner_up_neighbors}
    for place, neighbor in enumerate(sorted(neighbors.values(), key=lambda one: -one.similarity)[:_NEAREST]):
        nearest[place] = _readable(neighbor)
    label = label_cell(memory, found.labels) if found.labels else None
    return [label, round(found.score, 4), _reason_in_words(memory, found), *nearest, correction]


def _reason_in_words(memory: Memory, found: Prediction) -> str | None:
    if found.abstain_reason is None:
        return None
    least = max(memory.least_score, memory.class_thresholds[memory.labels.index(found.best_label)])
    parent = "" if found.parent is None else f", and {found.parent} scores {found.parent_scores[found.parent]:.2f}"
    return {
        "none of these": "None of these",
        "unfamiliar": "Unlike the examples",
        "under the threshold": f"{found.best_label} is under the threshold of {least:.2f}{parent}",
    }[found.abstain_reason]


def reviewed_cells(scorer: Scorer, pool: Pool) -> Iterator[list[object]]:
    """Fill in each row's cells, with the label that the memory has for its text as the correction."""
    memory = scorer.memory
    for start in range(0, len(pool.rows), _BLOCK):
        rows = range(start, min(start + _BLOCK, len(pool.rows)))
        for row, found in zip(rows, scorer.predictions(pool.encoded.take(rows), explain=True), strict=True):
            known = rows_by_digest(memory).get(pool.digests[row])
            correction = label_cell(memory, memory.examples[known[-1]].labels) if known else None
            yield prediction_cells(memory, found, correction)


def label_cell(memory: Memory, labels: Sequence[Label]) -> Label:
    """Write labels so that `read_corrections` reads the same ones back."""
    if len(labels) == 1:
        return labels[0]
    if labels and any("|" in str(label) for label in memory.labels):
        return json.dumps(list(labels), ensure_ascii=False)
    return "|".join(map(str, labels)) or NO_TAGS


def looks_reviewed(names: Iterable[str]) -> bool:
    keys = list(map(column_key, names))
    return (any(map(_PREDICTED.fullmatch, keys)) and any(map(_CORRECTION.fullmatch, keys))) or "bestlabel" in keys


def read_corrections(
    source: DataSource, options: ReadOptions, classes: Sequence[Label]
) -> tuple[Table, list[Row], int]:
    """Return the rows that have a correction, and how many have none."""
    table, _, stream = open_rows(source, options, labelled=False, split="train")
    rows = list(stream)
    known = ClassIndex(classes)
    space = label_space(bool(options.multi_label))
    groups, has_levels = _correction_columns(table, rows, options, known)
    cells = [cell for row in rows for cell in label_cells(row, list(chain(*groups)), table)]
    separator = separator_of([cell for cell in cells if known.find(cell) is None])
    read_cell = partial(_tags_in, separator=separator, known=known) if options.multi_label else lambda cell: cell

    filled = []
    for row in rows:
        place = table.place(row.number)
        corrections = {
            group[0].name: row_tags(list(map(read_cell, label_cells(row, group, table, as_path=has_levels))), place)
            for group in groups
        }
        if labels := _agreed({name: own for name, own in corrections.items() if own}, place):
            filled.append(replace(row, labels=_without_no_tags(labels, space, known, place)))
    return table, filled, len(rows) - len(filled)


def _tags_in(cell: object, separator: str | None, known: ClassIndex) -> object:
    """Split a cell into tags, and keep a known tag whole where its name has the separator in it."""
    if known.find(cell) is not None:
        return cell
    if not (separator and isinstance(cell, str)) or cell.lstrip().startswith(("[", "(", "{")):
        return split_cell(cell, separator)
    pieces = cell.split(separator)
    tags = []
    while pieces:
        tag, size = _first_tag(pieces, separator, known)
        tags.append(tag)
        del pieces[:size]
    return tags


def _first_tag(pieces: list[str], separator: str, known: ClassIndex) -> tuple[str, int]:
    """Return the longest known tag that the first pieces spell, or else the first piece, and how many it takes."""
    for size in range(min(len(pieces), _MOST_PIECES), 1, -1):
        as_typed = separator.join(pieces[:size])
        without_spaces = separator.join(piece.strip() for piece in pieces[:size])
        for tag in (as_typed, without_spaces):
            if known.find(tag) is not None:
                return tag, size
    return pieces[0], 1


def _agreed(corrections: dict[str, LabelSet], place: str) -> LabelSet:
    """Take one answer from the filled columns. Of ours the latest wins, since it came from a later `predict`."""
    ours = [name for name in corrections if _OUR_CORRECTION.fullmatch(column_key(name))]
    counted = {name: labels for name, labels in corrections.items() if name not in ours[:-1]}
    if len({frozenset(map(label_key, labels)) for labels in counted.values()}) > 1:
        raise UsageError(
            f"{place} has different corrections in the columns {quote_values(counted)}. "
            f"Make them agree, or name one with {flag('label_column')}."
        )
    return next(iter(counted.values()), ())


def _without_no_tags(labels: LabelSet, space: LabelSpace, known: ClassIndex, place: str) -> LabelSet:
    if known.find(NO_TAGS) is not None or NO_TAGS not in map(label_key, labels):
        return space.checked(labels, place)
    if len(labels) > 1 or not space.allows(()):
        raise UsageError(
            f"{place} has {quote_values(labels)}. {NO_TAGS!r} stands alone, for a text without any tag, in a model "
            "of tags. Give the class that you mean, such as the model's none_label, or clear the cell to skip the row."
        )
    return ()


def _correction_columns(
    table: Table, rows: list[Row], options: ReadOptions, known: ClassIndex
) -> tuple[list[list[Column]], bool]:
    """Find the columns of corrections, and say whether they are levels. Those in a group hold one answer together."""
    if options.label_column is None:
        columns = [Column(name, position) for position, name in enumerate(table.columns)]
        alike = [column for column in columns if _CORRECTION.fullmatch(column_key(column.name))]
        found = [
            column
            for column in alike
            if _SURE_CORRECTION.fullmatch(column_key(column.name)) or _holds_classes(column, rows, known)
        ]
        if found:
            _warn_of_passed_over(table, [column for column in alike if column not in found], rows)
            return [[column] for column in found], False
        if alike or any(_PREDICTED.fullmatch(column_key(name)) for name in table.columns):
            raise UsageError(
                f"{table.name} has the columns {quote_values(table.columns, 30)}, and none surely holds corrections: "
                f"its labels may be the model's own. Name the column of your corrections with {flag('label_column')}."
            )
    chosen = choose_columns(table.name, table.columns, replace(options, multi_label=None), labelled=True)
    return [chosen.label], chosen.has_levels and not options.multi_label


def _warn_of_passed_over(table: Table, columns: list[Column], rows: list[Row]) -> None:
    if filled := [column.name for column in columns if not all(is_blank(row.cell(column)) for row in rows)]:
        logger.warning(
            f"{table.name}: the column {quote_values(filled)} is filled in, and was not read, since it does not seem "
            f"to hold classes. If it has your corrections, name it with {flag('label_column')}."
        )


def _holds_classes(column: Column, rows: list[Row], known: ClassIndex) -> bool:
    """Say whether at least half of a column's filled cells name a class, as a column of notes would not."""
    if _ABOUT_A_CORRECTION.fullmatch(column_key(column.name)):
        return False
    cells = [str(row.cell(column)) for row in rows if not is_blank(row.cell(column))]
    naming = sum(any(known.find(part) is not None for part in [cell, *re.split("[|;,]", cell)]) for cell in cells)
    return naming > 0 and 2 * naming >= len(cells)


def _readable(neighbor: Neighbor) -> str:
    text = " ".join((neighbor.passage or neighbor.text or f"example {neighbor.id}").split())
    if len(text) > 200:
        text = f"{text[:200]}…"
    mark = " (by a machine)" if neighbor.source == "machine" else ""
    return f"{', '.join(map(str, neighbor.labels)) or NO_TAGS}{mark}: {text}"
