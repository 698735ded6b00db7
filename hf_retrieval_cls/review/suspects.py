"""Labels that the other examples speak against."""

import math
from dataclasses import dataclass

import numpy as np

from ..inference.kernel import Kernel
from ..inference.readout import IMPOSSIBLE, Encoded
from ..memory.chunk_weights import mean_of_top
from ..memory.labels import Label
from ..memory.memory import Memory, unit_vectors
from ..support.caching import LastValue

_BLOCK = 128
_NEIGHBORS = 3


@dataclass(frozen=True)
class Suspect:
    row: int
    margin: float  # under 0 where the others favour the suggestion
    suggested: list[Label]
    neighbors: list[int]


def suspects_of(memory: Memory, top: int | None = None) -> list[Suspect]:
    """The likeliest first. By default those with a margin under 0, and a tenth of the rows at most."""
    if len(memory) < 2:
        return []
    units = unit_vectors(memory.rows.keys - memory.rows.keys.mean(0))
    blocks = [np.arange(start, min(len(memory), start + _BLOCK)) for start in range(0, len(memory), _BLOCK)]
    found = [_tag_margins(memory, rows) if memory.multi_label else _margins(memory, units, rows) for rows in blocks]
    margins, rivals = map(np.concatenate, zip(*found, strict=True))
    if top is None:
        top = min(int((margins < 0).sum()), math.ceil(len(memory) / 10))
    suspects = []
    for row in np.argsort(margins, kind="stable")[:top].tolist():
        if np.isfinite(margins[row]):
            rival = memory.classes[rivals[row]].name
            own = memory.examples[row].labels if memory.multi_label else ()
            suggested = [tag for tag in own if tag != rival] if rival in own else [*own, rival]
            nearest = [other for other in np.argsort(units @ -units[row])[: _NEIGHBORS + 1].tolist() if other != row]
            suspects.append(Suspect(row, float(margins[row]), suggested, nearest[:_NEIGHBORS]))
    return suspects


def _margins(memory: Memory, units: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Per row, without itself: its own class's lead over the best other, and that other class.

    A class scores by its mean and by its three nearest members. One wrong label cannot move either much.
    """
    block = units[rows]
    own = memory.targets[rows]
    here = np.arange(len(rows))
    sums = np.stack([units[members].sum(0) for members in memory.members])
    cosines = block @ units.T
    cosines[here, rows] = -np.inf
    to_means = block @ unit_vectors(sums).T
    to_means[here, own] = (block * unit_vectors(sums[own] - block)).sum(1)
    scores = (to_means + np.stack([mean_of_top(cosines[:, members], _NEIGHBORS) for members in memory.members], 1)) / 2
    own_scores = scores[here, own]
    scores[here, own] = -np.inf
    scores[:, [len(members) < 2 for members in memory.members]] = -np.inf  # one example is too little to speak against
    # A class of one has no evidence for its example; it is listed as tiny instead.
    return np.where(np.isfinite(own_scores), own_scores, np.inf) - scores.max(1), scores.argmax(1)


def _tag_margins(memory: Memory, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Per row, without itself: the tag that the others most surely give or deny against its word."""
    encoded = Encoded.of_rows(memory.rows.take(rows.tolist()))
    logits = Kernel(1, LastValue()).logits_without_own(memory, encoded).logits[:, 0]
    # With few examples a true tag often scores low, so only a score near zero speaks against one.
    margins = np.where(memory.label_matrix[rows], logits + 3.5, -logits) / 10
    margins[logits <= IMPOSSIBLE] = np.inf
    return margins.min(1), margins.argmin(1)
