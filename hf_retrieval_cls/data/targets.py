"""Examples' labels as a model's class numbers."""

from collections.abc import Sequence

import numpy as np

from ..core.errors import UsageError, listed, shown
from ..core.labels import ClassIndex, Label
from .examples import Examples


def class_numbers(classes: Sequence[Label], examples: Examples) -> list[list[int]]:
    """Each row's. Labels go by name. Numbers that name no class are positions, as is usual in transformers."""
    index = ClassIndex(classes)
    if examples and all(type(label) is int and index.find(label) is None for label in examples.classes):
        index = ClassIndex(range(len(classes)))
    found: list[list[int]] = [[] for _ in examples.rows]
    for row, numbers in zip(examples.rows, found, strict=True):
        for label in row.labels:
            if (position := index.find(label)) is None:
                raise UsageError(
                    f"{examples.name}, {examples.unit} {row.number}: the model has no class {shown(label)}. "
                    f"Use one of {listed(classes)}, or give the model examples of that class."
                )
            numbers.append(position)
    return found


def targets_of(classes: Sequence[Label], examples: Examples) -> np.ndarray:
    """[rows] class numbers, or for tags a [rows, classes] matrix."""
    numbers = class_numbers(classes, examples)
    if not examples.multi_label:
        return np.array([own[0] for own in numbers], np.int64)
    matrix = np.zeros((len(examples), len(classes)), bool)
    for line, own in zip(matrix, numbers, strict=True):
        line[own] = True
    return matrix
