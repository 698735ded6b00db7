"""Learning from texts without labels: those that the memory is surest of join it, under its own guess."""

from dataclasses import replace

import numpy as np

from ..inference.kernel import Kernel
from ..inference.readout import Encoded
from ..memory.chunk_weights import pool_chunks
from ..memory.memory import Example, Memory, Rows
from .held_out import BLOCK, HeldOut, joined, score_held_out

# Of each predicted class, so that an easy class does not take over.
SUREST_SHARE = 0.6
_FOLDS = 5


def pool_of(memory: Memory, encoded: Encoded) -> Rows:
    """Without their texts, which are no examples, and which a shared model should not give away."""
    examples = tuple(Example(f"unlabelled {n}", None, None, (), kind="unlabelled") for n in range(len(encoded.texts)))
    return replace(pool_chunks(memory, encoded).rows_of(examples), chunks=(None,) * len(examples))


def with_pseudo_labels(kernel: Kernel, memory: Memory, pool: Rows, share: float) -> Memory:
    guesses = np.empty(len(pool), int)
    leads = np.empty(len(pool))
    for start in range(0, len(pool), BLOCK):
        block = slice(start, start + BLOCK)
        logits = kernel.logits(memory, pool.keys[block])
        second, best = np.partition(logits, -2, axis=1)[:, -2:].T
        guesses[block] = logits.argmax(1)
        leads[block] = best - second
    chosen: list[int] = []
    for label in np.unique(guesses):
        rows = np.flatnonzero(guesses == label)
        chosen += rows[np.argsort(-leads[rows], kind="stable")][: int(share * len(rows) + 0.5)].tolist()
    surest = pool.take(chosen)
    labels = memory.labels
    examples = (replace(old, labels=(labels[guesses[row]],)) for old, row in zip(surest.examples, chosen, strict=True))
    return replace(memory, rows=memory.rows + replace(surest, examples=tuple(examples)))


def score_with_pseudo_labels(
    kernel: Kernel, memory: Memory, pool: Rows, share: float, encoded: Encoded, gold: np.ndarray, rows: np.ndarray
) -> HeldOut:
    """In folds, since a row that helped to label the pool would find its own label there."""
    parts = []
    folds = np.unique(encoded.fingerprints, return_inverse=True)[1] % _FOLDS
    for fold in np.unique(folds):
        tested = np.flatnonzero(folds == fold)
        others = np.flatnonzero(~np.isin(memory.rows.fingerprints, encoded.fingerprints[tested]))
        enlarged = with_pseudo_labels(kernel, memory.with_rows(others.tolist()), pool, share)
        parts.append(score_held_out(kernel, enlarged, encoded.take(tested), gold[tested], rows[tested]))
    return joined(parts)
