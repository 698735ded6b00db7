"""Labels that come as tags: in lists, in one cell with separators, in repeated columns or in one-hot columns."""

import ast
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..memory.fields import column_key
from ..memory.inputs import is_blank
from ..memory.labels import Label, clean_label, label_key, required_label
from ..memory.levels import path_of, steps_of
from ..support.errors import UsageError, flag, quote_values
from ..support.log import logger
from .columns import Column, Columns
from .readers.records import label_values
from .sources import Row
from .table import ReadOptions, Table

_SEPARATORS = "|;,\n"
# How pandas and NumPy print a list into a cell. NumPy leaves out the commas.
_QUOTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_PRINTED_LIST = re.compile(rf"[\[({{]\s*((?:(?:{_QUOTED}|-?\d+\b)\s*(?:,\s*)?)*)[\])}}]")
# A few texts with two labels are slips. From this share on, they look like a row per tag.
_REPEATED_SHARE = 0.1
_YES = {"1", "true", "yes", "y", "x", "✓"}
_NO = {"0", "false", "no", "n"}


def with_labels(table: Table, columns: Columns, rows: Iterable[Row], options: ReadOptions) -> tuple[list[Row], bool]:
    """Return the rows with their labels, and whether those are tags."""
    if options.multi_label:
        is_asked = options.label_column is not None or len(columns.label) > 1
        return _with_tags(table, columns, list(rows), is_asked=is_asked), True
    found = []
    is_plural = column_key(columns.label[0].name) in ("labels", "tags")
    has_lists = False
    for row in rows:
        cells = label_cells(row, columns.label, table, as_path=columns.has_levels)
        if is_plural and isinstance(cells[0], str) and _PRINTED_LIST.fullmatch(cells[0].strip()):
            cells[0] = split_cell(cells[0], None)
        found.append(replace(row, labels=row_tags(cells, table.place(row.number)), cells=()))
        has_lists |= isinstance(cells[0], list | tuple | set)
    several = next((row for row in found if len(row.labels) > 1), None)
    if several is None:
        if options.multi_label is None:
            if is_plural and has_lists:
                return found, True
            if columns.has_levels:
                _check_levels(table.name, columns.label, found)
            _note_likely_tags(table.name, [row for row in found if row.text and row.labels])
        return found, False
    name = columns.label[0].name
    first = f"{flag('label_column', name + '#1')} for the first"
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
    cells = [label_values(row.cell(column)) for column in columns]
    if not as_path:
        return cells
    # A labelling tool gives each level as a list of one.
    levels = [next(iter(cell), None) if isinstance(cell, list) and len(cell) < 2 else cell for cell in cells]
    return [path_of(levels, table.place(row.number))]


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
    combined = [
        label for label, tags in parts.items() if len(tags) > 1 and all(uses[label_key(tag)] > 1 for tag in tags)
    ]
    lists = [label for label in classes if _PRINTED_LIST.fullmatch(str(label))]
    labels_of = Counter(text for text, _ in {(row.digest, label_key(row.labels[0])) for row in rows})
    fix = f"If they are tags, give {flag('multi_label', True)}."
    if combined or lists:
        logger.warning(
            "%s: labels such as %s are each read as one class. %s", source, quote_values(combined or lists, 2), fix
        )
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


def _with_tags(table: Table, columns: Columns, rows: list[Row], *, is_asked: bool) -> list[Row]:
    candidates = columns.label if is_asked else sorted(columns.label + columns.others, key=lambda one: one.position)
    ticked = [column for column in candidates if all(_is_ticked(row.cell(column)) is not None for row in rows)]
    if len(ticked) > 1 and set(columns.label) <= set(ticked):
        if rest := [column.name for column in candidates if column not in ticked]:
            logger.warning(
                "%s: the columns %s hold more than yes and no, so they are no tags.", table.name, quote_values(rest)
            )
        names = {column: required_label(column.name, table.name) for column in ticked}
        return [
            replace(row, labels=tuple(names[one] for one in ticked if _is_ticked(row.cell(one))), cells=())
            for row in rows
        ]
    if not columns.label:
        raise UsageError(
            f"{table.name} has no column of tags, and not several columns of 1 and 0. Its columns are "
            f"{quote_values(table.columns, 30)}. Name one with {flag('label_column')}."
        )
    # Beside one another, columns hold a tag each.
    cells = [label_cells(row, columns.label, table) for row in rows]
    separator = separator_of([row_cells[0] for row_cells in cells]) if len(columns.label) == 1 else None
    tagged = []
    for row, row_cells in zip(rows, cells, strict=True):
        tags = row_tags([split_cell(cell, separator) for cell in row_cells], table.place(row.number))
        tagged.append(replace(row, labels=tags, cells=()))
    return tagged if any(len(row.labels) > 1 for row in tagged) else _one_row_per_text(table.name, tagged)


def _one_row_per_text(source: str, rows: list[Row]) -> list[Row]:
    merged: dict[object, Row] = {}
    for row in rows:
        key = row.digest if row.text else row.number
        first = merged.setdefault(key, row)
        merged[key] = replace(first, labels=row_tags([first.labels, row.labels], source))
    if len(merged) < len(rows):
        logger.info("%s: its %d rows are the tags of %d texts.", source, len(rows), len(merged))
    return list(merged.values())


def _is_ticked(cell: object) -> bool | None:
    """Read a cell of a one-hot column, or return None if it is no such cell."""
    word = "0" if is_blank(cell) else label_key(cell)
    return word in _YES if word in _YES | _NO else None
