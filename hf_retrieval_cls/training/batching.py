"""Raw-text examples as batches for the model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.layout import padded
from ..core.memory import Memory
from ..data.examples import Examples
from ..data.rows import Row
from ..data.targets import targets_of
from ..model.network import Parts

_EXCERPT_CHARACTERS = 500


@dataclass(frozen=True)
class Collator:
    pad_id: int

    def __call__(self, items: Sequence[dict[str, Any]]) -> dict[str, Tensor]:
        rows = [item["input_ids"] for item in items]
        ids, keep = padded(rows, self.pad_id), padded([[1] * len(row) for row in rows], 0)
        others = {name: torch.tensor([item[name] for item in items]) for name in items[0] if name != "input_ids"}
        return {"input_ids": torch.from_numpy(ids), "attention_mask": torch.from_numpy(keep), **others}


class Tokenized(list[dict[str, Any]]):
    """Examples that are ready for the collator."""


def tokenized(parts: Parts, examples: Examples, memory_rows: list[int] | None = None) -> Tokenized:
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
    return tokenized(parts, Examples("The descriptions", "row", described, memory.multi_label), rows)


def balance(rows: Tokenized) -> None:
    """Give every class the same total weight in the loss, at a mean weight of 1."""
    counts = Counter(row["labels"] for row in rows)
    for row in rows:
        row["row_weights"] = len(rows) / (len(counts) * counts[row["labels"]])


def excerpts(memory: Memory, examples: Examples, rows: list[int]) -> Examples:
    """A long text trains on the chunks that count most in it, so that a step costs no more than on a cut text."""
    shortened = []
    for example, row in zip(examples.rows, rows, strict=True):
        if chunks := memory.rows.chunks[row]:
            order = np.argsort(-np.array(chunks.weights), kind="stable")
            lengths = np.cumsum([chunks.spans[chunk][1] - chunks.spans[chunk][0] for chunk in order])
            chosen = sorted(order[: max(1, (lengths <= _EXCERPT_CHARACTERS).sum())])
            example = replace(example, text="\n".join(example.text[slice(*chunks.spans[chunk])] for chunk in chosen))
        shortened.append(example)
    return replace(examples, rows=shortened)
