"""Labelled rows beside a model's answers, and the result that `evaluate_model` and the report make of them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np

from ..data.examples import Examples
from ..inference.measuring.levels import LevelFigures, level_figures
from ..inference.measuring.outcomes import Outcomes
from ..inference.measuring.thresholds import ParentFallback, Target
from ..memory.labels import Label
from ..memory.levels import Parents
from ..memory.report import Figures
from .comparison import Comparison


class ClassFigures(TypedDict):
    label: Label
    rows: int
    precision: float
    recall: float
    f1: float


class SavedThreshold(TypedDict):
    """How the model's own threshold does on the unseen rows."""

    threshold: float | None
    stale: bool
    precision: float | None
    coverage: float
    parents: NotRequired[ParentFallback]  # with labels in levels


class Evaluation(Figures, total=False):
    """What `evaluate_model` returns. The figures at the top are of all rows."""

    data: str
    seen_rows: int
    unseen: Figures | None
    truncated_rows: int
    unfamiliar_rows: int
    classes: list[ClassFigures]
    levels: list[LevelFigures]  # with labels in levels
    saved_threshold: SavedThreshold
    target: Target
    comparison: Comparison  # with another model
    method: str  # where the rows are the training data, how they were held out
    about: str  # what the figures are true of


@dataclass(frozen=True)
class Scored:
    """Labelled rows with their outcomes, and what else the model said of each."""

    examples: Examples
    classes: list[Label]  # the model's, then any that only the data has
    outcomes: Outcomes
    probabilities: np.ndarray  # [rows, classes]
    truncated: np.ndarray
    unfamiliar: np.ndarray
    unseen: np.ndarray  # false for rows that shaped the model or are in its memory

    @cached_property
    def parents(self) -> Parents:
        return self.examples.space.parents(self.classes)

    def summary(self) -> Evaluation:
        counts = self.outcomes.class_counts(len(self.classes)).T.tolist()
        result: Evaluation = {
            "data": Path(self.examples.name).name,
            **self.outcomes.figures(),
            "seen_rows": int((~self.unseen).sum()),
            "unseen": self.outcomes.take(self.unseen).figures() if self.unseen.any() else None,
            "truncated_rows": int(self.truncated.sum()),
            "unfamiliar_rows": int(self.unfamiliar.sum()),
            "classes": [_class_figures(label, *own) for label, own in zip(self.classes, counts, strict=True)],
        }
        if self.parents.names:
            result["levels"] = level_figures(self.classes, self.outcomes.predicted, self.outcomes.gold)
        return result


def _class_figures(label: Label, hits: int, predicted: int, rows: int) -> ClassFigures:
    f1 = 2 * hits / max(1, predicted + rows)
    return {
        "label": label,
        "rows": rows,
        "precision": hits / max(1, predicted),
        "recall": hits / max(1, rows),
        "f1": f1,
    }
