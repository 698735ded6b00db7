"""New topics: groups of texts that are like each other and unlike the memory."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import TypedDict

import numpy as np

from ..data.sources import DataSource
from ..data.table import read_options
from ..encoding.mail import UNSPACED
from ..inference.classifier import Classifier
from ..memory.memory import Memory
from ..memory.rows import unit_vectors
from .pool import Pool, encoded_pool, read_pool

_NEIGHBORS = 10
_NEAREST_EXAMPLES = 3
_LEAST_TEXTS = 5
_MOST_GROUPS = 10
# In cosines: how much nearer a group's texts must be to each other than to the examples.
_LEAST_NOVELTY = 0.1
_WORD = re.compile(rf"[{UNSPACED}]{{2}}|[^\W\d_{UNSPACED}]{{2,30}}")
# These name no topic, however typical of it their phrasing is. Other languages have only the rule of rarity.
_FILLERS = frozenset(
    """about after all also am an and any are as at be been but by can could dear did do does don for from get got had
    has have he hello her hi his how if in into is it its just let like ll me my need no not of on or our out please re
    regards she should so some than thank thanks that the their them then there they this to up us ve want was we were
    what when where which who why will with would you your""".split()  # noqa: SIM905
)
# A telling word is at least this many times as common inside its group as outside.
_LEAST_LIFT = 3
# Up to so many rows are all searched. More are put into cells, and a text meets the nearest cells that hold as many.
_CANDIDATES = 3000
_CELL_ROWS = 250
_ROUNDS = 3
_BLOCK_ROWS = 2048


class Topic(TypedDict):
    size: int
    novelty: float
    words: list[str]
    texts: list[str]
    rows: list[int]


def discover(model: Classifier, data: DataSource, *, progress: bool = False, **reading: object) -> list[Topic]:
    """Find groups of texts that may be a class that the model lacks.

    Args:
        model: A model, or an exported one.
        data: Up to 50,000 texts, in any form that `read_examples` reads. Labels are not needed.
        progress: Show a bar on a terminal.
        **reading: The options of `read_examples`.

    Returns:
        Up to ten dicts, the likeliest first: its `rows` (from 0, the most typical first), their `size`, telling
        `words`, typical `texts`, and its `novelty`, by which cosines within it exceed those to the examples.

    Example:
        >>> discover(model, ["Locked out", "No invoice"])
        []
    """
    _, _, rows = read_pool(data, read_options(reading, model._parts.store.memory.fields))
    return topics(model._parts.store.memory, encoded_pool(model._parts.encoder, rows, progress))


def topics(memory: Memory, pool: Pool) -> list[Topic]:
    rows = pool.open_rows(memory)
    # Copies count once, or one form letter would be a topic.
    _, firsts, copy_of = np.unique(pool.encoded.fingerprints[rows], return_index=True, return_inverse=True)
    if len(firsts) < _LEAST_TEXTS:
        return []
    units, known = pool.units(memory, rows[firsts])
    neighbors, among = nearest(units, units, min(_NEIGHBORS, max(_LEAST_TEXTS, len(units) // 10)), skip_self=True)
    to_examples = nearest(units, known, _NEAREST_EXAMPLES)[1] if len(known) else np.zeros(len(units))
    novelty = among - to_examples
    is_junk = _is_like_none(memory, units, known, among)
    messages = [pool.encoded.coverage[row].read or pool.rows[row].text for row in rows[firsts]]
    words = [set(_WORD.findall(message[:2000].casefold())) for message in messages]
    everywhere = Counter(word for text_words in words for word in text_words)
    found: list[Topic] = []
    for members in _groups(units, neighbors, np.where(is_junk, 0.0, novelty)):
        if is_junk[members].mean() >= 0.5:
            continue
        places = {member: place for place, member in enumerate(members)}
        inside = np.flatnonzero(np.isin(copy_of, members))
        found.append(
            {
                "size": len(inside),
                "novelty": float(novelty[members].mean()),
                "words": _telling_words([words[member] for member in members], everywhere, len(words)),
                "texts": [messages[member] for member in members[:3]],
                "rows": [int(rows[one]) for one in sorted(inside, key=lambda one: places[int(copy_of[one])])],
            }
        )
    return sorted(found, key=lambda group: -group["novelty"] * math.log(group["size"]))


def _is_like_none(memory: Memory, units: np.ndarray, known: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Mark the texts whose nearest example is of "none of these", and is at least half as near as their neighbors.

    That class also wins for any new topic, so its winning alone would hide what `discover` is for.
    """
    examples = memory.without_kinds("unlabelled", "name").examples
    is_none = np.array([example.labels == (memory.none_label,) for example in examples], bool)
    if not is_none.any():
        return np.zeros(len(units), bool)
    rows, cosines = nearest(units, known, 1)
    return is_none[rows[:, 0]] & (cosines >= among / 2)


