"""Labels that come after the first examples: a reviewed sheet's corrections, checks and a machine's labels.

`read_labels` reads any one such table, and `joined_with` joins one to a person's examples.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, count

from ..memory.draws import repeated_checks, shrunk_draws
from ..memory.erasing import describe_erased
from ..memory.inputs import column_key, is_blank
from ..memory.labels import ClassIndex, Label, LabelSet, label_key, label_keys, label_space
from ..memory.memory import Memory
from ..memory.rows import LabelSource, Origin
from ..support import UsageError, flag, logger, quote_values, spelling_hint
from .columns import LABEL_NAMES, Column, choose_columns
from .examples import Examples, examples_of, label_cells, row_tags, separator_of, split_cell, with_one_spelling
from .sources import DataSource, Row, cell_value, open_table, rows_of
from .table import ReadOptions, Table
from .uploads import SAVED_COLUMN, added_columns

# Ours, also from a second `predict`; a user's own names for it, such as "Corrected queue"; and what only starts alike.
_OUR_CORRECTION = re.compile(r"correction\d*")
_PLAIN_CORRECTION = re.compile(r"corrections?\d*|corrected")
_NAMES_A_LABEL = re.compile(rf"correct(ion|ed)?({'|'.join(sorted(LABEL_NAMES))})\d*")
_CORRECTION = re.compile(r"correct\w*")
# These say who corrected a row, or whether it was right, even where a cell happens to spell a class.
_ABOUT_A_CORRECTION = re.compile(r"correct|correct\w*by")
_MOST_PIECES = 8  # of one tag's name
_PREDICTED = re.compile(r"(predicted)?score\d*|bestlabel")
# An empty cell means "leave it", so a text without any tag needs a word.
NO_TAGS = "(none)"
_MACHINE_COLUMNS = ("machinelabel", "machinelabels", "llmlabel", "llmlabels")


def read_labels(
    data: DataSource,
    options: ReadOptions,
    classes: Sequence[Label],
    source: LabelSource | None,
    *,
    is_sheet: bool = False,
) -> tuple[Examples, int]:
    """Read rows whose labels come from `source`, or from where the table says. Also count a sheet's blank rows.

    Where checks have a machine's answers in a column beside them, those follow as rows of their own.
    """
    table = open_table(data, options, labelled=True, split="train")
    table.rows = list(table.rows)  # the cells help to find the columns of corrections
    known = ClassIndex(classes)
    keys = {column_key(name): name for name in table.columns}
    machine_column = next((keys[key] for key in _MACHINE_COLUMNS if key in keys), None)
    if source == "machine" and machine_column and options.label_column is None:
        logger.info("The machine's labels are read from the column %r.", machine_column)
        options = replace(options, label_column=machine_column)

    is_drawn = source == "check" or "draw" in keys or {"row", "source"} <= keys.keys()
    if is_sheet or (is_drawn and "correction" in keys):
        found = _correction_columns(table, known) if options.label_column is None else []
        columns = choose_columns(table.name, table.columns, replace(options, multi_label=None), labelled=not found)
        rows = list(rows_of(table, columns))
        groups = [[column] for column in found] or [columns.label]  # without corrections, the labels are those
        corrected = _answered(table, rows, groups, known, bool(options.multi_label), columns.has_levels)
        if column_key(SAVED_COLUMN) in keys:
            corrected = _as_downloaded(table, corrected, known, bool(options.multi_label))
        examples = Examples(table.name, table.unit, corrected, bool(options.multi_label))
        blank = len(rows) - len(corrected)
    else:
        columns = choose_columns(table.name, table.columns, options, labelled=True)
        rows = list(rows_of(table, columns))
        examples = examples_of(table, columns, rows, options)
        blank = 0
    if source == "check" and examples.positions_of("check", "machine"):
        if other := next((row for row in examples.rows if row.origin.source != "check"), None):
            raise UsageError(
                f"{table.place(other.number)} has the source {other.origin.source!r}, so it is no check. "
                "Give the table as ordinary data, and each row keeps the source that it names."
            )
    elif source:
        origin = Origin.of(source, examples.texts)
        examples = replace(examples, rows=[replace(row, origin=origin) for row in examples.rows])

    checks = {row.number for row in examples.rows if row.origin.source == "check"}
    if checks and looks_reviewed(table.columns):
        logger.warning(
            f"{table.name} shows the model's guesses. Checks measure truly only if they were drawn at random and "
            "labelled without seeing those, as on a sheet from `suggest --random`."
        )
    if checks and blank:
        logger.warning(
            f"{table.name}: {blank} checks have no label. If those are the hard ones, the figures will be too good, so "
            "label every row. A text that fits no class takes the model's none_label, or with tags `(none)`."
        )
    if checks and machine_column and machine_column != options.label_column:
        beside = [Column(name, position) for position, name in enumerate(table.columns) if name == machine_column]
        answers = _answered(table, rows, [beside], known, examples.multi_label, has_levels=False)
        by_machine = [replace(row, id=None, origin=Origin("machine")) for row in answers if row.number in checks]
        examples = replace(examples, rows=examples.rows + by_machine)
    return examples, blank


def looks_reviewed(names: Iterable[str]) -> bool:
    keys = list(map(column_key, names))
    return (any(map(_PREDICTED.fullmatch, keys)) and any(map(_CORRECTION.fullmatch, keys))) or "bestlabel" in keys


def _as_downloaded(table: Table, rows: list[Row], known: ClassIndex, multi_label: bool) -> list[Row]:
    """Mark whether each label was in the review page's download already, or has been typed since."""
    columns = [column for column in map(Column, table.columns, count()) if column.key == column_key(SAVED_COLUMN)]
    ours = columns[-1]  # we add ours after any of the user's
    saved = _answered(table, rows, [[ours]], known, multi_label, has_levels=False)
    before = {(row.number, label_keys(row.labels)) for row in saved}
    return [
        replace(row, in_download="saved" if (row.number, label_keys(row.labels)) in before else "typed") for row in rows
    ]


