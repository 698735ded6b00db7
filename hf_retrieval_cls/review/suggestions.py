"""Which texts are most worth labelling: those that the model is least decided on."""

import numpy as np

from ..data.sources import DataSource
from ..data.table import read_options
from ..inference.classifier import Classifier, Model
from ..inference.prediction import Prediction
from ..memory.inputs import plain_value
from ..memory.memory import Memory
from ..support.errors import UsageError, quote_value
from ..support.formats import JsonObject
from .pool import Pool, encoded_pool, read_pool

_NEAR_COPY = 0.9
_CLOSE = 0.25


def suggest(
    model: Model, data: DataSource, n: int = 50, *, progress: bool = False, **reading: object
) -> list[JsonObject]:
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
    if not isinstance(count := plain_value(n), int) or count < 1:
        raise UsageError(f"n={quote_value(n)} is not valid. Give a whole number from 1.")
    classifier = model.classifier
    pool = encoded_pool(classifier, read_pool(data, read_options(reading))[1], progress)
    return suggestions(classifier, pool, by_doubt(classifier, pool, pool.open_rows(classifier.store.memory)), count)


def by_doubt(classifier: Classifier, pool: Pool, rows: np.ndarray) -> np.ndarray:
    """By the lead of the best class over the second, or by how near a tag is to its threshold."""
    memory = classifier.store.memory
    margins = [np.zeros(0)]
    for _, reading in classifier.readings(memory, pool.encoded.take(rows)):
        if memory.multi_label:
            margins.append(np.abs(reading.probabilities - memory.least_score).min(1))
        else:
            margins.append(np.ptp(np.partition(reading.probabilities, -2, axis=1)[:, -2:], axis=1))
    return rows[np.argsort(np.concatenate(margins), kind="stable")]


def suggestions(classifier: Classifier, pool: Pool, ranked: np.ndarray, count: int) -> list[JsonObject]:
    if not len(ranked):
        return []
    memory = classifier.store.memory
    units = pool.units(memory, ranked)[0]
    chosen = list[int]()
    is_free = np.ones(len(ranked), bool)
    fingerprints = pool.encoded.fingerprints[ranked]
    while len(chosen) < count and is_free.any():
        place = int(is_free.argmax())
        is_copy = fingerprints == fingerprints[place]
        # The first of its copies, since their own order is one of rounding, which differs between processors.
        chosen.append(int(ranked[is_copy].min()))
        is_free &= (units @ units[place] < _NEAR_COPY) & ~is_copy
    predictions = classifier.over(memory).answer(pool.encoded.take(np.array(chosen, int)))
    return [
        pool.described(row) | {"best_label": found.best_label, "score": found.score, "reason": _reason(memory, found)}
        for row, found in zip(chosen, predictions, strict=True)
    ]


def _reason(memory: Memory, found: Prediction) -> str:
    unlike = "Unlike the examples. " if found.unfamiliar else ""
    if memory.multi_label:
        tag = min(found.scores, key=lambda tag: abs(found.scores[tag] - memory.least_score))
        return f"{unlike}{tag} scores {found.scores[tag]:.0%}, and a tag needs {memory.least_score:.0%}."
    first = f"{found.best_label} ({found.score:.0%})"
    second = f"{found.runner_up} ({found.scores[found.runner_up]:.0%})"
    is_close = found.score - found.scores[found.runner_up] < _CLOSE
    return f"{unlike}Close between {first} and {second}." if is_close else f"{unlike}{first} leads {second}."
