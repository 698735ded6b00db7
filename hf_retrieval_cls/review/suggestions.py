"""Which texts are most worth labelling: those that the model is least decided on."""

import numpy as np

from ..data.sources import DataSource
from ..data.table import read_options
from ..inference.classifier import Classifier
from ..inference.prediction import Prediction
from ..inference.scorer import Scorer
from ..memory.inputs import plain_value
from ..memory.labels import Label
from ..memory.memory import Memory
from ..support.errors import UsageError, quote_value
from .pool import Pool, PoolRow, encoded_pool, read_pool

_NEAR_COPY = 0.9


class Suggestion(PoolRow):
    best_label: Label
    score: float
    reason: str


def suggest(
    model: Classifier, data: DataSource, n: int = 50, *, progress: bool = False, **reading: object
) -> list[Suggestion]:
    """Pick the texts most worth labelling, without near-copies and without those that the memory has.

    Args:
        model: A model, or an exported one.
        data: Up to 50,000 texts, in any form that `read_examples` reads. Labels are not needed.
        n: How many to pick.
        progress: Show a bar on a terminal.
        **reading: The options of `read_examples`.

    Returns:
        Dicts with `row` (from 0), `text`, `best_label`, `score` and `reason`, the most useful first.

    Example:
        >>> [item["row"] for item in suggest(model, ["Locked out", "No invoice", "No invoice"])]
        [1]
    """
    count = plain_value(n)
    if not isinstance(count, int) or count < 1:
        raise UsageError(f"n={quote_value(n)} is not valid. Give a whole number from 1.")
    _, rows = read_pool(data, read_options(reading))
    pool = encoded_pool(model.parts.encoder, rows, progress)
    scorer = model.parts.scorer()
    return suggestions(scorer, pool, by_doubt(scorer, pool, pool.open_rows(scorer.memory)), count)


def by_doubt(scorer: Scorer, pool: Pool, rows: np.ndarray) -> np.ndarray:
    """Sort rows by the lead of the best class over the second, or by how near a tag is to its threshold."""
    memory = scorer.memory
    blocks = scorer.answers(pool.encoded.take(rows))
    margins = [memory.space.margins(answers.probabilities, memory.least_score) for answers in blocks]
    return rows[np.argsort(np.concatenate([np.zeros(0), *margins]), kind="stable")]


def suggestions(scorer: Scorer, pool: Pool, ranked: np.ndarray, count: int) -> list[Suggestion]:
    """Take the first of the `ranked` rows, and pass over near-copies of those that were taken."""
    if not len(ranked):
        return []
    memory = scorer.memory
    units, _ = pool.units(memory, ranked)
    fingerprints = pool.encoded.fingerprints[ranked]
    is_free = np.ones(len(ranked), bool)
    chosen: list[int] = []
    while len(chosen) < count and is_free.any():
        place = int(is_free.argmax())
        is_copy = fingerprints == fingerprints[place]
        # The first of its copies, since their own order is one of rounding, which differs between processors.
        chosen.append(int(ranked[is_copy].min()))
        is_free &= (units @ units[place] < _NEAR_COPY) & ~is_copy
    return [
        {**pool.described(row), "best_label": found.best_label, "score": found.score, "reason": _reason(memory, found)}
        for row, found in zip(chosen, scorer.predictions(pool.encoded.take(chosen)), strict=True)
    ]


def _reason(memory: Memory, found: Prediction) -> str:
    margin = memory.space.describe_margin(found.scores, memory.least_score)
    return f"Unlike the examples. {margin}" if found.unfamiliar else margin
