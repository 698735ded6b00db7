"""Comparing two models on the same rows: the difference of their figures, its interval, and the rows that differ."""

from collections.abc import Sequence
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from ..inference.readouts import Readout
from ..memory.labels import Label, LabelSpace, label_keys
from ..memory.memory import Memory
from ..memory.rows import ExampleId
from .diagnosis import labels_of
from .estimate import sample_of_rows

_DRAWS = 4000


class Difference(TypedDict):
    """A row on which the two models disagree."""

    id: NotRequired[ExampleId]
    line: NotRequired[int]
    text: str | None
    truth: Label | list[Label]
    new: Label | list[Label]
    old: Label | list[Label]


class Comparison(TypedDict):
    figure: str  # "accuracy", or for tags "micro_f1"
    rows: int
    new: float
    old: float
    difference: float
    difference_interval: list[float]  # at 95%
    changed: list[Difference]


class Answered(NamedTuple):
    """One row with its true labels, and those that each model gives it."""

    id: ExampleId | None
    line: int | None
    text: str | None
    truth: Sequence[Label]
    new: Sequence[Label]
    old: Sequence[Label]


class Snapshot(NamedTuple):
    """A model at one moment, as a comparison needs it."""

    readout: Readout
    memory: Memory

    def answers(self, ids: Sequence[ExampleId]) -> list[list[Label]]:
        """Score these examples, each without itself. Return the likeliest class or the tags, whatever the threshold."""
        memory = self.memory
        row_of = {example.id: row for row, example in enumerate(memory.examples)}
        rows = np.array([row_of[name] for name in ids], int)
        if not len(rows):
            return []
        held = sample_of_rows(self.readout, memory, rows, "examples").as_answered
        answers = dict(zip(held.rows.tolist(), labels_of(memory, held), strict=True))
        return [answers[row] for row in rows.tolist()]


def answered_by_both(old: Snapshot, new: Snapshot, ids: Sequence[ExampleId]) -> list[Answered]:
    """Ask both about examples that both have."""
    by_id = {example.id: example for example in new.memory.examples}
    answers = zip(map(by_id.__getitem__, ids), new.answers(ids), old.answers(ids), strict=True)
    return [Answered(one.id, None, one.text, one.labels, given, before) for one, given, before in answers]


def compare(space: LabelSpace, rows: Sequence[Answered], error: float = 0.025) -> Comparison:
    """Compare by micro F1, which for one label each is the accuracy. The interval leaves out `error` at each end."""
    terms = np.array([[*_terms(row.truth, row.new), *_terms(row.truth, row.old)] for row in rows], float)
    new_hits, new_size, old_hits, old_size = terms.sum(0)
    new = float(new_hits / max(1, new_size))
    old = float(old_hits / max(1, old_size))
    return {
        "figure": space.figure,
        "rows": len(rows),
        "new": new,
        "old": old,
        "difference": new - old,
        "difference_interval": _paired_interval(terms, new - old, error),
        "changed": [_difference(space, row) for row in rows if label_keys(row.new) != label_keys(row.old)],
    }


def describe_comparison(comparison: Comparison, title: str, new: str, old: str) -> str:
    """Say it in a sentence. `title` names the figure, and `new` and `old` the models."""
    low, high = (100 * bound for bound in comparison["difference_interval"])
    verdict = " That could be chance." if low <= 0 <= high and comparison["changed"] else ""
    return (
        f"On {comparison['rows']:,} rows the {title} is {comparison['new']:.1%} for {new} and {comparison['old']:.1%} "
        f"for {old}: a difference of {100 * comparison['difference']:+.1f} points (95% interval {low:+.1f} to "
        f"{high:+.1f}).{verdict} They answer {len(comparison['changed']):,} rows differently."
    )


def _terms(truth: Sequence[Label], given: Sequence[Label]) -> tuple[int, int]:
    """Return a row's part in the numerator of micro F1, and in its denominator."""
    return 2 * len(label_keys(truth) & label_keys(given)), len(truth) + len(given)


def _paired_interval(terms: np.ndarray, difference: float, error: float) -> list[float]:
    """Draw a Bayesian bootstrap that weighs a row alike for both models.

    Half a row that only the one gets right joins them, and half a row for the other. A few rows on which the models
    agree thus do not prove them equal.
    """
    kinds, counts = np.unique(terms, axis=0, return_counts=True)
    size = max(2.0, terms[:, 1::2].mean())
    kinds = np.vstack([kinds, [size, size, 0, size], [0, size, size, size]])
    weights = np.random.default_rng(0).gamma([*counts, 0.5, 0.5], size=(_DRAWS, len(kinds)))
    # Each draw is used again with those two exchanged, so that the noise of the draws favours neither model.
    exchanged = np.hstack([weights[:, :-2], weights[:, [-1, -2]]])
    new_hits, new_size, old_hits, old_size = (np.vstack([weights, exchanged]) @ kinds).T
    low, high = np.quantile(new_hits / new_size - old_hits / old_size, [error, 1 - error])
    return [min(float(low), difference), max(float(high), difference)]


def _difference(space: LabelSpace, row: Answered) -> Difference:
    difference: Difference = {
        "text": row.text,
        "truth": space.as_field(row.truth),
        "new": space.as_field(row.new),
        "old": space.as_field(row.old),
    }
    if row.id is not None:
        difference["id"] = row.id
    if row.line is not None:
        difference["line"] = row.line
    return difference
