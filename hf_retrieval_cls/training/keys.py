"""Filling the memory from training data, and keeping its keys in step with the encoder."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import torch
from accelerate.utils import gather_object
from torch import Tensor

from ..data.examples import Examples
from ..model.editing import Encoded, add, assign_ids, select
from ..model.inference import encode
from .processes import divided, is_main_process


def encode_divided(model: Any, texts: Sequence[str], pairs: Sequence[str | None], progress: bool) -> Encoded:
    title = "Encoding the memory" if progress and is_main_process() else None
    shares = divided(
        lambda rows: encode(model, [texts[row] for row in rows], [pairs[row] for row in rows], title), range(len(texts))
    )
    return Encoded(*(torch.cat([getattr(share, item.name) for share in shares]) for item in fields(Encoded)))


def remember(model: Any, examples: Examples, labels: list[int], progress: bool) -> list[int]:
    """Add the examples that the memory lacks, and return each example's row in it."""
    state = model._state()
    present: dict[tuple[Any, ...], list[int]] = {}
    for row, key in enumerate(zip(state.texts, state.text_pairs, state.labels.tolist(), strict=True)):
        present.setdefault(key, []).append(row)
    rows: list[int] = []
    new: list[int] = []
    for index, key in enumerate(zip(examples.texts, examples.text_pairs, labels, strict=True)):
        if present.get(key):
            rows.append(present[key].pop(0))
        else:
            rows.append(len(state) + len(new))
            new.append(index)
    if new:
        fresh = examples.select(new)
        encoded = encode_divided(model, fresh.texts, fresh.text_pairs, progress)
        names, ids = [state.classes[labels[index]] for index in new], [row.id for row in fresh.rows]
        model._edit(lambda old: add(old, fresh.texts, fresh.text_pairs, names, ids, encoded, correction=False))
    return rows


def numbered(examples: Examples, state: Any) -> Examples:
    """Ids in the order of the file, which they would not be if held-out rows got theirs on joining."""
    ids, _ = assign_ids(state, [row.id for row in examples.rows])
    return replace(examples, rows=[replace(row, id=name) for row, name in zip(examples.rows, ids, strict=True)])


def rejoin(model: Any, examples: Examples, labels: list[int], progress: bool) -> None:
    """Add the held-out examples, each in its place among the others."""
    rows = remember(model, examples, labels, progress)
    others = sorted(set(range(len(model._state()))) - set(rows))
    model._edit(lambda state: select(state, others + rows))


class KeyKeeper:
    """Text is the truth and keys are a cache of it."""

    def __init__(self, model: Any, progress: bool) -> None:
        self.model, self.progress = model, progress
        self.stale = False
        self._pending: list[tuple[Tensor, Tensor]] = []

    def note(self, rows: Tensor, vectors: Tensor) -> None:
        self._pending.append((rows.cpu(), vectors.cpu()))

    def after_update(self) -> None:
        """Write the update's own vectors. Only now, so that all its micro-batches saw the same keys."""
        pending, self._pending, self.stale = gather_object(self._pending), [], True
        if not pending:
            return
        keys = self.model.memory.read().keys.clone()
        # One by one: where a row occurs twice, every process must keep the same vector.
        for rows, vectors in pending:
            for row, vector in zip(rows.tolist(), vectors, strict=True):
                if row >= 0:
                    keys[row] = vector
        self.model.memory.update_fields(keys=keys)

    def refresh(self) -> None:
        if self.stale:
            state = self.model.memory.read()
            encoded = encode_divided(self.model, state.required_texts("Training"), state.text_pairs, self.progress)
            self.model.memory.update_fields(keys=encoded.keys)
            self.stale = False
