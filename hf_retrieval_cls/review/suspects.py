"""Labels that the other examples speak against."""

import math
from dataclasses import dataclass

import numpy as np

from ..inference.readouts import IMPOSSIBLE, SHARPNESS, Kernel
from ..inference.scorer import Scorer
from ..memory.edits import mean_of_top
from ..memory.labels import Label
from ..memory.memory import Memory
from ..memory.rows import Encoded, unit_vectors

# In a larger memory, a row meets only its own class and those with the nearest means, and only a sample of each.
_MOST_EXACT = 2000
_SHORTLIST = 5
_MOST_MEMBERS = 500
_NEIGHBORS = 3
# With few examples a true tag often scores low, so only a logit under this speaks against one.
_DENIED_TAG = -3.5


@dataclass(frozen=True)
class Suspect:
    row: int
    margin: float  # under 0 where the others favour the suggestion
    suggested: list[Label]
    neighbors: list[int]


def suspects_of(memory: Memory, top: int | None = None, *, most: int | None = None) -> list[Suspect]:
    """List the likeliest first: by default those with a margin under 0, and a tenth of the texts at most.

    Copies of a row count once, so that they neither vouch for each other nor outvote the rest, and are listed together.
    `most` cuts the default list short.
    """
    copies: dict[tuple[int, frozenset[Label]], list[int]] = {}
    for row, example in enumerate(memory.examples):
        copies.setdefault((int(memory.rows.fingerprints[row]), frozenset(example.labels)), []).append(row)
    groups = list(copies.values())
    if len(groups) < 2:
        return []
    distinct = memory.with_rows([rows[0] for rows in groups])
    views = memory.kernel.views
    keys = views.joined(distinct.rows.arrays).dense if views.weights else distinct.rows.keys
    units = unit_vectors(keys - keys.mean(0))
    margins, rivals = _tag_margins(distinct) if memory.multi_label else _label_margins(distinct, units)
    count = min(int((margins < 0).sum()), math.ceil(len(distinct) / 10)) if top is None else top
    suspects = []
    for index in np.argsort(margins, kind="stable")[:count][:most].tolist():
        if np.isfinite(margins[index]):
            rival = distinct.classes[rivals[index]].name
            tags = distinct.examples[index].labels if memory.multi_label else ()
            suggested = [tag for tag in tags if tag != rival] if rival in tags else [*tags, rival]
            others = np.flatnonzero(~distinct.copies_of(distinct.rows.fingerprints[[index]])[0])
            nearest = others[np.argsort(-(units @ units[index])[others])[:_NEIGHBORS]]
            neighbors = [groups[other][0] for other in nearest]
            suspects += [Suspect(row, float(margins[index]), suggested, neighbors) for row in groups[index]]
    return suspects[:top]


def _label_margins(memory: Memory, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each row without itself, its own class's lead over the best other, and that other class.

    A class scores by its mean and by its three nearest members. One wrong label cannot move either much.
    """
    sums = np.stack([units[members].sum(0) for members in memory.members])
    to_means = units @ unit_vectors(sums).T
    fingerprints = memory.rows.fingerprints
    for label, members in enumerate(memory.members):
        # Within a class, a text has one row here. Its copies under other labels must not see it either.
        row_of = dict(zip(fingerprints[members].tolist(), members.tolist(), strict=True))
        copies = np.flatnonzero(np.isin(fingerprints, fingerprints[members]))
        hidden = units[[row_of[fingerprint] for fingerprint in fingerprints[copies].tolist()]]
        to_means[copies, label] = (units[copies] * unit_vectors(sums[label] - hidden)).sum(1)
    is_tiny = np.array([len(members) < 2 for members in memory.members])
    labelled = (np.arange(len(memory)), memory.targets)
    is_compared = np.ones(to_means.shape, bool)
    if len(memory) > _MOST_EXACT:
        ranked = np.argsort(np.where(is_tiny, np.inf, -to_means), axis=1)
        np.put_along_axis(is_compared, ranked[:, _SHORTLIST:], False, 1)
        is_compared[labelled] = True
    scores = (to_means + _to_nearest_members(memory, units, is_compared)) / 2
    # A class of one has no evidence for its example, and is listed as tiny instead.
    own_scores = np.where(np.isfinite(scores[labelled]), scores[labelled], np.inf)
    scores[labelled] = -np.inf
    scores[:, is_tiny] = -np.inf  # one example is too little to speak against another
    return own_scores - scores.max(1), scores.argmax(1)


def _to_nearest_members(memory: Memory, units: np.ndarray, is_compared: np.ndarray) -> np.ndarray:
    """Return, in [rows, classes], the mean cosine to a class's nearest members, or -inf where it is not compared."""
    fingerprints = memory.rows.fingerprints
    found = np.full(is_compared.shape, -np.inf)
    for label, members in enumerate(memory.members):
        if len(memory) > _MOST_EXACT:
            members = np.random.default_rng(label).permutation(members)[:_MOST_MEMBERS]
        rows = np.flatnonzero(is_compared[:, label])
        cosines = units[rows] @ units[members].T
        cosines[fingerprints[rows, None] == fingerprints[members]] = -np.inf
        found[rows, label] = mean_of_top(cosines, _NEIGHBORS)
    return found


def _tag_margins(memory: Memory) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each row without itself, how surely the others go against one of its tags, and which one."""
    blocks = Scorer(Kernel(_NEIGHBORS), memory).logits(Encoded.of_rows(memory.rows), leave_out=True)
    logits = np.concatenate([found.logits[:, 0] for _, found in blocks])
    margins = np.where(memory.targets, logits - _DENIED_TAG, -logits) / SHARPNESS
    margins[logits <= IMPOSSIBLE] = np.inf
    return margins.min(1), margins.argmin(1)
