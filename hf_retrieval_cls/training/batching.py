"""Raw-text examples as batches for the model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..data.examples import Examples, targets_of
from ..data.sources import Row
from ..memory.memory import Chunks, Memory
from ..model.network import Parts
from ..tokens.layout import pad_rows

_EXCERPT_CHARACTERS = 250


@dataclass(frozen=True)
class Collator:
    pad_id: int

    def __call__(self, items: Sequence[dict[str, Any]]) -> dict[str, Tensor]:
        rows = [item["input_ids"] for item in items]
        ids = pad_rows(rows, self.pad_id)
        keep = pad_rows([[1] * len(row) for row in rows], 0)
        others = {name: torch.tensor([item[name] for item in items]) for name in items[0] if name != "input_ids"}
        return {"input_ids": torch.from_numpy(ids), "attention_mask": torch.from_numpy(keep), **others}


class Tokenized(list[dict[str, Any]]):
    """Examples that are ready for the collator."""


def tokenize_examples(parts: Parts, examples: Examples, memory_rows: list[int] | None = None) -> Tokenized:
    columns: dict[str, Sequence[object]] = {
        "input_ids": parts.encoder.segmenter.input_ids(examples.texts, examples.text_pairs),
        "labels": targets_of(parts.store.memory.labels, examples).astype(int).tolist(),
    }
    if memory_rows is not None:
        columns["example_ids"] = memory_rows
    return Tokenized(dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))


def tokenized_descriptions(parts: Parts) -> Tokenized:
    """They train like examples."""
    memory = parts.store.memory
    rows = [row for row, example in enumerate(memory.examples) if example.kind in ("name", "description")]
    described = [Row(row, memory.examples[row].text or "", None, memory.examples[row].labels, None) for row in rows]
    return tokenize_examples(parts, Examples("The descriptions", "row", described, memory.multi_label), rows)


def balance(rows: Tokenized) -> None:
    """Give every class the same total weight in the loss, at a mean weight of 1."""
    counts = Counter(row["labels"] for row in rows)
    for row in rows:
        row["row_weights"] = len(rows) / (len(counts) * counts[row["labels"]])


def excerpts(memory: Memory, examples: Examples, rows: list[int]) -> Examples:
    """A long text trains on a part of it, so that a step costs no more than on a cut text."""
    shortened = [
        replace(example, text=excerpt(example.text, chunks)) if (chunks := memory.rows.chunks[row]) else example
        for example, row in zip(examples.rows, rows, strict=True)
    ]
    return replace(examples, rows=shortened)


def excerpt(text: str, chunks: Chunks) -> str:
    """Its opening, where most writers name their subject, and a later chunk if that outweighs all the others together.

    Where no chunk stands out so, an untrained encoder's favourite is often a form's stock phrase.
    """
    opening = text[:_EXCERPT_CHARACTERS]
    for weight, (start, end) in zip(chunks.weights, chunks.spans, strict=True):
        if weight > 0.5 and end > len(opening):
            return f"{opening}\n{text[max(start, len(opening)) : end][:_EXCERPT_CHARACTERS]}"
    return opening
