"""Examples as batches for the model, with whatever else the caller's rows hold."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from ..data.examples import Examples, targets_of
from ..data.sources import Row
from ..encoding.tokens import Segmenter, pad_rows
from ..inference.readouts import Readout
from ..inference.scorer import Scorer
from ..memory.inputs import Fields, plain_value, read_records
from ..memory.memory import Memory
from ..memory.rows import Chunks, Encoded, LabelSource, passage_of
from ..model.network import TorchParts
from ..papers.objectives import torch_space
from ..support import JsonObject, UsageError, quote_values
from .given_data import LABEL_COLUMNS, TOKEN_COLUMNS, GivenData, attention_mask_of, plain_item
from .plan import TrainingPlan

Collate = Callable[[list[JsonObject]], Mapping[str, Tensor]]


@dataclass(frozen=True)
class Collator:
    """Pads the tokens and stacks the columns of numbers, unless the caller has a collator."""

    pad_id: int
    given: Collate | None = None

    def __call__(self, items: list[JsonObject]) -> dict[str, Tensor]:
        batch = dict((self.given or self._padded)(items))
        if "label" in batch:
            batch.setdefault("labels", batch.pop("label"))
        # A caller's collator may pass on only what it knows, and an example that lost its id would retrieve itself.
        lost = [name for name in ("example_ids", "row_weights") if name in items[0] and name not in batch]
        if lost and "labels" in batch and batch["labels"].tolist() != [item["labels"] for item in items]:
            raise UsageError(f"The collator changes the rows or their order. Have it pass on {quote_values(lost)}.")
        return batch | _stacked(items, lost)

    def _padded(self, items: list[JsonObject]) -> dict[str, Tensor]:
        ids = pad_rows([item["input_ids"] for item in items], self.pad_id)
        keep = pad_rows([item["attention_mask"] for item in items], 0)
        numbers = [name for name in items[0] if _are_numbers([item.get(name) for item in items])]
        others = _stacked(items, [name for name in numbers if name not in (*TOKEN_COLUMNS, "id")])
        return {"input_ids": torch.from_numpy(ids), "attention_mask": torch.from_numpy(keep), **others}


def _are_numbers(cells: list[Any]) -> bool:
    """Say whether these make a tensor: numbers, or lists of them that have one length."""
    if all(isinstance(cell, list) and len(cell) == len(cells[0]) for cell in cells):
        cells = list(chain(*cells))
    return all(isinstance(cell, int | float) for cell in cells)


def _stacked(items: list[JsonObject], names: Sequence[str]) -> dict[str, Tensor]:
    return {name: torch.tensor([item[name] for item in items]) for name in names}


class Tokenized(Dataset):
    """Examples that are ready for the collator. Each is laid over the caller's own row, which is read anew."""

    def __init__(
        self, own: list[JsonObject], numbers: list[int], given: GivenData | None, segmenter: Segmenter
    ) -> None:
        self._own = own
        self._numbers = numbers
        self._given = given if given and given.first_read else None
        self._segmenter = segmenter
        self._pad_id = segmenter.layout.special["pad"]

    def __len__(self) -> int:
        return len(self._own)

    def __getitem__(self, index: int) -> JsonObject:
        own = self._own[index]
        if self._given is None:
            return own | _token_columns(own["input_ids"], {}, self._pad_id)
        if index >= len(self._numbers):  # a description, which gets the columns that a collator finds in the others
            first = self._given.first_read[0]
            label = {"label": own["labels"]} if "label" in first else {}
            return own | label | _token_columns(own["input_ids"], first, self._pad_id)
        number = self._numbers[index]
        item = plain_item(self._given.items[number - 1])
        first = self._given.first_read[number - 1]
        if any(plain_value(item.get(name)) != plain_value(first.get(name)) for name in LABEL_COLUMNS):
            raise UsageError(f"The label of row {number} differs from one read to the next. The memory needs one.")
        row = {name: value for name, value in item.items() if name not in LABEL_COLUMNS} | own
        if "label" in item and "labels" in own:  # a caller's collator may look for it under that name
            row["label"] = own["labels"]
        if "row_weights" in item and "row_weights" in own:
            row["row_weights"] *= item["row_weights"]
        return row | self._tokens(self._given, number, item, own["input_ids"])

    def _tokens(self, given: GivenData, number: int, item: JsonObject, ids: list[int]) -> JsonObject:
        """Take the caller's tokens as they are, unless they are just those of the text, which is then read as raw."""
        first = given.first_read[number - 1]
        fields = given.examples.fields
        if "input_ids" in item:
            is_same = all(item.get(name) == first.get(name) for name in TOKEN_COLUMNS)
            if not (is_same and given.is_plain[number - 1]):
                return {"input_ids": item["input_ids"], "attention_mask": attention_mask_of(item, self._pad_id)}
        elif (texts := _texts_of(item, fields)) != _texts_of(first, fields):
            records = read_records(fields, [texts])
            (ids,) = self._segmenter.input_ids(records.texts, records.pairs)
        return _token_columns(ids, item, self._pad_id)


