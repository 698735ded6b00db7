"""What the names of classes say about their order: paths such as "Billing > Refund", and groups such as "type/"."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..support.errors import UsageError, quote_value, quote_values
from .inputs import is_blank
from .labels import Label, label_key, required_label

STEP = " > "
# Whatever the threshold, a parent must be likelier than not. The parents of one text then lie on one path.
LEAST_PARENT_SCORE = 0.5
# The class numbers of each group's tags.
Groups = tuple[tuple[int, ...], ...]


def path_of(cells: Sequence[object], place: str) -> Label | None:
    """Join a row's levels, the highest first, into its label. The path may end early."""
    filled = [cell for cell in cells if not is_blank(cell)]
    if any(map(is_blank, cells[: len(filled)])):
        raise UsageError(f"{place}: a level above {quote_value(filled[-1])} is blank. Fill it in on every row.")
    return STEP.join(str(required_label(cell, place)) for cell in filled) or None


def steps_of(label: Label) -> list[str]:
    return str(label).split(STEP)


def is_sure(parent_scores: np.ndarray, least: float) -> np.ndarray:
    return (parent_scores >= least) & (parent_scores > LEAST_PARENT_SCORE)


@dataclass(frozen=True)
class Parents:
    """Every path that has classes below it. A class that has such a path as its own name belongs to it too."""

    names: list[str]
    above: list[list[int]]  # for each class, the parents that it belongs to, the highest first
    members: list[list[int]]  # for each parent, its classes

    @classmethod
    def of(cls, labels: Sequence[Label]) -> Self:
        paths = [[STEP.join(steps[: end + 1]) for end in range(len(steps))] for steps in map(steps_of, labels)]
        spellings: dict[str, str] = {}
        for path in paths:
            for name in path[:-1]:
                spellings.setdefault(label_key(name), name)
        numbers = {key: number for number, key in enumerate(spellings)}
        above = [[numbers[key] for key in map(label_key, path) if key in numbers] for path in paths]
        members: list[list[int]] = [[] for _ in numbers]
        for index, parents in enumerate(above):
            for parent in parents:
                members[parent].append(index)
        return cls(list(spellings.values()), above, members)

    def scores(self, probabilities: np.ndarray) -> np.ndarray:
        """Sum [..., classes] probabilities into [..., parents]."""
        sums = np.zeros((*probabilities.shape[:-1], len(self.names)))
        for parent, classes in enumerate(self.members):
            sums[..., parent] = probabilities[..., classes].sum(-1)
        return sums.clip(max=1.0)

    def lowest_sure(self, scores: np.ndarray, least: float) -> str | None:
        """Return the lowest parent whose score, among one text's, is high enough."""
        sure = [self.names[parent] for parent in np.flatnonzero(is_sure(scores, least))]
        return max(sure, key=len, default=None)

    def belonging(self, classes: np.ndarray) -> np.ndarray:
        """Mark, in [rows, parents], the parents of each row's class."""
        marks = np.zeros((len(classes), len(self.names)), bool)
        for row, index in enumerate(classes.tolist()):
            marks[row, self.above[index]] = True
        return marks


def groups_of(prefixes: Sequence[str], labels: Sequence[Label]) -> Groups:
    """Find the tags that start with each prefix. A group that has lost all its tags is left out."""
    keys = list(map(label_key, labels))
    starts = [f"{label_key(prefix)} " if prefix.endswith(" ") else label_key(prefix) for prefix in prefixes]
    groups = (tuple(index for index, key in enumerate(keys) if key.startswith(start)) for start in starts)
    return tuple(filter(None, groups))


def check_groups(prefixes: Sequence[object], labels: Sequence[Label]) -> None:
    taken: set[int] = set()
    for prefix in prefixes:
        group = next(iter(groups_of([prefix], labels)), ()) if isinstance(prefix, str) and prefix.strip() else ()
        if len(group) < 2:
            raise UsageError(
                f"exactly_one: fewer than two tags start with {quote_value(prefix)}. Give how the names of a group "
                f"start, as in 'type/'. The tags are {quote_values(labels)}."
            )
        if not taken.isdisjoint(group):
            raise UsageError(f"exactly_one: {quote_value(prefix)} shares tags with an earlier group. Keep one of them.")
        taken.update(group)


def one_per_group(given: np.ndarray, probabilities: np.ndarray, groups: Groups, *, is_forced: bool) -> np.ndarray:
    """Keep, of each group, only the likeliest tag in [texts, classes]. Unless `is_forced`, it must have been given."""
    kept = given.copy()
    texts = np.arange(len(given))
    for group in map(np.array, groups):
        best = group[probabilities[:, group].argmax(1)]
        kept[:, group] = False
        kept[texts, best] = given[texts, best] | is_forced
    return kept
