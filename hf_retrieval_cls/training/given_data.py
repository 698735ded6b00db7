"""What a caller hands the Trainer, raw or tokenized: its examples for the memory, and its own rows for the batches."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, permutations
from os import PathLike
from typing import Any

import datasets
from torch.utils.data import IterableDataset
from transformers import PreTrainedTokenizerBase

from ..data.columns import LABEL_NAMES, TEXT_NAMES
from ..data.examples import Examples, load_examples, with_labels
from ..data.sources import Row, open_rows
from ..data.table import ReadOptions
from ..encoding.tokens import Layout
from ..memory.inputs import Fields, column_key, is_blank
from ..memory.labels import ClassIndex, Label, class_indices
from ..model.network import RetrievalPreTrainedModel
from ..support import JsonObject, UsageError, logger, quote_value, quote_values

Texts = tuple[str, ...]  # a text, or the two of a pair
_SAMPLE_ROWS = 20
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
    is_plain: Sequence[bool] = ()  # the row's tokens are simply those of its text


def read_given(
    model: RetrievalPreTrainedModel, data: Any, tokenizer: PreTrainedTokenizerBase, split: str, *, every_row: bool
) -> GivenData:
    """Read the examples. With `every_row`, those that lack a text or a label stay, since each needs its prediction."""
    options = ReadOptions(fields=model._parts.store.memory.fields, multi_label=model.config.multi_label)

    def examples_of(source: Any, options: ReadOptions) -> Examples:
        if every_row and not isinstance(source, Examples):
            return _every_row(source, options, ClassIndex(model.labels))
        return load_examples(source, options, split)

    if isinstance(data, datasets.DatasetDict | datasets.IterableDatasetDict) and (split in data or len(data) == 1):
        data = data.get(split, next(iter(data.values())))
    items = _items_of(data)
    if items is None or not len(items):
        return GivenData(examples_of(data if items is None else [], options))
    first_read = [plain_item(items[index]) for index in range(len(items))]
    features = getattr(data, "features", None) or {}
    if "input_ids" not in first_read[0]:
        return GivenData(examples_of(_with_class_names(first_read, features, model), options), items, first_read)

    records = _with_class_names(_with_stored_columns(first_read, data), features, model)
    again = (plain_item(items[index])["input_ids"] for index in range(min(len(items), _SAMPLE_ROWS)))
    is_random = any(ids != item["input_ids"] for ids, item in zip(again, first_read, strict=False))
    columns, all_texts, is_plain = _texts_of_tokens(model, tokenizer, records, is_random)
    own = options.fields or Fields()
    labelling = LABEL_NAMES | {"id", "source", "draw", *map(column_key, own.label)}
    records = [
        {name: value for name, value in record.items() if column_key(name) in labelling}
        | dict(zip(("text", "text_pair"), texts, strict=False))
        for record, texts in zip(records, all_texts, strict=True)
    ]
    examples = examples_of(records, replace(options, fields=Fields(label=own.label)))
    if columns and examples.fields:  # the model then takes records with the same columns
        text, pair, *_ = (*columns, None)
        examples = replace(examples, fields=replace(examples.fields, text=(str(text),), pair=pair))
    return GivenData(examples, items, first_read, is_plain)


def plain_item(item: object) -> JsonObject:
    """Return a row with lists and numbers in place of tensors. A bare text is a row too."""
    if isinstance(item, str) or is_blank(item):
        return {"text": item}
    if not isinstance(item, Mapping):
        raise UsageError(
            f"A row of the data is {quote_value(item)}. Give a dict with a text or input_ids, and a label."
        )
    return {name: value.tolist() if hasattr(value, "tolist") else value for name, value in item.items()}


def attention_mask_of(item: JsonObject, pad_id: int) -> list[int]:
    return item.get("attention_mask") or [int(token != pad_id) for token in item["input_ids"]]


def _items_of(data: Any) -> Sequence[Mapping[str, object]] | None:
    """Return the data as rows by number, or None for a file, a table or anything else that only the readers know."""
    if isinstance(data, datasets.Dataset) and data.format["type"] != "custom":
        return data.with_format(None, None if data.format["output_all_columns"] else data.format["columns"])
    if hasattr(data, "keys"):  # a dict of columns, or a DataFrame
        if {"input_ids", "row_weights"}.isdisjoint(data.keys()):
            return None
        return [dict(zip(data, row, strict=True)) for row in zip(*(data[name] for name in data), strict=True)]
    if isinstance(data, str | bytes | PathLike):
        return None
    if hasattr(data, "__getitem__") and not isinstance(data, IterableDataset | datasets.IterableDataset):
        return data
    return list(data) if isinstance(data, Iterable) else None


def _with_stored_columns(records: list[JsonObject], data: object) -> list[JsonObject]:
    """Add the columns that a Dataset's format or transform hides, such as the text that it has tokenized."""
    if not isinstance(data, datasets.Dataset) or (data.format["type"] is None and len(records[0]) == data.num_columns):
        return records
    has_labels = not records[0].keys().isdisjoint(LABEL_COLUMNS)
    names = [name for name in data.column_names if not (has_labels and name in LABEL_COLUMNS)]
    return [stored | record for stored, record in zip(data.with_format(None, names), records, strict=True)]