def _answered(
    table: Table, rows: list[Row], groups: list[list[Column]], known: ClassIndex, multi_label: bool, has_levels: bool
) -> list[Row]:
    """Return the rows that have labels in these columns. The columns of a group hold one answer together."""
    cells = [cell for row in rows for cell in label_cells(row, list(chain(*groups)), table)]
    separator = separator_of([cell for cell in cells if known.find(cell) is None])
    answered = []
    for row in rows:
        place = table.place(row.number)
        answers = {}
        for group in groups:
            cells = label_cells(row, group, table, as_path=has_levels and not multi_label)
            if multi_label:
                cells = [_tags_in(cell, separator, known) for cell in cells]
            if labels := row_tags(cells, place):
                answers[group[0]] = labels
        if answers:
            answered.append(replace(row, labels=_agreed(answers, known, multi_label, place)))
    return answered


def _agreed(answers: dict[Column, LabelSet], known: ClassIndex, multi_label: bool, place: str) -> LabelSet:
    """Take one answer from the filled columns. Of ours the latest wins, since it came from a later `predict`."""
    ours = [column for column in answers if _OUR_CORRECTION.fullmatch(column.key)]
    counted = [column for column in answers if column not in ours[:-1]]
    if len({label_keys(answers[column]) for column in counted}) > 1:
        raise UsageError(
            f"{place} has different corrections in the columns {quote_values(column.name for column in counted)}. "
            f"Make them agree, or name one with {flag('label_column')}."
        )
    labels = answers[counted[0]]
    if known.find(NO_TAGS) is not None or NO_TAGS not in label_keys(labels):
        return label_space(multi_label).checked(labels, place)
    if len(labels) > 1 or not multi_label:
        raise UsageError(
            f"{place} has {quote_values(labels)}. {NO_TAGS!r} stands alone, for a text without any tag, in a model "
            "of tags. Give the class that you mean, such as the model's none_label, or clear the cell to skip the row."
        )
    return ()


def _tags_in(cell: object, separator: str | None, known: ClassIndex) -> object:
    """Split a cell into tags, and keep a known tag whole where its name has the separator in it."""
    if known.find(cell) is not None:
        return cell
    if not (separator and isinstance(cell, str)) or cell.lstrip().startswith(("[", "(", "{")):
        return split_cell(cell, separator)
    pieces = cell.split(separator)
    tags = []
    while pieces:
        longest = pieces[:1]
        for size in range(2, min(len(pieces), _MOST_PIECES) + 1):
            for run in (list(map(str.strip, pieces[:size])), pieces[:size]):
                if known.find(separator.join(run)) is not None:
                    longest = run
        tags.append(separator.join(longest))
        del pieces[: len(longest)]
    return tags


