"""Seeded, class-by-class selections of rows."""

import random
from collections.abc import Sequence

from ..core.labels import Label


def shuffled_by_class(labels: Sequence[Label], seed: int) -> dict[Label, list[int]]:
    order = list(range(len(labels)))
    random.Random(seed).shuffle(order)
    groups: dict[Label, list[int]] = {}
    for index in order:
        groups.setdefault(labels[index], []).append(index)
    return groups


def k_shot(labels: Sequence[Label], k: int, seed: int, skip: int = 0) -> list[int]:
    """k rows of each class, or all that it has. With `skip=k`, the next k: a disjoint validation set."""
    return sorted(index for rows in shuffled_by_class(labels, seed).values() for index in rows[skip : skip + k])


def halves(labels: Sequence[Label], seed: int) -> tuple[list[int], list[int]]:
    """Two sets of rows with about the same classes."""
    order = [index for rows in shuffled_by_class(labels, seed).values() for index in rows]
    return sorted(order[::2]), sorted(order[1::2])


def in_folds(labels: Sequence[Label], texts: Sequence[object], count: int, seed: int) -> list[list[int]]:
    """Every row in one of `count` folds, each with about the same classes. Copies of a text stay together."""
    folds: list[list[int]] = [[] for _ in range(count)]
    fold_of: dict[object, int] = {}
    for rows in shuffled_by_class(labels, seed).values():
        for row in rows:
            folds[fold_of.setdefault(texts[row], len(fold_of) % count)].append(row)
    return [sorted(fold) for fold in folds]


def hold_out(labels: Sequence[Label], texts: Sequence[object], fraction: float, seed: int) -> list[int]:
    """About `fraction` of each class, leaving each at least two rows.

    A text that occurs twice is never held out, since the encoder would have seen it anyway.
    """
    copies: dict[object, int] = {}
    for text in texts:
        copies[text] = copies.get(text, 0) + 1
    held: list[int] = []
    owed = 0.0
    for rows in shuffled_by_class(labels, seed).values():
        # What rounding takes from one class is passed on, so that many small classes still add up.
        owed += fraction * len(rows)
        count = max(0, min(int(owed + 0.5), len(rows) - 2, int(fraction * len(rows)) + 1))
        chosen = [index for index in rows if copies[texts[index]] == 1][:count]
        held += chosen
        owed -= len(chosen)
    return sorted(held)
