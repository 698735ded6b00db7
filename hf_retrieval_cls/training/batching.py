"""Raw-text examples as batches for the model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..data.examples import Examples, targets_of
from ..data.sources import Row
from ..inference.readout import Readout
from ..inference.scorer import Scorer
from ..memory.memory import Memory
from ..memory.rows import Chunks, Encoded, LabelSource, passage_of
from ..model.mixture.spaces import mixture_space
from ..model.network import TorchParts
from ..support.formats import JsonObject
from ..tokens.layout import pad_rows

EXCERPT_CHARACTERS = 250


@dataclass(frozen=True)
class Collator:
    pad_id: int

    def __call__(self, items: Sequence[JsonObject]) -> dict[str, Tensor]:
        rows = [item["input_ids"] for item in items]
        ids = pad_rows(rows, self.pad_id)
        keep = pad_rows([[1] * len(row) for row in rows], 0)
        others = {name: torch.tensor([item[name] for item in items]) for name in items[0] if name != "input_ids"}
        return {"input_ids": torch.from_numpy(ids), "attention_mask": torch.from_numpy(keep), **others}


class Tokenized(list[JsonObject]):
    """Examples that are ready for the collator."""


def tokenize_examples(parts: TorchParts, examples: Examples, memory_rows: list[int] | None = None) -> Tokenized:
    columns: dict[str, Sequence[object]] = {
        "input_ids": parts.encoder.segmenter.input_ids(examples.texts, examples.text_pairs),
        "labels": targets_of(parts.store.memory.labels, examples).astype(int).tolist(),
    }
    if memory_rows is not None:
        columns["example_ids"] = memory_rows
    return Tokenized(dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))


def training_rows(parts: TorchParts, examples: Examples, memory_rows: list[int], balance: bool) -> Tokenized:
    """Tokenize the examples and the descriptions, which train like them. `balance` weighs the classes equally."""
    memory = parts.store.memory
    rows = tokenize_examples(parts, _excerpts(memory, examples, memory_rows), memory_rows)
    places = [row for row, example in enumerate(memory.examples) if example.kind in ("name", "description")]
    described = [Row(row, memory.examples[row].text or "", None, memory.examples[row].labels, None) for row in places]
    rows += tokenize_examples(parts, Examples("The descriptions", "row", described, memory.multi_label), places)
    weights = np.ones(len(rows))
    if balance:
        weights = mixture_space(memory.multi_label).balancing_weights(np.array([row["labels"] for row in rows], int))
    if by_machine := examples.positions_of("machine"):
        weights[by_machine] *= _machine_weights(parts.readout, memory, [memory_rows[number] for number in by_machine])
    if balance or by_machine:
        for row, weight in zip(rows, weights.tolist(), strict=True):
            row["row_weights"] = weight
    return rows


def _machine_weights(readout: Readout, memory: Memory, rows: list[int]) -> np.ndarray:
    """Return, for each of a machine's rows, the share of its label's score that is left once people have their say."""
    encoded = Encoded.of_rows(memory.rows.take(rows))

    def scores_by(*sources: LabelSource) -> np.ndarray:
        scorer = Scorer(readout, memory.only_examples().filtered(lambda example: example.source in sources))
        return np.concatenate([answers.probabilities for answers in scorer.answers(encoded, leave_out=True)])

    ratios = scores_by("machine", "person") / np.maximum(scores_by("machine"), 1e-12)
    return ratios.min(1, where=memory.has_label[rows], initial=1.0)


def _excerpts(memory: Memory, examples: Examples, rows: list[int]) -> Examples:
    """Let a long text train on a part of it, so that a step costs no more than on a cut text."""
    shortened = []
    for example, row in zip(examples.rows, rows, strict=True):
        chunks = memory.rows.chunks[row]
        read = memory.examples[row].read or example.text
        shortened.append(replace(example, text=excerpt(read, chunks)) if chunks else example)
    return replace(examples, rows=shortened)


def excerpt(text: str, chunks: Chunks) -> str:
    """Return a text's opening, where most writers name their subject, and a later chunk that outweighs all others.

    Where no chunk stands out so, an untrained encoder's favourite is often a form's stock phrase. Of a mail
    in parts, it is the one that counts most.
    """
    if chunks.is_mail:
        return str(passage_of(text, None, chunks))
    opening = text[:EXCERPT_CHARACTERS]
    for weight, (start, end) in zip(chunks.weights, chunks.spans, strict=True):
        if weight > 0.5 and len(chunks.spans) > 1 and end > len(opening):  # a lone chunk is the opening itself
            return f"{opening}\n{text[max(start, len(opening)) : end][:EXCERPT_CHARACTERS]}"
    return opening
