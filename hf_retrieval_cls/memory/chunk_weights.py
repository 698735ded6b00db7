"""Which chunks of a long text matter: those that are much nearer to one class's examples than to the others'.

A greeting or a signature is near to every class or to none, so it gets little weight. A text's key is the weighted mean
of its chunks' keys.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .memory import Memory
from .rows import Encoded, KeyedTexts

_NEAREST = 3
_TEMPERATURE = 0.1
_BLOCK_CELLS = 1 << 23


def pool_chunks(memory: Memory, encoded: Encoded, *, leave_out: bool = False) -> Encoded:
    """Give each long text the weighted mean of its chunks as its key."""
    return _reweighed(memory, encoded, 0, leave_out)


def with_chunk_weights(memory: Memory, first_row: int = 0) -> Memory:
    """Weigh the long examples from `first_row` on against all the others. Later edits leave them as they are."""
    rows = _reweighed(memory, memory.rows, first_row, leave_out=True)
    return memory if rows is memory.rows else replace(memory, rows=rows)


def chunk_weights(memory: Memory, groups: Sequence[np.ndarray], left_out: np.ndarray | None) -> list[np.ndarray]:
    """Weigh each text's [chunks, width] keys. Given the texts' fingerprints, each is `left_out` of the memory."""
    keys = np.concatenate(groups)
    sizes = [len(group) for group in groups]
    leads = np.zeros(len(keys))
    if len(memory):
        leads = _leads(memory, keys, None if left_out is None else np.repeat(left_out, sizes))
    shares = np.split(np.exp(leads / _TEMPERATURE), np.cumsum(sizes))[:-1]
    return [share / share.sum() for share in shares]


def _reweighed(memory: Memory, texts: KeyedTexts, first_row: int, leave_out: bool) -> KeyedTexts:
    long = {
        row: chunks
        for row, chunks in enumerate(texts.chunks[first_row:], first_row)
        if chunks and len(chunks.spans) > 1
    }
    if not long:
        return texts
    left_out = texts.fingerprints[list(long)] if leave_out else None
    weights = chunk_weights(memory, [chunks.keys for chunks in long.values()], left_out)
    keys = texts.keys.copy()
    all_chunks = list(texts.chunks)
    for (row, chunks), shares in zip(long.items(), weights, strict=True):
        all_chunks[row] = replace(chunks, weights=tuple(shares.tolist()))
        keys[row] = shares.astype(np.float64) @ chunks.keys
    return replace(texts.with_arrays(keys=keys), chunks=tuple(all_chunks))


def _leads(memory: Memory, keys: np.ndarray, left_out: np.ndarray | None) -> np.ndarray:
    """Return, for each chunk, how far the best class is ahead of the average one, each by its nearest examples."""
    passages, starts = memory.passage_units
    block = max(1, _BLOCK_CELLS // len(passages))
    leads = []
    for start in range(0, len(keys), block):
        # An example is as near as its nearest chunk.
        cosines = np.maximum.reduceat(memory.kernel.units(keys[start : start + block]) @ passages.T, starts, axis=1)
        if left_out is not None:
            cosines[memory.copies_of(left_out[start : start + block])] = -np.inf
        classes = [mean_of_top(cosines[:, rows], _NEAREST) for rows in memory.members if len(rows)]
        by_class = np.stack(classes or [np.zeros(len(cosines))], 1)
        best = np.nan_to_num(mean_of_top(by_class, 1), neginf=0)
        average = np.nan_to_num(mean_of_top(by_class, len(classes)), neginf=0)
        leads.append(best - average)
    return np.concatenate(leads)


def mean_of_top(values: np.ndarray, count: int) -> np.ndarray:
    """Average each row's `count` highest values. It passes over -inf, which is the result if nothing else is left."""
    top = np.sort(values, axis=1)[:, -count:]
    seen = np.isfinite(top)
    return np.where(seen.any(1), top.sum(1, where=seen) / np.maximum(1, seen.sum(1)), -np.inf)
