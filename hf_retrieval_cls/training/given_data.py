"""What a caller hands the Trainer, raw or tokenized: its examples for the memory, and its own rows for the batches."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any

import datasets
from torch.utils.data import IterableDataset
from transformers import PreTrainedTokenizerBase

from ..data.columns import choose_columns
from ..data.examples import Examples, load_examples
from ..data.sources import Row, open_rows
from ..data.table import ReadOptions
from ..data.tags import with_labels
from ..memory.fields import Fields
from ..memory.labels import ClassIndex, Label
from ..model.network import RetrievalPreTrainedModel
from ..support.errors import UsageError
from ..support.formats import JsonObject

LABEL_COLUMNS = ("label", "labels", "label_ids")
TOKEN_COLUMNS = ("input_ids", "attention_mask", "token_type_ids")
# transformers' marks for a row without a label.
_NO_LABEL = (-1, -100)


@dataclass(frozen=True)
class GivenData:
    examples: Examples
    # Where the data came as rows of columns, these hold them by `Row.number` - 1.
    items: Sequence[Mapping[str, object]] = ()  # the caller's own object, whose transform runs again on each read
    first_read: Sequence[JsonObject] = ()
    as_tokenized: set[int] = field(default_factory=set)  # the rows whose tokens are simply those of their text


def read_given(
    model: RetrievalPreTrainedModel,
    data: Any,
    tokenizer: PreTrainedTokenizerBase,
    split: str,
    *,
    every_row: bool = False,
) -> GivenData:
    """Read the examples. With `every_row`, those that lack a text or a label stay, since each needs its prediction."""
    options = ReadOptions(fields=model.parts.store.memory.fields, multi_label=model.config.multi_label)
    if isinstance(data, datasets.DatasetDict | datasets.IterableDatasetDict) and split in data:
        data = data[split]
    items = _items_of(data)
    first_read = [plain_item(items[number]) for number in range(len(items))] if items is not None else []
    as_tokenized: set[int] = set()
    if first_read:
        records = [_with_class_names(record, data, model) for record in _with_stored_columns(first_read, data)]
        if "input_ids" in first_read[0]:
            records, as_tokenized = _with_texts(records, model, tokenizer, options)
        data = records
    elif items is not None:
        data = []
    if every_row and not isinstance(data, Examples):
        examples = _every_row(data, options, ClassIndex(model.labels))
    else:
        examples = load_examples(data, options, split)
    return GivenData(examples, items or (), first_read, as_tokenized)


def plain_item(item: object) -> JsonObject:
    """Return a row with lists and numbers in place of tensors. A bare text is a row too."""
    if not isinstance(item, Mapping):
        return {"text": item}
    return {name: value.tolist() if hasattr(value, "tolist") else value for name, value in item.items()}


def real_tokens(item: JsonObject, pad_id: int) -> list[int]:
    ids = item["input_ids"]
    keep = item.get("attention_mask") or [token != pad_id for token in ids]
    return [token for token, is_real in zip(ids, keep, strict=True) if is_real]


def _items_of(data: Any) -> Sequence[Mapping[str, object]] | None:
    """Return the data as rows by number, or None for a file, a table or anything else that only the readers know."""
    if isinstance(data, Mapping) and "input_ids" in data:
        return [dict(zip(data, values, strict=True)) for values in zip(*data.values(), strict=True)]
    if hasattr(data, "to_dict") and "input_ids" in getattr(data, "columns", ()):
        return list(data.to_dict("records"))
    if isinstance(data, str | bytes | PathLike | Mapping) or hasattr(data, "iloc"):
        return None
    if hasattr(data, "__getitem__") and not isinstance(data, IterableDataset | datasets.IterableDataset):
        return data
    return list(data) if isinstance(data, Iterable) else None


def _with_stored_columns(records: list[JsonObject], data: object) -> list[JsonObject]:
    """Add the columns that a Dataset's format or transform hides, such as the text that it has tokenized."""
    if not isinstance(data, datasets.Dataset) or data.format["type"] is None:
        return records
    has_labels = not records[0].keys().isdisjoint(LABEL_COLUMNS)
    names = [name for name in data.column_names if not (has_labels and name in LABEL_COLUMNS)]
    return [stored | record for stored, record in zip(data.with_format(None, names), records, strict=True)]