def _with_class_names(
    records: list[JsonObject], features: JsonObject, model: RetrievalPreTrainedModel
) -> list[JsonObject]:
    """Replace the numbers of a ClassLabel, and those beside tokens, by the classes that they stand for."""
    is_tokenized = "input_ids" in records[0]
    if "label_ids" in records[0] and {"label", "labels"}.isdisjoint(records[0]):
        records = [record | {"label": record["label_ids"]} for record in records]
    for column in records[0]:
        feature = features.get(column) or (features.get("label") if column in LABEL_COLUMNS else None)
        names = getattr(getattr(feature, "feature", feature), "names", None)
        is_label = column_key(column) in LABEL_NAMES
        if names and is_label:
            names = _classes_for(names, model.labels, is_tokenized)
        elif is_tokenized and column in ("label", "labels"):
            names = model.labels
            records = [record | {column: _positions(record.get(column), names)} for record in records]
        if names:
            records = [record | {column: _named(record.get(column), names)} for record in records]
    return records


def _classes_for(names: list[str], classes: list[Label], is_tokenized: bool) -> Sequence[Label]:
    """Let a ClassLabel go by its names, or by position where transformers would and the model has none of them."""
    index = ClassIndex(classes)
    are_unnamed = classes == [f"LABEL_{position}" for position in range(len(classes))]
    if len(names) != len(classes) or any(index.find(name) is not None for name in names):
        return names
    if is_tokenized and not are_unnamed:
        logger.info("The data's classes %s are taken to be %s.", quote_values(names), quote_values(classes))
    return classes if is_tokenized or are_unnamed else names


def _positions(label: object, classes: Sequence[Label]) -> object:
    """Turn a 1 or 0 per class into positions. Where the classes are numbers themselves, a number is a name."""
    if isinstance(label, list) and len(label) == len(classes) and set(label) <= {0, 1}:
        return [position for position, is_set in enumerate(label) if is_set]
    are_numbers = all(type(name) is int for name in (label, *classes))
    if are_numbers and (label in classes or label not in _NO_LABEL):
        return class_indices([label], classes, "The data")[0]
    return label


def _named(label: object, names: Sequence[Label]) -> object:
    if isinstance(label, list):
        return [_named(one, names) for one in label]
    if type(label) is not int:
        return label
    if label not in _NO_LABEL and not 0 <= label < len(names):
        raise UsageError(f"The label {label} is no class's number. Give 0 to {len(names) - 1}, or raise num_labels.")
    return None if label in _NO_LABEL else names[label]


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


# The text that a tokenized row stands for: that of the column which was tokenized, or else its decoded tokens.
#
# A column's name is no guide. Beside the tokens of a review there may be a title, or the same review before redaction.


def _texts_of_tokens(
    model: RetrievalPreTrainedModel, tokenizer: PreTrainedTokenizerBase, records: list[JsonObject], is_random: bool
) -> tuple[tuple[str, ...], list[Texts], list[bool]]:
    """Return the tokenized columns if they are found, each row's text, and whether its tokens are simply that text's.

    Where a transform `is_random`, as an augmentation is, its tokens are no text to keep.
    """
    pad_id = model.config.special_ids["pad"]
    rows = [list(compress(record["input_ids"], attention_mask_of(record, pad_id))) for record in records]
    if max(max(row, default=0) for row in rows) >= len(model.tokenizer):
        raise UsageError("The data has tokens that the model's tokenizer lacks. Give that one's as processing_class.")
    segmenter = model._parts.encoder.segmenter
    compare = partial(_compare, segmenter.layout, tokenizer)
    halves = list(map(segmenter.layout.unwrap, rows))
    count = 2 if any(second for _, second in halves) else 1
    strings = [name for name, value in records[0].items() if isinstance(value, str)]
    usual = tuple(name for name in strings if column_key(name) in {*TEXT_NAMES, "textpair"})

    def sample_matches(columns: tuple[str, ...]) -> int:
        return sum(compare(_cells(records[:_SAMPLE_ROWS], columns), rows[:_SAMPLE_ROWS])[0])

    matches = {columns: sample_matches(columns) for columns in permutations(strings, count)}
    found = max(matches, key=matches.__getitem__) if any(matches.values()) else ()
    texts = _cells(records, found or (usual if len(usual) == count else ()))
    is_own, is_plain = compare(texts, rows) if found else ([False] * len(rows), [False] * len(rows))
    others = [index for index in range(len(rows)) if not is_own[index]]
    replaced = 0
    for index in others:
        decoded = tuple(segmenter.decode(list(halves[index][:count])))
        if not texts[index] or (decoded[0].strip() and not is_random):
            replaced += bool(found or usual)
            texts[index] = decoded
    if others:
        _, are_plain = compare([texts[index] for index in others], [rows[index] for index in others])
        for index, plain in zip(others, are_plain, strict=True):
            is_plain[index] = plain
    if replaced:
        logger.info("The tokens of %d rows are not those of any column, so their text is the decoded tokens.", replaced)
    return found, texts, is_plain


def _cells(records: Sequence[JsonObject], columns: tuple[str, ...]) -> list[Texts]:
    return [tuple(str(record.get(name) or "") for name in columns) for record in records]


def _compare(
    layout: Layout, tokenizer: PreTrainedTokenizerBase, texts: list[Texts], rows: list[list[int]]
) -> tuple[list[bool], list[bool]]:
    """Say for each row whether its tokens start those of its text, and whether no more was cut than had to be."""
    sides = (list(side) for side in zip(*texts, strict=True))
    tokens = [tokenizer(side, add_special_tokens=False, verbose=False)["input_ids"] for side in sides]
    starts = []
    is_plain = []
    for row, *wholes in zip(rows, *tokens, strict=True):
        given = list(map(layout.own_tokens, layout.unwrap(row)))[: len(wholes)]
        wholes = list(map(layout.own_tokens, wholes))
        starts.append(all(part == whole[: len(part) or None] for part, whole in zip(given, wholes, strict=True)))
        is_plain.append(given == wholes or (starts[-1] and len(row) == tokenizer.model_max_length))
    return starts, is_plain
