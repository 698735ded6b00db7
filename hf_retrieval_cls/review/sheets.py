"""A sheet to review: the user's own table with our columns beside it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import Self

from ..data.columns import Column
from ..data.origins import NO_TAGS
from ..data.sources import Row
from ..data.table import Table
from ..inference.prediction import Neighbor, Prediction
from ..memory.labels import Label
from ..memory.memory import Memory
from ..support import JsonObject

_NEAREST = 3
PREDICTION_COLUMNS = (
    "predicted_label",
    "predicted_score",
    "abstain_reason",
    *(f"nearest_example_{place + 1}" for place in range(_NEAREST)),
    "correction",
)


@dataclass(frozen=True)
class WiderTable:
    """A table with columns added. Each has a key apart from its header, which may repeat or be empty."""

    keys: list[str]
    headers: list[str]

    @classmethod
    def of(cls, table: Table, added: Sequence[str]) -> Self:
        keys: list[str] = []
        for name in (*table.columns, *added):
            taken = {*keys, *(other for other in table.columns if other != name)}
            candidates = chain([name], (f"{name}_{number}" for number in count(2)))
            keys.append(next(key for key in candidates if key not in taken))
        return cls(keys, [*table.columns, *keys[len(table.columns) :]])

    def record(self, row: Row, added: Sequence[object]) -> JsonObject:
        cells = [row.cell(Column("", position)) for position in range(len(self.keys) - len(added))]
        return dict(zip(self.keys, [*cells, *added], strict=True))


def prediction_cells(memory: Memory, found: Prediction) -> list[object]:
    """Fill in `PREDICTION_COLUMNS` for one text."""
    nearest: list[str | None] = [None] * _NEAREST
    if found.blank:
        return [None, None, "The text is blank", *nearest, None]
    neighbors = {neighbor.id: neighbor for neighbor in found.neighbors + found.runner_up_neighbors}
    for place, neighbor in enumerate(sorted(neighbors.values(), key=lambda one: -one.similarity)[:_NEAREST]):
        nearest[place] = _readable(neighbor)
    label = label_cell(memory, found.labels) if found.labels else None
    return [label, round(found.score, 4), _reason_in_words(memory, found), *nearest, None]


def _reason_in_words(memory: Memory, found: Prediction) -> str | None:
    if found.abstain_reason is None:
        return None
    least = max(memory.least_score, memory.class_thresholds[memory.labels.index(found.best_label)])
    parent = "" if found.parent is None else f", and {found.parent} scores {found.parent_scores[found.parent]:.2f}"
    return {
        "none of these": "None of these",
        "unfamiliar": "Unlike the examples",
        "under the threshold": f"{found.best_label} is under the threshold of {least:.2f}{parent}",
    }[found.abstain_reason]


def label_cell(memory: Memory, labels: Sequence[Label]) -> Label:
    """Write labels so that `read_labels` reads the same ones back."""
    if len(labels) == 1:
        return labels[0]
    if labels and any("|" in str(label) for label in memory.labels):
        return json.dumps(list(labels), ensure_ascii=False)
    return "|".join(map(str, labels)) or NO_TAGS


def _readable(neighbor: Neighbor) -> str:
    text = " ".join((neighbor.passage or neighbor.text or f"example {neighbor.id}").split())
    if len(text) > 200:
        text = f"{text[:200]}…"
    mark = " (by a machine)" if neighbor.source == "machine" else ""
    return f"{', '.join(map(str, neighbor.labels)) or NO_TAGS}{mark}: {text}"