def _with_class_names(record: JsonObject, data: object, model: RetrievalPreTrainedModel) -> JsonObject:
    """Replace the numbers of a ClassLabel, and those beside tokens, which are positions as in transformers."""
    classes = model.labels
    is_tokenized = "input_ids" in record
    features = getattr(data, "features", None) or {}
    named = {}
    for column, value in record.items():
        feature = features.get(column) or (features.get("label") if column in LABEL_COLUMNS else None)
        names = getattr(getattr(feature, "feature", feature), "names", None)
        if names is None and not (is_tokenized and column in LABEL_COLUMNS):
            continue
        # A data set's "neg" and "pos" stand for a model's "LABEL_0" and "LABEL_1", or its "NEGATIVE" and "POSITIVE".
        if names is None or (len(names) == len(classes) and _are_all_unknown(names, classes)):
            names = classes
        is_indicator = names is classes and isinstance(value, list) and len(value) == len(names)
        if is_indicator and not hasattr(getattr(feature, "feature", None), "names") and set(value) <= {0, 1}:
            value = [position for position, is_set in enumerate(value) if is_set]
        named[column] = _class_names(value, names)
    record = record | named
    return record | {"label": record["label_ids"]} if "label_ids" in record else record


def _are_all_unknown(names: list[str], classes: list[Label]) -> bool:
    return {str(name).casefold() for name in names}.isdisjoint(str(label).casefold() for label in classes)


def _class_names(value: object, names: Sequence[Label]) -> object:
    if isinstance(value, list):
        return [_class_names(one, names) for one in value]
    if type(value) is not int:
        return value
    if value not in _NO_LABEL and not 0 <= value < len(names):
        raise UsageError(f"The label {value} is no class's number. Give 0 to {len(names) - 1}, or raise num_labels.")
    return None if value in _NO_LABEL else names[value]


def _with_texts(
    records: list[JsonObject], model: RetrievalPreTrainedModel, tokenizer: PreTrainedTokenizerBase, options: ReadOptions
) -> tuple[list[JsonObject], set[int]]:
    """Give tokenized rows their decoded text where they have none. Also find those whose tokens are their text's."""
    segmenter = model.parts.encoder.segmenter
    layout = segmenter.layout
    rows = [real_tokens(record, layout.special["pad"]) for record in records]
    if max(max(row, default=0) for row in rows) >= len(model.tokenizer):
        raise UsageError("The data has tokens that the model's tokenizer lacks. Give that one's as processing_class.")
    halves = list(map(layout.unwrap, rows))
    fields = _text_fields(records[0], options)
    if fields is None or (not fields.pair and any(second for _, second in halves)):
        fields = Fields(pair="text_pair")
        decoded = [dict(zip(("text", "text_pair"), segmenter.decode(list(both)), strict=True)) for both in halves]
        kept = [*LABEL_COLUMNS, "id", "source", "draw"]
        records = [
            {name: old[name] for name in kept if name in old} | new for old, new in zip(records, decoded, strict=True)
        ]
    as_tokenized = set()
    for number, (record, row) in enumerate(zip(records, rows, strict=True), 1):
        text = "\n".join(str(record.get(name) or "") for name in fields.text)
        pair = str(record.get(fields.pair or "") or "") or None
        if any(own(text, pair, verbose=False)["input_ids"] == row for own in (tokenizer, model.tokenizer)):
            as_tokenized.add(number)
    if not any(record.get("text_pair") for record in records):
        records = [{name: value for name, value in record.items() if name != "text_pair"} for record in records]
    return records, as_tokenized


def _text_fields(record: JsonObject, options: ReadOptions) -> Fields | None:
    """Find the columns of the text, unless there are none, or several that could be meant."""
    try:
        return choose_columns("The data", list(record), options, labelled=False).fields
    except UsageError:
        return None


def _every_row(data: Any, options: ReadOptions, classes: ClassIndex) -> Examples:
    table, columns, unlabelled = open_rows(data, options, labelled=False, split="test")
    rows = list(unlabelled)
    labelled = _labelled_rows(data, options)
    # The tags of one text may have been gathered from several rows.
    labels = {row.digest: row.labels for row in labelled} | {row.number: row.labels for row in labelled}
    for index, row in enumerate(rows):
        own = labels.get(row.number, labels.get(row.digest, ()))
        is_label = [str(label) not in map(str, _NO_LABEL) or classes.find(label) is not None for label in own]
        rows[index] = replace(row, labels=own if all(is_label) else ())
    return Examples(table.name, table.unit, rows, bool(options.multi_label), fields=columns.fields)


def _labelled_rows(data: Any, options: ReadOptions) -> list[Row]:
    """Read the rows with their labels, or none where the data has no column of them."""
    columns = None
    try:
        table, columns, rows = open_rows(data, options, labelled=True, split="test")
        return with_labels(table, columns, rows, options)[0]
    except UsageError:
        if columns and columns.label:
            raise
        return []
