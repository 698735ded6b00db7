"""From a readout's evidence to the neighbors of one prediction."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .interfaces import Evidence
from .memory import Memory
from .prediction import Neighbor, Prediction

_RUNNER_UP_NEIGHBORS = 3
_UNLISTED = {"example": "examples", "description": "descriptions", "name": "descriptions", "unlabelled": "unlabelled"}


class _Part(NamedTuple):
    weight: float = 0.0
    score: float | None = None
    contribution: float = 0.0


def explained(
    prediction: Prediction,
    memory: Memory,
    evidence: Evidence,
    index: int,
    classes: tuple[int, int],
    correction: int | None,
) -> Prediction:
    """`index` is the text's place in the evidence, `classes` the best and the runner-up, and `correction` a row."""
    (best, second), retrieved = classes, evidence.rows[index] >= 0
    weights = dict(
        zip(evidence.rows[index][retrieved].tolist(), evidence.weights[index][retrieved].tolist(), strict=True)
    )
    if not weights and correction is None:
        return prediction

    def strongest(label: int, count: int) -> list[int]:
        """Of a class's examples, or else of its descriptions: by their part in its score, then by closeness."""
        rows = np.flatnonzero(memory.label_indices == label).tolist()
        rows = [row for row in rows if memory.examples[row].kind == "example"] or [
            row for row in rows if memory.examples[row].kind != "unlabelled"
        ]
        parts = weights if evidence.votes is None else {}
        return sorted(rows, key=lambda row: (row not in parts, -parts.get(row, evidence.closeness[index, row])))[:count]

    unlisted = dict.fromkeys(_UNLISTED.values(), 0.0)
    if correction is not None:
        parts = {correction: _Part(1.0, 1.0, 1.0)}
    elif evidence.votes is not None:
        votes = evidence.votes[index, retrieved, best].tolist()
        parts = {row: _Part(weights[row], vote, weights[row] * vote) for row, vote in zip(weights, votes, strict=True)}
    else:
        ranked = strongest(best, evidence.listed)
        parts = _shares_of_support([row for row in ranked if row in weights] or ranked[:1], weights, prediction.score)
        for row, weight in weights.items():
            if row not in parts and memory.label_indices[row] == best:
                unlisted[_UNLISTED[memory.examples[row].kind]] += weight

    def neighbor(row: int) -> Neighbor:
        example = memory.examples[row]
        part = parts.get(row, _Part(contribution=weights.get(row, 0.0) if evidence.votes is None else 0.0))
        similarity = float(evidence.similarities[index, row])
        kind = "example" if example.kind == "example" else "description"
        return Neighbor(
            example.id,
            example.text,
            example.labels[0],
            part.weight,
            part.score,
            similarity,
            example.text_pair,
            part.contribution,
            kind,
        )

    return replace(
        prediction,
        neighbors=[neighbor(row) for row in sorted(parts, key=lambda row: -parts[row].weight)],
        runner_up_neighbors=[neighbor(row) for row in strongest(second, _RUNNER_UP_NEIGHBORS)],
        class_score=sum(part.contribution for part in parts.values()) + sum(unlisted.values()),
        unlisted=unlisted,
    )


def _shares_of_support(rows: list[int], contributions: dict[int, float], score: float) -> dict[int, _Part]:
    """Weights that sum to 1, so that the score is the sum of `weight * score` under either readout."""
    support = {row: max(contributions.get(row, 0.0), 0.0) for row in rows}
    total = sum(support.values())
    return {
        row: _Part(support[row] / total if total else 1 / len(rows), score, contributions.get(row, 0.0)) for row in rows
    }
