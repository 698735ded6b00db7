"""Data that names its own fields: lists of dicts, labelling tools' records, DataFrames and Datasets."""

from collections.abc import Collection, Iterator, Mapping
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from ...memory.inputs import column_key, is_blank
from ...memory.labels import STEP
from ...support import UsageError, quote_value, quote_values
from ..table import Table

if TYPE_CHECKING:
    from datasets import Dataset, IterableDataset
    from pandas import DataFrame

# Records name their own fields; this many are looked at to learn the columns.
_LOOKAHEAD = 10_000
# A Label Studio task that nobody has labelled has no other keys than these.
_UNLABELLED_TASK_KEYS = {"id", "data", "meta", "predictions"}


def from_records(name: str, numbered: Iterator[tuple[int, object]], unit: str) -> Table:
    """Return a table of numbered records. Each is a mapping of fields, or a bare text."""

    def fields(number: int, record: object) -> Mapping[str, object]:
        if isinstance(record, Mapping):
            # Some versions of doccano call the text "data".
            if record.keys() == {"id", "data", "label"} and isinstance(record["label"], list):
                return {"text": record["data"], **record}
            return _task_record(record) if is_task(record) else record
        if isinstance(record, str) or is_blank(record):
            return {"text": record}
        raise UsageError(f"{name}, {unit} {number} is {quote_value(record)}. Give an object with a text and a label.")

    def cells(number: int, record: Mapping[str, object]) -> list[object]:
        row = merge_repeated_keys([(column_key(str(key)), value) for key, value in record.items()])
        if "textpair" not in spelling and not is_blank(row.get("textpair")):
            raise UsageError(f"{name}, {unit} {number} has a text_pair, and the first rows have none. Give them one.")
        return list(map(row.get, spelling))

    records = ((number, fields(number, record)) for number, record in numbered)
    head = list(islice(records, _LOOKAHEAD))
    if not head:
        raise UsageError(f"{name} is empty. Give at least one example.")
    spelling: dict[str, str] = {}  # the first spelling of each column's key
    for key in dict.fromkeys(str(key) for _, record in head for key in record):
        spelling.setdefault(column_key(key), key)
    rows = ((number, cells(number, record)) for number, record in chain(head, records))
    return Table(name, list(spelling.values()), rows, unit)


def from_columns(name: str, data: "Mapping[str, Collection[object]] | DataFrame", unit: str = "row") -> Table:
    names = list(map(str, data))
    columns = [values for _, values in data.items()]  # a DataFrame's names may repeat
    are_lists = all(hasattr(values, "__len__") and not isinstance(values, str) for values in columns)
    if not are_lists or len(set(map(len, columns))) > 1:
        raise UsageError(
            f"{name}: the columns {quote_values(names)} are not lists of one length. Give one value per row."
        )
    return Table(name, names, enumerate(zip(*columns, strict=True), 1), unit)


def from_dataset(name: str, dataset: "Dataset | IterableDataset") -> Table:
    if dataset.features is None:
        return from_records(name, enumerate(dataset, 1), "row")
    features = dataset.features.to_dict()
    rows = ([class_name(row.get(column), features[column]) for column in features] for row in dataset.with_format(None))
    return Table(name, list(features), enumerate(rows, 1), "row")


def class_name(value: object, feature: object) -> object:
    """Return the name for a number of a ClassLabel column, where -1 is no label. Leave other values as they are."""
    if not isinstance(feature, dict):
        return value
    if isinstance(value, list):
        return [class_name(item, feature.get("feature")) for item in value]
    if isinstance(value, int) and "names" in feature and value < len(feature["names"]):
        return feature["names"][value] if value >= 0 else None
    return value


def merge_repeated_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Return a dict in which a repeated key has the list of its different values.

    A repeat is no error here, because it matters only if its column is used.
    """
    record = dict(pairs)
    if len(record) == len(pairs):
        return record
    values: dict[str, dict[str, object]] = {}
    for key, value in pairs:
        values.setdefault(key, {})[repr(value)] = value
    return record | {key: list(different.values()) for key, different in values.items() if len(different) > 1}


def is_task(record: Mapping[str, object]) -> bool:
    """Tell whether this is a task of Label Studio, which keeps the text under "data"."""
    data = record.get("data")
    if not isinstance(data, Mapping) or "text" in record:
        return False
    is_unlabelled = record.keys() <= _UNLABELLED_TASK_KEYS and any(isinstance(value, str) for value in data.values())
    return is_unlabelled or "annotations" in record or "completions" in record


def _task_record(task: Mapping[str, Any]) -> dict[str, object]:
    """Flatten a task. The label holds every choice, and each question is a column too, in case there are several."""
    questions: dict[str, list[object]] = {}
    for annotation in _mappings_in(task.get("annotations") or task.get("completions")):
        if annotation.get("was_cancelled") or annotation.get("skipped"):
            continue
        for result in _mappings_in(annotation.get("result")):
            if choices := choices_of(result.get("value")):
                questions.setdefault(str(result.get("from_name", "label")), []).extend(choices)
    record = {"id": task["id"]} if "id" in task else {}
    record |= task["data"]
    if questions or "label" not in record:
        record["label"] = [choice for choices in questions.values() for choice in choices]
    # A question may have the name of the field that it asks about.
    return record | {name: choices for name, choices in questions.items() if name not in record}


def choices_of(value: object) -> list[object]:
    """Return what was chosen in one answer: its taxonomy paths, its choices or its rating."""
    if not isinstance(value, Mapping):
        return []
    if isinstance(value.get("taxonomy"), list):
        return [STEP.join(map(str, path)) if isinstance(path, list) else path for path in value["taxonomy"]]
    choices = value.get("choices", value.get("rating"))
    if choices is None:
        return []
    return choices if isinstance(choices, list) else [choices]


def _mappings_in(values: object) -> list[Mapping[str, object]]:
    return [value for value in values if isinstance(value, Mapping)] if isinstance(values, list) else []
