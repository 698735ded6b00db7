"""Which chunks of a text matter. Its key is the weighted mean of their keys.

In a long text they are those that are much nearer to one class's examples than to the others'. A greeting is near to
every class or to none, so it gets little weight. A mail's parts start with the odds that their form and length give
them, and the one that is most like the examples gains.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from .memory import Memory
from .rows import Chunks, Encoded, KeyedTexts

_NEAREST = 3
_TEMPERATURE = 0.1
_BLOCK_CELLS = 1 << 23
# A part that is this much more like the examples has e times the odds.
_PART_TEMPERATURE = 0.04
# Its odds also grow with the square of its length, up to so many characters.
_FULL_LENGTH = 200
# A part that another mail has too is a form's own wording, and its log-odds fall so far.
_SAME_COSINE = 0.98
_STOCK_PENALTY = 6.0
# Gives the weights of each text's chunks. Given the texts' fingerprints, each is left out of the memory.
Weigh = Callable[[Memory, Sequence[Chunks], np.ndarray | None], list[np.ndarray]]


def pool_chunks(memory: Memory, encoded: Encoded, *, leave_out: bool = False) -> Encoded:
    """Give each text in chunks their weighted mean as its key."""
    return _reweighed(memory, _reweighed(memory, encoded, 0, leave_out), 0, leave_out, part_weights)


def with_chunk_weights(memory: Memory, first_row: int = 0) -> Memory:
    """Weigh the examples from `first_row` on against all the others. Later edits leave them as they are."""
    # The mails are first weighed without each other, or a form's wording would make all of its copies look alike.
    for weigh in (None, partial(part_weights, by_form_alone=True), part_weights):
        rows = _reweighed(memory, memory.rows, first_row, True, weigh)
        memory = memory if rows is memory.rows else replace(memory, rows=rows)
    return memory


def chunk_weights(memory: Memory, groups: Sequence[np.ndarray], left_out: np.ndarray | None) -> list[np.ndarray]:
    """Weigh each text's [chunks, width] keys. Given the texts' fingerprints, each is `left_out` of the memory."""
    keys = np.concatenate(groups)
    sizes = [len(group) for group in groups]
    leads = np.zeros(len(keys))
    if len(memory):
        leads = _leads(memory, keys, None if left_out is None else np.repeat(left_out, sizes))
    return _softmax_by_text(leads / _TEMPERATURE, sizes)


def part_weights(
    memory: Memory, mails: Sequence[Chunks], left_out: np.ndarray | None, *, by_form_alone: bool = False
) -> list[np.ndarray]:
    """Weigh each mail's parts."""
    sizes = [len(mail.spans) for mail in mails]
    lengths = np.array([end - start for mail in mails for start, end in mail.spans])
    logits = np.concatenate([mail.priors for mail in mails]) + 2 * np.log(lengths.clip(1, _FULL_LENGTH))
    topics = memory.kernel.topics(np.concatenate([mail.keys for mail in mails]))
    own = None if left_out is None else np.repeat(left_out, sizes)
    parts, rows = memory.part_topics
    size = max(1, _BLOCK_CELLS // max(1, len(parts), len(memory)))
    for start in range(0, len(topics) if len(memory) else 0, size):
        block = slice(start, start + size)
        is_shared = np.zeros((len(topics[block]), len(memory)), bool)
        texts, places = np.nonzero(topics[block] @ parts.T > _SAME_COSINE)
        is_shared[texts, rows[places]] = True
        is_hidden = np.zeros_like(is_shared) if own is None else memory.copies_of(own[block])
        logits[block] -= _STOCK_PENALTY * (is_shared & ~is_hidden).any(1)
        if not by_form_alone:
            cosines = np.where(is_shared | is_hidden, -np.inf, topics[block] @ memory.topics.T)
            logits[block] += np.nan_to_num(mean_of_top(cosines, _NEAREST), neginf=0) / _PART_TEMPERATURE
    return _softmax_by_text(logits, sizes)


def _softmax_by_text(logits: np.ndarray, sizes: Sequence[int]) -> list[np.ndarray]:
    return [share / share.sum() for share in np.split(np.exp(logits), np.cumsum(sizes))[:-1]]


def _reweighed(
    memory: Memory, texts: KeyedTexts, first_row: int, leave_out: bool, weigh_mails: Weigh | None = None
) -> KeyedTexts:
    """Weigh the long texts, or with `weigh_mails` the mails."""
    long = {
        row: chunks
        for row, chunks in enumerate(texts.chunks[first_row:], first_row)
        if chunks and len(chunks.spans) > 1 and bool(chunks.priors) == bool(weigh_mails)
    }
    if not long:
        return texts
    left_out = texts.fingerprints[list(long)] if leave_out else None
    if weigh_mails:
        weights = weigh_mails(memory, list(long.values()), left_out)
    else:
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
    first = max(0, values.shape[1] - count)
    top = np.sort(np.partition(values, first, axis=1)[:, first:], axis=1)
    seen = np.isfinite(top)
    return np.where(seen.any(1), top.sum(1, where=seen) / np.maximum(1, seen.sum(1)), -np.inf)
