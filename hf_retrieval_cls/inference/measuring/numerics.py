"""The distributions and the search that measuring needs. They stand in for SciPy, which an export does not have."""

import math
from collections.abc import Callable, Sequence
from itertools import count, product

import numpy as np
from numpy.typing import ArrayLike

_log_gamma = np.vectorize(math.lgamma, otypes=[float])
_TINY = 1e-300


def beta_cdf(x: ArrayLike, a: ArrayLike, b: ArrayLike) -> np.ndarray:
    """Evaluate the regularised incomplete beta function by its continued fraction, with Lentz's method."""
    x, a, b = np.broadcast_arrays(np.clip(x, 1e-15, 1 - 1e-15), np.asarray(a, float), np.asarray(b, float))
    # The fraction converges quickly below the mean, so the other side is mirrored.
    is_mirrored = x > (a + 1) / (a + b + 2)
    x = np.where(is_mirrored, 1 - x, x)
    a, b = np.where(is_mirrored, b, a), np.where(is_mirrored, a, b)
    front = np.exp(_log_gamma(a + b) - _log_gamma(a) - _log_gamma(b) + a * np.log(x) + b * np.log1p(-x)) / a
    numerator = np.ones_like(x)
    denominator = 1 / (1 - (a + b) * x / (a + 1))
    fraction = denominator
    for m in count(1):
        before = fraction
        even = m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m))
        odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        for term in (even, odd):
            denominator = 1 / (1 + term * denominator + _TINY)
            numerator = 1 + term / numerator + _TINY
            fraction = fraction * numerator * denominator
        if not (np.abs(fraction / before - 1) > 1e-12).any():
            break
    return np.where(is_mirrored, 1 - front * fraction, front * fraction)


def beta_quantile(level: float, a: ArrayLike, b: ArrayLike) -> np.ndarray:
    """Invert `beta_cdf` by bisection."""
    point = np.full(np.broadcast(a, b).shape, 0.5)
    for halvings in range(2, 36):
        point = point + np.where(beta_cdf(point, a, b) < level, 1, -1) / 2**halvings
    return point


def lower_bound(right: ArrayLike, total: ArrayLike, error: float) -> np.ndarray:
    """Return the one-sided Clopper-Pearson bound of a share."""
    right = np.asarray(right)
    return np.where(right > 0, beta_quantile(error, np.maximum(right, 1), total - right + 1), 0.0)


def binomial_interval(right: int, total: int) -> list[float]:
    """Return the 95% Clopper-Pearson interval of a share."""
    return [float(lower_bound(right, total, 0.025)), float(1 - lower_bound(total - right, total, 0.025))]


def student_lower_quantile(level: float, freedom: int) -> float:
    """Return a quantile of Student's t, for a level under one half."""
    x = float(beta_quantile(2 * level, freedom / 2, 0.5))
    return -math.sqrt(freedom * (1 - x) / x)


def log_sum_exp(values: np.ndarray, axis: int) -> np.ndarray:
    top = values.max(axis, keepdims=True)
    return np.log(np.exp(values - top).sum(axis)) + top.squeeze(axis)


def minimize(cost: Callable[[np.ndarray], float], limits: Sequence[float]) -> list[float]:
    """Find the cheapest point within `limits` of the origin, for one or two variables, by pattern search."""
    moves = np.array([move for move in product((-1, 0, 1), repeat=len(limits)) if any(move)])
    point = np.zeros(len(limits))
    least = cost(point)
    step = 1.0
    while step > 5e-4:
        trials = np.clip(point + step * moves, np.negative(limits), limits)
        costs = list(map(cost, trials))
        if min(costs) < least:
            point = trials[np.argmin(costs)]
            least = min(costs)
        else:
            step /= 2
    return point.tolist()
