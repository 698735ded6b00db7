"""The nearest neighbors of many texts at once, in a time that grows with the texts and not with their square."""

from collections.abc import Iterator

import numpy as np

from ..memory.views import unit_vectors

# Up to so many rows are all searched. More are put into cells, and a text meets the nearest cells that hold as many.
_CANDIDATES = 3000
_CELL_ROWS = 250
_ROUNDS = 3
_BLOCK_ROWS = 2048


def nearest(
    units: np.ndarray, others: np.ndarray, count: int, *, skip_own: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return each text's `count` nearest of `others`, and its mean cosine to them. `skip_own` is for the same rows."""
    count = min(count, len(others) - 1 if skip_own else len(others))
    rows = np.empty((len(units), count), int)
    means = np.empty(len(units), np.float32)
    for texts, candidates in _searches(units, others):
        searched = others[candidates].T
        for block in np.split(texts, range(_BLOCK_ROWS, len(texts), _BLOCK_ROWS)):
            cosines = units[block] @ searched
            if skip_own:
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
    centers = _cell_centers(others)
    cell_of_other = (others @ centers.T).argmax(1)
    cell_of_text = (units @ centers.T).argmax(1)
    cells = [np.flatnonzero(cell_of_other == cell) for cell in range(len(centers))]
    for cell in np.unique(cell_of_text):
        by_distance = np.argsort(-centers @ centers[cell])
        enough = np.searchsorted(np.cumsum([len(cells[other]) for other in by_distance]), _CANDIDATES) + 1
        yield np.flatnonzero(cell_of_text == cell), np.concatenate([cells[other] for other in by_distance[:enough]])


def _cell_centers(units: np.ndarray) -> np.ndarray:
    """Run a few rounds of k-means on the sphere."""
    centers = units[np.random.default_rng(0).choice(len(units), len(units) // _CELL_ROWS, replace=False)]
    for _ in range(_ROUNDS):
        cell_of = (units @ centers.T).argmax(1)
        centers = unit_vectors(np.stack([units[cell_of == cell].sum(0) for cell in np.unique(cell_of)]))
    return centers
