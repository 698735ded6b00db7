"""Filling the memory from training data, and keeping its keys in step with the encoder."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from accelerate.utils import gather_object
from torch import Tensor

from ..core.edits import add, assign_ids
from ..core.interfaces import Encoded, Encoder
from ..core.launch import is_main_process
from ..core.memory import Memory
from ..core.progress import progress_bar
from ..data.examples import Examples
from ..data.targets import class_numbers
from ..model.memory_module import with_encoding
from ..model.network import Parts, RetrievalPreTrainedModel
from .processes import map_across_processes


def encode_across_processes(
    encoder: Encoder, texts: Sequence[str], pairs: Sequence[str | None], progress: bool, known: Encoded | None = None
) -> Encoded:
    """Each text once, and none that is `known` already."""
    place = (
        {} if known is None else {both: row for row, both in enumerate(zip(known.texts, known.text_pairs, strict=True))}
    )
    wanted = list(zip(texts, pairs, strict=True))
    missing = [both for both in dict.fromkeys(wanted) if both not in place]

    def encode(share: Sequence[tuple[str, str | None]]) -> Encoded:
        with progress_bar("Encoding", len(share), progress and is_main_process()) as advance:
            return encoder.encode([text for text, _ in share], [pair for _, pair in share], advance=advance)

    shares = map_across_processes(encode, missing)
    place |= {both: row for row, both in enumerate(missing, len(known.texts) if known else 0)}
    return Encoded.joined([known, *shares] if known else shares).take(np.array([place[both] for both in wanted], int))


def remember(parts: Parts, examples: Examples, progress: bool, known: Encoded | None = None) -> list[int]:
    """Add the examples that the memory lacks, and return each example's row in it."""
    memory = parts.store.memory
    labels = [[memory.classes[index].name for index in own] for own in class_numbers(memory.labels, examples)]
    present: dict[tuple[object, ...], list[int]] = {}
    for row, example in enumerate(memory.examples):
        if example.kind == "example":
            present.setdefault((example.text, example.text_pair, frozenset(example.labels)), []).append(row)
    rows: list[int] = []
    new: list[int] = []
    for index, key in enumerate(zip(examples.texts, examples.text_pairs, map(frozenset, labels), strict=True)):
        if present.get(key):
            rows.append(present[key].pop(0))
        else:
            rows.append(len(memory) + len(new))
            new.append(index)
    if new:
        fresh = examples.select(new)
        encoded = encode_across_processes(parts.encoder, fresh.texts, fresh.text_pairs, progress, known)
        names = [labels[index] if memory.multi_label else labels[index][0] for index in new]
        ids = [row.id for row in fresh.rows]
        parts.store.rebuild(lambda old: add(old, encoded, names, ids, correction=False))
    return rows


def with_ids(examples: Examples, memory: Memory) -> Examples:
    """Ids in the order of the file, which they would not be if held-out rows got theirs on joining."""
    ids, _ = assign_ids(memory, [row.id for row in examples.rows])
    return replace(examples, rows=[replace(row, id=name) for row, name in zip(examples.rows, ids, strict=True)])


def remember_in_order(parts: Parts, examples: Examples, progress: bool) -> None:
    """Add the held-out examples, each in its place among the others."""
    rows = remember(parts, examples, progress)
    others = sorted(set(range(len(parts.store.memory))) - set(rows))
    parts.store.rebuild(lambda memory: memory.with_rows(others + rows))


class KeyKeeper:
    """The keys are a cache of the texts, which each update of the encoder makes stale."""

    def __init__(self, model: RetrievalPreTrainedModel, progress: bool) -> None:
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
        store = self.model.parts.store
        keys = store.memory.rows.keys.copy()
        # One by one: where a row occurs twice, every process must keep the same vector.
        for rows, vectors in pending:
            for row, vector in zip(rows.tolist(), vectors.numpy(), strict=True):
                if row >= 0:
                    keys[row] = vector
        store.rebuild(lambda memory: memory.with_keys(keys))

    def refresh(self) -> None:
        if self.stale:
            parts = self.model.parts
            texts, pairs = parts.store.memory.required_texts("Training"), parts.store.memory.text_pairs
            encoded = encode_across_processes(parts.encoder, texts, pairs, self.progress)
            parts.store.rebuild(lambda memory: with_encoding(memory, encoded, self.model.config))
            self.stale = False
