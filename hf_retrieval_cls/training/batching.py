"""Raw-text examples as batches for the model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..core.errors import UsageError, listed, shown
from ..core.labels import ClassIndex, Label
from ..data.examples import Examples, Row
from ..encoders.sequences import pad
from ..model.network import Parts


@dataclass(frozen=True)
class Collator:
    pad_id: int

    def __call__(self, items: Sequence[dict[str, Any]]) -> dict[str, Tensor]:
        ids, keep = pad([item["input_ids"] for item in items], self.pad_id)
        others = {name: torch.tensor([item[name] for item in items]) for name in items[0] if name != "input_ids"}
        return {"input_ids": ids, "attention_mask": keep.long(), **others}


class Tokenized(list[dict[str, Any]]):
    """Examples that are ready for the collator."""


def tokenized(parts: Parts, examples: Examples, memory_rows: list[int] | None = None) -> Tokenized:
    columns: dict[str, Sequence[object]] = {
        "input_ids": parts.encoder.segmenter.input_ids(examples.texts, examples.text_pairs)[0],
        "labels": label_indices(parts.store.memory.labels, examples),
    }
    if memory_rows is not None:
        columns["example_ids"] = memory_rows
    return Tokenized(dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))


def tokenized_descriptions(parts: Parts) -> Tokenized:
    """They train like examples."""
    memory = parts.store.memory
    rows = [row for row, example in enumerate(memory.examples) if example.kind in ("name", "description")]
    described = [Row(row, memory.examples[row].text or "", None, memory.examples[row].labels[0], None) for row in rows]
    return tokenized(parts, Examples("The descriptions", "row", described), rows)


def balance(rows: Tokenized) -> None:
    """Give every class the same total weight in the loss, at a mean weight of 1."""
    counts = Counter(row["labels"] for row in rows)
    for row in rows:
        row["row_weights"] = len(rows) / (len(counts) * counts[row["labels"]])


def label_indices(classes: Sequence[Label], examples: Examples) -> list[int]:
    """Labels go by name. Numbers that name no class are positions, as is usual in transformers."""
    index, found = ClassIndex(classes), []
    if examples and all(type(label) is int and index.find(label) is None for label in examples.classes):
        index = ClassIndex(range(len(classes)))
    for row in examples.rows:
        position = index.find(row.label)
        if position is None:
            raise UsageError(
                f"{examples.name}, {examples.unit} {row.number}: the model has no class {shown(row.label)}. "
                f"Use one of {listed(classes)}, or give the model examples of that class."
            )
        found.append(position)
    return found
