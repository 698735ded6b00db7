"""Learning from texts without labels: those that the memory is surest of join it, under its own guess."""

import math
from dataclasses import replace

import numpy as np

from ..inference.readouts import Readout
from ..inference.scorer import Scorer
from ..memory.memory import Memory
from ..memory.rows import Encoded, Rows
from .held_out import HeldOut, join_held_out, minimize, score_held_out, without_copies

# Of each predicted class, so that an easy class does not take over.
_SUREST_SHARE = 0.6
_FOLDS = 5
_MOST_COMPARED = 1000


def with_pseudo_labels(readout: Readout, memory: Memory, unlabelled: Rows, share: float = _SUREST_SHARE) -> Memory:
    """Add that share of the unlabelled rows, class by class, whose best class leads the most."""
    guesses = np.zeros(0, int)
    leads = np.zeros(0)
    for _, found in Scorer(readout, memory).logits(Encoded.of_rows(unlabelled)):
        logits = found.logits.mean(1)
        guesses = np.append(guesses, logits.argmax(1))
        leads = np.append(leads, memory.space.margins(logits, 0.0))
    chosen: list[int] = []
    for label in np.unique(guesses):
        rows = np.flatnonzero(guesses == label)
        chosen += rows[np.argsort(-leads[rows], kind="stable")][: int(share * len(rows) + 0.5)].tolist()
    labels = memory.labels
    examples = tuple(replace(unlabelled.examples[row], labels=(labels[guesses[row]],)) for row in chosen)
    return replace(memory, rows=memory.rows + replace(unlabelled.take(chosen), examples=examples))


def score_with_pseudo_labels(
    scorer: Scorer,
    unlabelled: Rows,
    encoded: Encoded,
    gold: np.ndarray,
    rows: np.ndarray,
    share: float = _SUREST_SHARE,
    later: Rows | None = None,
) -> HeldOut:
    """Score in folds, since a row that helped to label those would find its own label there.

    The `later` examples take part in the scores, and had no say in the pseudo-labels.
    """
    memory = scorer.memory
    folds = np.unique(encoded.fingerprints, return_inverse=True)[1] % _FOLDS
    parts = []
    for fold in np.unique(folds):
        tested = np.flatnonzero(folds == fold)
        others = without_copies(memory, encoded.fingerprints[tested])
        enlarged = with_pseudo_labels(scorer.readout, others, unlabelled, share)
        if later is not None:
            enlarged = replace(enlarged, rows=enlarged.rows + later)
        parts.append(score_held_out(Scorer(scorer.readout, enlarged), encoded.take(tested), gold[tested], rows[tested]))
    return join_held_out(parts)


def score_as_saved(readout: Readout, memory: Memory, rows: np.ndarray) -> HeldOut | None:
    """Score rows of a memory beside its pseudo-labels, each without itself. Return None if it has none."""
    guessed = np.flatnonzero([example.kind == "unlabelled" for example in memory.examples])
    if not len(guessed):
        return None
    parts = []
    # Rows that joined after the pseudo-labels are tested on the very ones that answer.
    if len(after := rows[rows > guessed[-1]]):
        encoded = Encoded.of_rows(memory.rows.take(after))
        parts.append(score_held_out(Scorer(readout, memory), encoded, memory.targets[after], after))
    if len(before := rows[rows < guessed[0]]):
        scorer = Scorer(readout, memory.with_rows(range(guessed[0])))
        encoded = Encoded.of_rows(memory.rows.take(before))
        later = memory.rows.take(range(guessed[-1] + 1, len(memory)))
        pool = memory.rows.take(guessed)
        parts.append(score_with_pseudo_labels(scorer, pool, encoded, memory.targets[before], before, 1.0, later))
    return join_held_out(parts)


def no_surer_than_before(readout: Readout, before: Memory, after: Memory, unlabelled: Rows) -> Memory:
    """Raise the temperature until the texts' mean score is what it was before their guesses joined the memory.

    Guesses agree with each other, which sharpens the scores, but they are no evidence of being right.
    """
    encoded = Encoded.of_rows(unlabelled.take(range(0, len(unlabelled), 1 + len(unlabelled) // _MOST_COMPARED)))
    old, new = (
        np.concatenate([found.logits[:, 0] for _, found in Scorer(readout, memory).logits(encoded, leave_out=True)])
        for memory in (before, after)
    )
    wanted = before.probabilities(old).max(1).mean()

    def gap(settings: np.ndarray) -> float:
        return float(abs(after.probabilities(new / math.exp(settings[0])).max(1).mean() - wanted))

    factor = max(1.0, math.exp(minimize(gap, [3])[0]))
    return replace(after, calibration=replace(after.calibration, temperature=after.calibration.temperature * factor))
