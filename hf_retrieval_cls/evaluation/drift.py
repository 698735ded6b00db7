"""Whether two samples of texts differ by more than chance, and which checks are therefore of the present traffic."""

from collections import Counter
from types import ModuleType
from typing import NamedTuple, Self

import numpy as np

from ..memory.draws import draw_day, draw_name, restart_number
from ..memory.memory import Memory
from ..support import require

LEAST_CHECKS = 20
# Two samples of the same traffic are taken to differ at most this often.
FALSE_ALARMS = 0.05


class Restart(NamedTuple):
    """The checks that began anew when the traffic last changed. They replace the earlier ones once they are enough."""

    number: int = 0  # 0 if there has been none
    checks: int = 0
    name: str = ""  # of the draw that the last of them is from
    is_measured: bool = True  # the model's figures have taken in enough of them

    @classmethod
    def latest(cls, memory: Memory) -> Self:
        checks = [memory.examples[row] for row in np.flatnonzero(memory.sources == "check")]
        number = max((restart_number(check.origin) for check in checks), default=0)
        if not number:
            return cls()
        own = [check for check in checks if restart_number(check.origin) == number]
        measured = memory.report.get("estimate", {}).get("revision", 0)
        # A check's `correction` is the number of the edit that labelled it.
        is_measured = sum(check.correction <= measured for check in own) >= LEAST_CHECKS
        return cls(number, len(own), draw_name(own[-1].origin), is_measured)

    def number_for(self, name: str, is_withdrawn: bool) -> int:
        """Return the restart that a new check of this draw belongs to, or 0 if it joins the checks in force."""
        if self.is_measured:
            return self.number + 1 if is_withdrawn else 0
        return self.number if is_withdrawn or name == self.name else 0


def p_values(hits: np.ndarray, size: int, other_hits: np.ndarray, other_size: int) -> np.ndarray:
    """Compare the shares of two samples, column by column, with Fisher's exact test on both sides."""
    hypergeom = _statistics().hypergeom
    urn = (size + other_size, hits + other_hits, size)
    return 2 * np.minimum(hypergeom.cdf(hits, *urn), hypergeom.sf(hits - 1, *urn))


class Moments:
    """The sums over a stream of vectors that give their mean and their covariance."""

    def __init__(self, width: int) -> None:
        self.count = 0
        self.total = np.zeros(width)
        self.products = np.zeros((width, width))

    def add(self, vectors: np.ndarray) -> None:
        vectors = vectors.astype(np.float64)
        self.count += len(vectors)
        self.total += vectors.sum(0)
        self.products += vectors.T @ vectors


def p_value_of_means(checks: np.ndarray, texts: Moments) -> float:
    """Compare the mean vector of the checks with that of the texts, by their squared distance.

    If both are of the same traffic, that is a weighted sum of chi-squares. A chi-square with the same first three
    moments stands in for it.
    """
    size = len(checks) + texts.count
    checks = checks.astype(np.float64)
    mean = (checks.sum(0) + texts.total) / size
    covariance = (checks.T @ checks + texts.products - size * np.outer(mean, mean)) / (size - 1)
    squared = covariance @ covariance
    if np.trace(squared) < 1e-18:  # all have the same vector
        return 1.0

    distance = np.sum((checks.mean(0) - texts.total / texts.count) ** 2)
    excess = distance / (1 / len(checks) + 1 / texts.count) - np.trace(covariance)
    freedom = np.trace(squared) ** 3 / np.sum(squared * covariance) ** 2
    return float(_statistics().chi2.sf(freedom + excess * np.sqrt(freedom / np.trace(squared)), freedom))


def of_present_traffic(memory: Memory, rows: np.ndarray) -> np.ndarray:
    """Leave out the checks from before the traffic last changed, so that they do not dilute the later ones."""
    return _since_classes_changed(memory, _since_restart(memory, rows))


def _statistics() -> ModuleType:
    return require("scipy.stats", "scipy", "Comparing traffic with the checks")


def _since_restart(memory: Memory, rows: np.ndarray) -> np.ndarray:
    """A restart's checks wait until they are enough, and then replace all before them."""
    numbers = np.array([restart_number(memory.examples[row].origin) for row in rows], int)
    finished = [number for number, size in Counter(numbers.tolist()).items() if number and size >= LEAST_CHECKS]
    latest = max(finished, default=0)
    if not latest:
        return rows[numbers == 0]
    # Until the restart had its checks, any other was still of the earlier traffic.
    is_later = np.cumsum(numbers == latest) >= LEAST_CHECKS
    return rows[(numbers == latest) | (is_later & (numbers == 0))]


def _since_classes_changed(memory: Memory, rows: np.ndarray) -> np.ndarray:
    """Cut between two draws where people's labels before and after differ most clearly, if that is beyond chance."""
    origins = [memory.examples[row].origin for row in rows]
    order = sorted(range(len(rows)), key=lambda place: draw_day(origins[place]))
    draws = [(draw_day(origins[place]), draw_name(origins[place])) for place in order]
    sizes = Counter(draws)
    answers = {(draw, memory.examples[row].labels) for draw, row in zip(draws, rows[order], strict=True)}
    kinds = Counter(draw for draw, _ in answers)
    # Checks that come a few at a time, or class by class, are a sample only together. They make one draw a day.
    draws = [draw if sizes[draw] >= LEAST_CHECKS // 2 and kinds[draw] > 1 else (draw[0], "") for draw in draws]
    first_places = {draw: place for place, draw in reversed(list(enumerate(draws)))}
    cuts = [place for place in first_places.values() if 0 < place <= len(rows) - LEAST_CHECKS]
    if not cuts:
        return rows

    labels = memory.has_label[rows[order]]
    labels = labels[:, labels.any(0)]
    chances = [
        p_values(labels[:cut].sum(0), cut, labels[cut:].sum(0), len(rows) - cut).min(initial=1.0) for cut in cuts
    ]
    if min(chances) * len(cuts) * max(1, labels.shape[1]) >= FALSE_ALARMS:
        return rows
    return np.sort(rows[order[cuts[int(np.argmin(chances))] :]])
