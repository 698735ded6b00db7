"""Which chunks of a text matter: those that are much nearer to one class's examples than to the others'.

A greeting or a signature is near to every class or to none, so it gets little weight. A text's key is the weighted mean
of its chunks' keys. The parts of a mail are chunks too, and start with the odds that their form gives them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from .memory import Memory
from .rows import Chunks, Encoded, KeyedTexts

_NEAREST = 3
_TEMPERATURE = 0.1
_BLOCK_CELLS = 1 << 23
# Usually one part of a mail is the request, so its weights are sharper than a long text's.
_PART_TEMPERATURE = 0.04
# A part's odds grow with its length, up to so many characters.
_FULL_LENGTH = 200
# Stock wording is the same in another mail, or much alike in mails of two classes. Its log-odds fall by the penalty.
_SAME_COSINE = 0.98
_ALIKE_COSINE = 0.8
_STOCK_PENALTY = 6.0


def pool_chunks(memory: Memory, encoded: Encoded, *, leave_out: bool = False) -> Encoded:
    """Give each text in chunks their weighted mean as its key."""
    return _reweighed(memory, encoded, leave_out=leave_out)


def with_chunk_weights(memory: Memory, first_row: int = 0) -> Memory:
    """Weigh the examples from `first_row` on against all the others. Later edits leave them as they are."""
    # Mails are weighed against each other's keys, so those are first rid of stock wording.
    for by_form_alone in (True, False):
        rows = _reweighed(memory, memory.rows, first_row, leave_out=True, by_form_alone=by_form_alone)
        memory = memory if rows is memory.rows else replace(memory, rows=rows)
    return memory


def chunk_weights(memory: Memory, groups: Sequence[np.ndarray], left_out: np.ndarray | None) -> list[np.ndarray]:
    """Weigh each text's [chunks, width] keys. Given the texts' fingerprints, each is `left_out` of the memory."""
    keys = np.concatenate(groups)
    leads = np.zeros(len(keys))
    if len(memory):
        passages, starts = memory.passage_units
        for block, is_hidden in _blocks(memory, groups, left_out, len(passages)):
            # An example is as near as its nearest chunk.
            cosines = np.maximum.reduceat(memory.kernel.units(keys[block]) @ passages.T, starts, axis=1)
            leads[block] = _leads(memory, np.where(is_hidden, -np.inf, cosines))
    return _softmax_by_text(leads / _TEMPERATURE, groups)


def _part_weights(
    memory: Memory, mails: Sequence[Chunks], left_out: np.ndarray | None, by_form_alone: bool
) -> list[np.ndarray]:
    groups = [mail.keys for mail in mails]
    lengths = np.array([end - start for mail in mails for start, end in mail.spans])
    logits = np.concatenate([mail.priors for mail in mails]) + np.log(lengths.clip(1, _FULL_LENGTH))
    units = memory.kernel.dense_units(np.concatenate(groups))
    for block, is_hidden in _blocks(memory, groups, left_out, len(memory.mail_units[0])):
        is_shared = _shared_wording(memory, units[block], is_hidden)
        logits[block] -= _STOCK_PENALTY * is_shared.any(1)
        if not by_form_alone:
            # An example counts by its key, since its own signature or form would be near to every other one.
            cosines = np.where(is_hidden | is_shared, -np.inf, units[block] @ memory.dense_units.T)
            logits[block] += _leads(memory, cosines) / _PART_TEMPERATURE
    return _softmax_by_text(logits, groups)


def _shared_wording(memory: Memory, units: np.ndarray, is_hidden: np.ndarray) -> np.ndarray:
    """Mark, in [parts, rows], the other mails that have a part's wording as stock."""
    parts, rows, starts = memory.mail_units
    if not rows:
        return np.zeros_like(is_hidden)
    cosines = np.full(is_hidden.shape, -np.inf, np.float32)
    cosines[:, rows] = np.maximum.reduceat(units @ parts.T, starts, axis=1)
    cosines[is_hidden] = -np.inf
    is_alike = cosines > _ALIKE_COSINE
    classes = np.sum([is_alike[:, members].any(1) for members in memory.members], 0)
    return np.where(classes[:, None] > 1, is_alike, cosines > _SAME_COSINE)


def _reweighed(
    memory: Memory, texts: KeyedTexts, first_row: int = 0, *, leave_out: bool, by_form_alone: bool = False
) -> KeyedTexts:
    rows = enumerate(texts.chunks[first_row:], first_row)
    chunked = {row: chunks for row, chunks in rows if chunks and len(chunks.spans) > 1}
    mails = [row for row in chunked if chunked[row].is_mail]
    long = [] if by_form_alone else [row for row in chunked if not chunked[row].is_mail]
    if not (mails or long):
        return texts
    weights = []
    if mails:
        left_out = texts.fingerprints[mails] if leave_out else None
        weights += _part_weights(memory, [chunked[row] for row in mails], left_out, by_form_alone)
    if long:
        left_out = texts.fingerprints[long] if leave_out else None
        weights += chunk_weights(memory, [chunked[row].keys for row in long], left_out)
    keys = texts.keys.copy()
    all_chunks = list(texts.chunks)
    for row, shares in zip(mails + long, weights, strict=True):
        chunks = chunked[row]
        all_chunks[row] = replace(chunks, weights=tuple(shares.tolist()))
        keys[row] = shares.astype(np.float64) @ chunks.keys
    return replace(texts.with_arrays(keys=keys), chunks=tuple(all_chunks))


def _blocks(
    memory: Memory, groups: Sequence[np.ndarray], left_out: np.ndarray | None, passages: int
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield a few of the groups' chunks at a time, with the [chunks, rows] marks of the rows that they must not see.

    An empty memory yields none, since there is nothing to compare them with.
    """
    sizes = list(map(len, groups))
    own = None if left_out is None else np.repeat(left_out, sizes)
    step = max(1, _BLOCK_CELLS // max(1, passages, len(memory)))
    for start in range(0, sum(sizes) if len(memory) else 0, step):
        block = slice(start, min(start + step, sum(sizes)))
        yield block, np.zeros((block.stop - start, len(memory)), bool) if own is None else memory.copies_of(own[block])


def _leads(memory: Memory, cosines: np.ndarray) -> np.ndarray:
    """Return, for each chunk, how far the best class is ahead of the average one, each by its nearest examples."""
    classes = [mean_of_top(cosines[:, rows], _NEAREST) for rows in memory.members if len(rows)]
    by_class = np.stack(classes or [np.zeros(len(cosines))], 1)
    best = np.nan_to_num(mean_of_top(by_class, 1), neginf=0)
    average = np.nan_to_num(mean_of_top(by_class, len(classes)), neginf=0)
    return best - average


def _softmax_by_text(logits: np.ndarray, groups: Sequence[np.ndarray]) -> list[np.ndarray]:
    shares = np.split(np.exp(logits), np.cumsum(list(map(len, groups))))[:-1]
    return [share / share.sum() for share in shares]


def mean_of_top(values: np.ndarray, count: int) -> np.ndarray:
    """Average each row's `count` highest values. It passes over -inf, which is the result if nothing else is left."""
    top = np.sort(values, axis=1)[:, -count:]
    seen = np.isfinite(top)
    return np.where(seen.any(1), top.sum(1, where=seen) / np.maximum(1, seen.sum(1)), -np.inf)
