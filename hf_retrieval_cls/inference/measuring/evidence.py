"""The evidence: how probable the labels are under the kernel. It weighs the views, and compares encoders.

The kernel readout is the mean of a Gaussian process. With centred labels Y of n rows and c classes, A = K + noise I,
and the scale at its best value, the log of that process's marginal likelihood is, up to a constant,

    -(c - 1) / 2 * (n log sum(Y * A^-1 Y) + log det A)

The noise takes its best value too, which may be negative. Keys that set every text apart have noise in K's own diagonal
already. At a fixed noise they would lose to keys that fall into a few clumps, even where they classify better.

Unlike an accuracy it is smooth, so a few dozen rows can tell candidates apart.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import product

import numpy as np

from ...memory.memory import Memory
from ...memory.rows import KeyedTexts
from ...memory.views import Views

# A column is divided by its deviation plus this share of its view's mean one, so that a quiet column stays quiet.
_DAMPING = 0.3
_ROUNDS = 3
# The noises that are tried, each by the least eigenvalue that it leaves A with.
_LEAST_EIGENVALUES = np.geomspace(0.01, 3, 12)
# A layer with less weight is dropped, and then costs nothing. The words keep about this much, to tell codes apart.
_LEAST_WEIGHT = 0.05


def log_evidence(cosines: np.ndarray, has_label: np.ndarray) -> float:
    """Compute the formula above from [n, n] cosines and [n, classes] marks."""
    labels = has_label - has_label.mean(0)
    eigenvalues, axes = np.linalg.eigh(np.exp(cosines.astype(np.float64) - 1))
    shifted = eigenvalues - eigenvalues.min() + _LEAST_EIGENVALUES[:, None]  # [noises, n] those of each A
    misfits = (np.square(axes.T @ labels).sum(1) / shifted).sum(1)
    costs = len(labels) * np.log(np.maximum(misfits, 1e-12)) + np.log(shifted).sum(1)
    return float(-max(1, has_label.any(0).sum() - 1) / 2 * costs.min())


def standardised(views: Views, keys: np.ndarray) -> Views:
    """Take each column's mean and spread from these keys. What all texts share then has no say in a cosine."""
    deviations = [views.part(keys, name).std(0) for name in views.widths]
    spreads = np.concatenate(
        [deviation + _DAMPING * deviation.mean() if deviation.any() else deviation + 1 for deviation in deviations]
    )
    return replace(views, means=keys.mean(0).tolist(), spreads=spreads.tolist())


def weighed(memory: Memory) -> tuple[dict[str, float], float]:
    """Fit the weights of a memory's views to its rows. Return those that are kept, and the evidence."""
    views = memory.kernel.views
    names = list(views.weights)
    alone = [replace(views, weights={other: float(other == name) for other in names}) for name in names]
    cosines = np.stack([(keys := view.joined(memory.rows.arrays)).cosines(keys) for view in alone])

    def posterior(log_weights: np.ndarray) -> float:
        joined = np.tensordot(_shares(log_weights), cosines, 1)
        return log_evidence(joined, memory.has_label) - np.square(log_weights).sum() / 2

    # From equal weights, each is doubled or halved for as long as that helps.
    log_weights = np.zeros(len(names))
    best = posterior(log_weights)
    for _, step in product(range(_ROUNDS), np.log(2) * np.eye(len(names))):
        for tried in (log_weights + step, log_weights - step):
            if (value := posterior(tried)) > best:
                log_weights = tried
                best = value
                break
    return _without_light_layers(dict(zip(names, _shares(log_weights).tolist(), strict=True))), best


def _shares(log_weights: np.ndarray) -> np.ndarray:
    return np.exp(log_weights) / np.exp(log_weights).sum()


def _without_light_layers(weights: dict[str, float]) -> dict[str, float]:
    # The last layer's mean stays, since it tells an asked encoder which texts are unfamiliar.
    kept = {
        name: weight for name, weight in weights.items() if weight >= _LEAST_WEIGHT or name not in ("upper", "middle")
    }
    if "words" in kept:
        kept["words"] = max(kept["words"], _LEAST_WEIGHT)
    return {name: weight / sum(kept.values()) for name, weight in kept.items()}


def with_weights(views: Views, weights: Mapping[str, float]) -> Views:
    """Keep only the views that have a weight here."""
    return Views(
        weights=weights,
        widths={name: width for name, width in views.widths.items() if name in weights},
        means=_columns_of(weights, views, np.array(views.means)).tolist(),
        spreads=_columns_of(weights, views, np.array(views.spreads)).tolist(),
    )


def narrowed(texts: KeyedTexts, views: Views, kept: Collection[str]) -> KeyedTexts:
    """Drop the columns of all other `views` from the keys of these texts."""
    chunks = tuple(parts and replace(parts, keys=_columns_of(kept, views, parts.keys)) for parts in texts.chunks)
    return replace(texts.with_arrays(keys=_columns_of(kept, views, texts.keys)), chunks=chunks)


def _columns_of(names: Collection[str], views: Views, keys: np.ndarray) -> np.ndarray:
    return np.concatenate([views.part(keys, name) for name in views.widths if name in names], -1)
