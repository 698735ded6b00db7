"""Whether two samples of texts differ by more than chance."""

from types import ModuleType

import numpy as np

from ..support import require

LEAST_CHECKS = 20
# Two samples of the same traffic are taken to differ at most this often.
FALSE_ALARMS = 0.05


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


def _statistics() -> ModuleType:
    return require("scipy.stats", "scipy", "Comparing traffic with the checks")