def _groups(units: np.ndarray, neighbors: np.ndarray, novelty: np.ndarray) -> list[list[int]]:
    """Grow each group from the most novel neighborhood that is left, along neighbors at least half as novel."""
    smooth = (novelty + novelty[neighbors].sum(1)) / (1 + neighbors.shape[1])
    is_free = np.ones(len(units), bool)
    groups: list[list[int]] = []
    for seed in np.argsort(-smooth).tolist():
        if smooth[seed] < _LEAST_NOVELTY or len(groups) == _MOST_GROUPS:
            break
        if not is_free[seed]:
            continue
        may_join = is_free & (smooth >= smooth[seed] / 2) & (novelty > 0)
        members = np.append(seed, neighbors[seed][may_join[neighbors[seed]]])
        while True:
            center = units[members].mean(0)
            is_linked = np.isin(neighbors, members).sum(1) >= neighbors.shape[1] / 2
            is_linked[neighbors[members]] = True
            # Or a chain of neighbors would lead from one topic into the next.
            is_near = units @ center >= 0.6 * center @ center
            joining = np.setdiff1d(np.flatnonzero(is_linked & may_join & is_near), members)
            if not len(joining):
                break
            members = np.concatenate([members, joining])
        is_free[members] = False
        if len(members) >= _LEAST_TEXTS:
            groups.append(members[np.argsort(-units[members] @ center, kind="stable")].tolist())
    return groups


def _telling_words(group: list[set[str]], everywhere: Counter[str], total: int) -> list[str]:
    """Pick the words that are common inside the group, and rarer outside it."""
    inside = Counter(word for text_words in group for word in sorted(text_words))

    def lift(word: str) -> float:
        outside = (everywhere[word] - inside[word] + 0.5) / (total - len(group) + 1)
        return inside[word] / len(group) / outside

    telling = [word for word in inside if inside[word] > 1 and word not in _FILLERS and lift(word) >= _LEAST_LIFT]
    return sorted(telling, key=lambda word: inside[word] * math.log(lift(word)), reverse=True)[:5]


def nearest(
    units: np.ndarray, others: np.ndarray, count: int, *, skip_self: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return each text's `count` nearest of `others`, and its mean cosine to them. `skip_self` is for the same rows."""
    count = min(count, len(others) - 1 if skip_self else len(others))
    rows = np.empty((len(units), count), int)
    means = np.empty(len(units), np.float32)
    for texts, candidates in _searches(units, others):
        searched = others[candidates].T
        for block in np.split(texts, range(_BLOCK_ROWS, len(texts), _BLOCK_ROWS)):
            cosines = units[block] @ searched
            if skip_self:
                cosines[block[:, None] == candidates] = -np.inf
            best = np.argpartition(cosines, -count, axis=1)[:, -count:]
            rows[block] = candidates[best]
            means[block] = np.take_along_axis(cosines, best, 1).mean(1)
    return rows, means


def _searches(units: np.ndarray, others: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield groups of texts, each with the rows of `others` that it is compared with."""
    if len(others) <= _CANDIDATES:
        yield np.arange(len(units)), np.arange(len(others))
        return
    centers = others[np.random.default_rng(0).choice(len(others), len(others) // _CELL_ROWS, replace=False)]
    for _ in range(_ROUNDS):  # of k-means on the sphere
        cell_of = (others @ centers.T).argmax(1)
        centers = unit_vectors(np.stack([others[cell_of == cell].sum(0) for cell in np.unique(cell_of)]))
    cell_of_other = (others @ centers.T).argmax(1)
    cell_of_text = (units @ centers.T).argmax(1)
    cells = [np.flatnonzero(cell_of_other == cell) for cell in range(len(centers))]
    for cell in np.unique(cell_of_text):
        by_distance = np.argsort(-centers @ centers[cell])
        enough = np.searchsorted(np.cumsum([len(cells[other]) for other in by_distance]), _CANDIDATES) + 1
        yield np.flatnonzero(cell_of_text == cell), np.concatenate([cells[other] for other in by_distance[:enough]])
