"""Tables of checks and of machine labels: reading one, and joining several to a person's examples."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ..data.examples import Examples, load_examples, with_one_spelling
from ..data.sources import DataSource, Row, open_table
from ..data.table import ReadOptions
from ..inference.measuring.draws import repeated_checks, shrunk_draws
from ..memory.erasing import describe_erased
from ..memory.fields import column_key
from ..memory.labels import ClassIndex, Label, label_key, label_keys
from ..memory.memory import Memory
from ..memory.rows import LabelSource, Origin
from ..support.errors import UsageError, quote_values, spelling_hint
from ..support.log import logger
from .sheets import looks_reviewed, read_corrections

_MACHINE_COLUMNS = ("machinelabel", "machinelabels", "llmlabel", "llmlabels")


@contextmanager
def _without_repeats() -> Iterator[None]:
    """Log each message once, however often it comes."""
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        message = record.getMessage()
        was_seen = message in seen
        seen.add(message)
        return not was_seen

    logger.addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)


@_without_repeats()  # it reads the table up to three times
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
    data = list(data) if isinstance(data, Iterator) else data  # it is read more than once
    names = open_table(data, options, labelled=not is_sheet, split="train").columns
    keys = {column_key(name): name for name in names}
    machine_column = next((keys[key] for key in _MACHINE_COLUMNS if key in keys), None)
    if source == "machine" and machine_column and options.label_column is None:
        logger.info("The machine's labels are read from the column %r.", machine_column)
        options = replace(options, label_column=machine_column)

    blank = 0
    is_drawn = source == "check" or "draw" in keys or {"row", "source"} <= keys.keys()
    if is_sheet or (is_drawn and "correction" in keys):
        table, rows, blank = read_corrections(data, options, classes)
        examples = Examples(table.name, table.unit, rows, bool(options.multi_label))
    else:
        examples = load_examples(data, options)
    if source == "check" and examples.positions_of("check", "machine"):
        _check_all_are_checks(examples)
    elif source:
        origin = Origin.of(source, examples.texts)
        examples = replace(examples, rows=[replace(row, origin=origin) for row in examples.rows])

    checks = {row.number for row in examples.rows if row.origin.source == "check"}
    if checks:
        _warn_of_bias(examples.name, looks_reviewed(names), blank)
    if checks and machine_column and machine_column != options.label_column:
        beside = replace(options, label_column=machine_column, multi_label=examples.multi_label)
        answers = [row for row in read_corrections(data, beside, classes)[1] if row.number in checks]
        by_machine = [replace(row, id=None, origin=Origin("machine")) for row in answers]
        examples = replace(examples, rows=examples.rows + by_machine)
    return examples, blank


def _check_all_are_checks(examples: Examples) -> None:
    for row in examples.rows:
        if row.origin.source != "check":
            raise UsageError(
                f"{examples.place(row.number)} has the source {row.origin.source!r}, so it is no check. "
                "Give the table as ordinary data, and each row keeps the source that it names."
            )


def _warn_of_bias(name: str, shows_guesses: bool, blank: int) -> None:
    if shows_guesses:
        logger.warning(
            f"{name} shows the model's guesses. Checks measure truly only if they were drawn at random and labelled "
            "without seeing those, as on a sheet from `suggest --random`."
        )
    if blank:
        logger.warning(
            f"{name}: {blank} checks have no label. If those are the hard ones, the figures will be too good, so label "
            "every row. A text that fits no class takes the model's none_label, or with tags `(none)`."
        )


def with_checks_and_machine_labels(
    examples: Examples,
    checks: DataSource | None,
    machine_labelled: DataSource | None,
    options: ReadOptions,
    none_label: Label | None,
) -> Examples:
    """Join these tables to the examples. The reading `options` apply to each where they fit."""
    tables: dict[LabelSource, DataSource | None] = {"check": checks, "machine": machine_labelled}
    for source, data in tables.items():
        if data is None:
            continue
        data = list(data) if isinstance(data, Iterator) else data
        multi_label = examples.multi_label if examples else options.multi_label
        own = replace(options.for_other_file(examples.fields), multi_label=multi_label)
        more, _ = read_labels(data, own, examples.classes, source)
        if not more:
            raise UsageError(f"{more.name} has no labelled row. Fill in its `correction` column, or leave it out.")
        if examples.saved is not None:
            more = without_erased(more, examples.saved)
        examples = _joined(examples, more, none_label)
    return examples


def without_erased(examples: Examples, memory: Memory) -> Examples:
    """Leave out a file's rows whose texts were erased from this memory, with a warning."""
    erased = [index for index, row in enumerate(examples.rows) if memory.has_erased(row.digest)]
    if erased:
        logger.warning("%s: %s", examples.name, describe_erased(len(erased)))
    return examples.without(erased)


def _joined(examples: Examples, more: Examples, none_label: Label | None) -> Examples:
    """Append rows under the spellings that the classes have already. A row whose id is taken gets a new one."""
    classes = examples.classes
    known = ClassIndex(classes)
    taken = {str(row.id) for row in examples.rows}
    rows: list[Row] = []
    new: dict[Label, None] = {}
    for row in _new_rows(examples, more):
        places = list(map(known.find, row.labels))
        labels = [label if place is None else classes[place] for label, place in zip(row.labels, places, strict=True)]
        new |= {label: None for label, place in zip(row.labels, places, strict=True) if place is None}
        rows.append(replace(row, labels=tuple(labels), id=None if str(row.id) in taken else row.id, cells=()))
        taken.add(str(row.id))
    unexpected = [label for label in new if none_label is None or label_key(label) != label_key(none_label)]
    if unexpected and classes:
        hint = next(filter(None, (spelling_hint(label, classes, cutoff=0.8) for label in unexpected[:12])), "")
        rows_in_words = "checks" if more.positions_of("check") else "machine's labels"
        logger.warning("The %s add the classes %s.%s", rows_in_words, quote_values(unexpected), hint)
    first = examples if examples else more
    return replace(first, rows=with_one_spelling(more.name, examples.rows + rows))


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
