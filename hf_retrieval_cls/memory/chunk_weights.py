"""Which chunks of a long text matter: those that are much nearer to one class's examples than to the others'.

A greeting or a signature is near to every class or to none, so it gets little weight. A text's key is the weighted mean
of its chunks' keys.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..inference.readout import Encoded
from .memory import Chunks, Memory

_NEAREST = 3
_TEMPERATURE = 0.1
_BLOCK_CELLS = 1 << 23


def pool_chunks(memory: Memory, encoded: Encoded, *, without_own: bool = False) -> Encoded:
    if not any(encoded.chunks):
        return encoded
    chunks = _weighed(memory, encoded.chunks, encoded.fingerprints if without_own else None)
    return replace(encoded, chunks=chunks, keys=_pooled(encoded.keys, chunks))


def with_chunk_weights(memory: Memory, first_row: int = 0) -> Memory:
    """With the long examples from `first_row` on weighed against all the others. Later edits leave them as they are."""
    rows = memory.rows
    if not any(rows.chunks[first_row:]):
        return memory
    chunks = (*rows.chunks[:first_row], *_weighed(memory, rows.chunks[first_row:], rows.fingerprints[first_row:]))
    return replace(
        memory, rows=replace(rows, chunks=chunks, keys=_pooled(rows.keys, [None] * first_row + [*chunks[first_row:]]))
    )


def chunk_weights(memory: Memory, groups: Sequence[np.ndarray], own: np.ndarray | None) -> list[np.ndarray]:
    """For each text's [chunks, hidden] keys. With `own` fingerprints, no text is compared with a copy of itself."""
    keys = np.concatenate(groups)
    sizes = [len(group) for group in groups]
    leads = _leads(memory, keys, None if own is None else np.repeat(own, sizes)) if len(memory) else np.zeros(len(keys))
    shares = np.split(np.exp(leads / _TEMPERATURE), np.cumsum(sizes))[:-1]
    return [share / share.sum() for share in shares]


def _weighed(memory: Memory, chunks: Sequence[Chunks | None], own: np.ndarray | None) -> list[Chunks | None]:
    long = {row: found for row, found in enumerate(chunks) if found}
    weights = chunk_weights(memory, [found.keys for found in long.values()], None if own is None else own[list(long)])
    long = {row: replace(long[row], weights=tuple(new.tolist())) for row, new in zip(long, weights, strict=True)}
    return [long.get(row) for row in range(len(chunks))]


def _pooled(keys: np.ndarray, chunks: Sequence[Chunks | None]) -> np.ndarray:
    keys = keys.copy()
    for row, found in enumerate(chunks):
        if found:
            keys[row] = np.array(found.weights) @ found.keys
    return keys


def _leads(memory: Memory, keys: np.ndarray, own: np.ndarray | None) -> np.ndarray:
    """[chunks] how far the best class is ahead of the average one, each by its three nearest examples."""
    passages, starts = memory.passage_units
    block = max(1, _BLOCK_CELLS // len(passages))
    leads = []
    for start in range(0, len(keys), block):
        # An example is as near as its nearest chunk.
        cosines = np.maximum.reduceat(memory.kernel.units(keys[start : start + block]) @ passages.T, starts, axis=1)
        if own is not None:
            cosines[own[start : start + block, None] == memory.rows.fingerprints] = -np.inf
        classes = [mean_of_top(cosines[:, rows], _NEAREST) for rows in memory.members if len(rows)]
        by_class = np.stack(classes or [np.zeros(len(cosines))], 1)
        leads.append(
            np.nan_to_num(mean_of_top(by_class, 1), neginf=0)
            - np.nan_to_num(mean_of_top(by_class, len(classes)), neginf=0)
        )
    return np.concatenate(leads)


def mean_of_top(values: np.ndarray, count: int) -> np.ndarray:
    """Per row, passing over -inf, which is also the result where there is nothing else."""
    top = np.sort(values, axis=1)[:, -count:]
    seen = np.isfinite(top)
    return np.where(seen.any(1), top.sum(1, where=seen) / np.maximum(1, seen.sum(1)), -np.inf)