def _correction_columns(table: Table, known: ClassIndex) -> list[Column]:
    """Find the columns of corrections. A table that shows the model's answers must have one."""
    found = []
    passed_over = []
    candidates = [column for column in map(Column, table.columns, count()) if _CORRECTION.fullmatch(column.key)]
    # One that stands before ours was in the table already, so its name alone does not show that it is for labels.
    added = added_columns(table.columns)
    first_of_ours = min((column.position for column in candidates if column.position in added), default=0)
    for column in candidates:
        values = (cell_value(cells, column) for _, cells in table.rows)
        filled = [str(value) for value in values if not is_blank(value)]
        naming = sum(any(known.find(part) is not None for part in [cell, *re.split("[|;,]", cell)]) for cell in filled)
        holds_classes = naming > 0 and 2 * naming >= len(filled)  # as a column of notes would not
        is_sure = _NAMES_A_LABEL.fullmatch(column.key) or (
            _PLAIN_CORRECTION.fullmatch(column.key) and column.position >= first_of_ours
        )
        if is_sure or (holds_classes and not _ABOUT_A_CORRECTION.fullmatch(column.key)):
            found.append(column)
        elif filled:
            passed_over.append(column.name)
    keys = map(column_key, table.columns)
    if not found and any(_CORRECTION.fullmatch(key) or _PREDICTED.fullmatch(key) for key in keys):
        raise UsageError(
            f"{table.name} has the columns {quote_values(table.columns, 30)}, and none surely holds corrections: "
            f"its labels may be the model's own. Name the column of your corrections with {flag('label_column')}."
        )
    if passed_over:
        logger.warning(
            f"{table.name}: the column {quote_values(passed_over)} is filled in, and was not read, since it does not "
            f"seem to hold classes. If it has your corrections, name it with {flag('label_column')}."
        )
    return found


def joined_with(
    examples: Examples, data: DataSource, source: LabelSource, options: ReadOptions, none_label: Label | None
) -> Examples:
    """Join a table of checks or of a machine's labels to the examples. The reading `options` apply where they fit.

    The rows take the spellings that the classes have already, and one whose id is taken gets a new one.
    """
    multi_label = examples.multi_label if examples else options.multi_label
    reading = replace(options.for_other_file(examples.fields), multi_label=multi_label)
    classes = examples.classes
    more, _ = read_labels(data, reading, classes, source)
    if not more:
        raise UsageError(f"{more.name} has no labelled row. Fill in its `correction` column, or leave it out.")
    if examples.saved is not None:
        more = without_erased(more, examples.saved)
    known = ClassIndex(classes)
    taken = {str(row.id) for row in examples.rows}
    rows: list[Row] = []
    for row in _new_rows(examples, more):
        labels = tuple(label if (index := known.find(label)) is None else classes[index] for label in row.labels)
        rows.append(replace(row, labels=labels, id=None if str(row.id) in taken else row.id, cells=()))
        taken.add(str(row.id))
    new = dict.fromkeys(label for row in rows for label in row.labels if known.find(label) is None)
    unexpected = [label for label in new if none_label is None or label_key(label) != label_key(none_label)]
    if unexpected and classes:
        hint = next(filter(None, (spelling_hint(label, classes, cutoff=0.8) for label in unexpected[:12])), "")
        rows_in_words = "checks" if more.positions_of("check") else "machine's labels"
        logger.warning("The %s add the classes %s.%s", rows_in_words, quote_values(unexpected), hint)
    return replace(examples or more, rows=with_one_spelling(more.name, examples.rows + rows))


def without_erased(examples: Examples, memory: Memory) -> Examples:
    """Leave out a file's rows whose texts were erased from this memory, with a warning."""
    erased = [index for index, row in enumerate(examples.rows) if memory.has_erased(row.digest)]
    if erased:
        logger.warning("%s: %s", examples.name, describe_erased(len(erased)))
    return examples.without(erased)


def _new_rows(examples: Examples, more: Examples) -> list[Row]:
    """Leave out the checks and the machine's answers that the examples have already, as a saved model's may."""
    repeats = repeated_checks(examples.rows, more.rows)
    answered = {row.digest for row in examples.rows if row.origin.source == "machine"}
    shrunk = shrunk_draws((more.rows[new].origin, examples.rows[old].origin) for new, old in repeats.items())
    fresh = []
    said = set()
    for position, row in enumerate(more.rows):
        is_machine = row.origin.source == "machine"
        answer = (row.digest, label_keys(row.labels))
        if position not in repeats and not (is_machine and (row.digest in answered or answer in said)):
            fresh.append(replace(row, origin=shrunk.get(row.origin, row.origin)))
        if is_machine:
            said.add(answer)
    if len(fresh) < len(more):
        logger.warning("%s: left out %d rows that only repeat others.", more.name, len(more) - len(fresh))
    return fresh