def _token_columns(ids: list[int], like: JsonObject, pad_id: int) -> JsonObject:
    """Give the tokens the form of a caller's row, whose collator may count on rows that are padded already."""
    padding = max(0, len(like.get("input_ids", ())) - len(ids))
    columns = {"input_ids": ids + [pad_id] * padding, "attention_mask": [1] * len(ids) + [0] * padding}
    return columns | {"token_type_ids": [0] * (len(ids) + padding)} if "token_type_ids" in like else columns


def _texts_of(item: JsonObject, fields: Fields | None) -> JsonObject:
    names = [*fields.text, fields.pair] if fields else []
    return {name: value for name, value in item.items() if name in names and isinstance(value, str)}


def tokenize_examples(parts: TorchParts, examples: Examples, given: GivenData | None = None) -> Tokenized:
    return Tokenized(_rows_of(parts, examples), [row.number for row in examples.rows], given, parts.encoder.segmenter)


def _rows_of(parts: TorchParts, examples: Examples, memory_rows: list[int] | None = None) -> list[JsonObject]:
    columns: dict[str, Sequence[object]] = {
        "input_ids": parts.encoder.segmenter.input_ids(examples.texts, examples.text_pairs)
    }
    if any(examples.labels) or (examples.multi_label and memory_rows is not None):
        labelled = [index for index, labels in enumerate(examples.labels) if examples.multi_label or len(labels) == 1]
        found = targets_of(parts.store.memory.labels, examples.select(labelled))
        targets = np.full((len(examples), *found.shape[1:]), -100)
        targets[labelled] = found
        columns["labels"] = targets.tolist()
    if memory_rows is not None:
        columns["example_ids"] = memory_rows
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def training_rows(
    parts: TorchParts, plan: TrainingPlan, memory_rows: list[int], balance: bool, given: GivenData | None = None
) -> Tokenized:
    """Tokenize the examples and the descriptions, which train like them. `balance` weighs the classes equally."""
    memory = parts.store.memory
    examples = plan.training
    rows = _rows_of(parts, _excerpts(parts, plan, memory_rows), memory_rows)
    places = [row for row, example in enumerate(memory.examples) if example.kind in ("name", "description")]
    described = [Row(row, memory.examples[row].text or "", None, memory.examples[row].labels, None) for row in places]
    rows += _rows_of(parts, Examples("The descriptions", "row", described, memory.multi_label), places)
    weights = np.ones(len(rows))
    if balance:
        weights = torch_space(memory.multi_label).balancing_weights(np.array([row["labels"] for row in rows], int))
    if by_machine := examples.positions_of("machine"):
        weights[by_machine] *= _machine_weights(parts.readout, memory, [memory_rows[number] for number in by_machine])
    if balance or by_machine:
        for row, weight in zip(rows, weights.tolist(), strict=True):
            row["row_weights"] = weight
    return Tokenized(rows, [row.number for row in examples.rows], given, parts.encoder.segmenter)


def _machine_weights(readout: Readout, memory: Memory, rows: list[int]) -> np.ndarray:
    """Return, for each of a machine's rows, the share of its label's score that is left once people have their say."""
    encoded = Encoded.of_rows(memory.rows.take(rows))

    def scores_by(*sources: LabelSource) -> np.ndarray:
        scorer = Scorer(readout, memory.only_examples().filtered(lambda example: example.source in sources))
        return np.concatenate([answers.probabilities for answers in scorer.answers(encoded, leave_out=True)])

    ratios = scores_by("machine", "person") / np.maximum(scores_by("machine"), 1e-12)
    return ratios.min(1, where=memory.has_label[rows], initial=1.0)


def _excerpts(parts: TorchParts, plan: TrainingPlan, rows: list[int]) -> Examples:
    """Let a long text train on a part of it, so that a step costs no more than on a cut text."""
    memory = parts.store.memory
    segmenter = parts.encoder.segmenter

    def start_of(text: str) -> str:
        (tokens,) = segmenter.tokens([text])
        offsets = tokens.offsets[: math.ceil(plan.excerpt_share * segmenter.layout.text_budget)]
        return text[: max((end for _, end in offsets), default=0)]

    examples = plan.training
    shortened = []
    for example, row in zip(examples.rows, rows, strict=True):
        chunks = memory.rows.chunks[row]
        read = memory.examples[row].read or example.text
        shortened.append(replace(example, text=excerpt(read, chunks, start_of)) if chunks else example)
    return replace(examples, rows=shortened)


def excerpt(text: str, chunks: Chunks, start_of: Callable[[str], str]) -> str:
    """Return a text's opening, where most writers name their subject, and a later chunk that outweighs all others.

    Where no chunk stands out so, an untrained encoder's favourite is often a form's stock phrase. Of a mail
    in parts, it is the one that counts most.
    """
    if chunks.is_mail:
        return str(passage_of(text, None, chunks))
    opening = start_of(text)
    for weight, (start, end) in zip(chunks.weights, chunks.spans, strict=True):
        if weight > 0.5 and len(chunks.spans) > 1 and end > len(opening):  # a lone chunk is the opening itself
            return f"{opening}\n{start_of(text[max(start, len(opening)) : end])}"
    return opening
