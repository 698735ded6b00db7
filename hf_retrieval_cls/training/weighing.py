"""Giving an empty memory its views: a sample is encoded with every one, and the evidence says which to keep."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Self

import numpy as np

from ..data.examples import Examples
from ..encoding.encoder import TorchEncoder
from ..encoding.processes import encode_across_processes
from ..evaluation.estimate import LEAST_ROWS
from ..memory.edits import add
from ..memory.memory import Memory
from ..memory.rows import Encoded, Views, standardised
from ..model.building import possible_views
from ..model.network import RetrievalPreTrainedModel
from .plan import TrainingPlan, shuffled_by_class

# The evidence costs the cube of this, and a few weights need no more.
_MOST_ROWS = 500
_LEAST_SHOTS = 3
# What each view beside the vector gets where there are too few rows to weigh it.
_UNWEIGHED = 0.1
_ROUNDS = 3
# The noises that are tried, each by the least eigenvalue that it leaves A with.
_LEAST_EIGENVALUES = np.geomspace(0.01, 3, 12)
# A layer with less weight is dropped, and then costs nothing. The words keep about this much, to tell codes apart.
_LEAST_WEIGHT = 0.05


@dataclass(frozen=True)
class Weighing:
    """What some examples say of a model's views."""

    views: Views  # those to keep
    evidence: float
    encoded: Encoded  # the examples, with every view

    @classmethod
    def of(cls, model: RetrievalPreTrainedModel, examples: Examples, known: Encoded | None, progress: bool) -> Self:
        """Weigh the views on these examples, and leave the model as it is."""
        views = _every_view(model)
        parts = model._parts
        encoder = _with_views(parts.encoder, views)
        encoded = encode_across_processes(encoder, examples.texts, examples.text_pairs, progress, known)
        empty = _emptied_for(parts.store.memory, views, encoded)
        memory = parts.readout.prepared(add(empty, encoded, examples.labels, [None] * len(examples), correction=False))
        views = standardised(views, memory.rows.keys)
        weights, evidence = weighed(replace(memory, kernel=replace(memory.kernel, views=views)))
        return cls(with_weights(views, weights), evidence, encoded)


def give_views(model: RetrievalPreTrainedModel, plan: TrainingPlan, progress: bool) -> TrainingPlan:
    """Choose the views, unless the memory has rows or views already. Return the plan with the keys made meanwhile."""
    store = model._parts.store
    if len(store.memory) or store.memory.kernel.views.weights or not possible_views(model.config):
        return plan
    every = _every_view(model)
    # No check has a say, so that the figures on checks stay clean. A machine's rows serve where people's are too few.
    examples = plan.selection if len(plan.selection) >= LEAST_ROWS else plan.training
    if len(examples) >= LEAST_ROWS:
        weighing = Weighing.of(model, even_sample(examples, _MOST_ROWS), plan.encoded, progress)
        views = weighing.views
        encoded = weighing.encoded
    else:
        views, encoded = _unweighed(model, every, plan)
    kept = partial(_columns_of, views.weights, every)
    chunks = tuple(parts and replace(parts, keys=kept(parts.keys)) for parts in encoded.chunks)
    known = replace(encoded.with_arrays(keys=kept(encoded.keys)), chunks=chunks)
    store.rebuild(lambda memory: _emptied_for(memory, views, known))
    return replace(plan, encoded=known)


def even_sample(examples: Examples, size: int) -> Examples:
    """Draw about `size` rows, as many from each class and at least three. Of very many classes, take only some."""
    groups = shuffled_by_class(examples.strata, seed=0).values()
    shots = max(_LEAST_SHOTS, size // len(groups))
    rows = [row for group in groups for row in group[:shots]]
    return examples.select(sorted(rows[:_MOST_ROWS]))


def _unweighed(model: RetrievalPreTrainedModel, every: Views, plan: TrainingPlan) -> tuple[Views, Encoded]:
    """Choose the views of a model that starts from descriptions, or from a handful of rows."""
    described = [text for texts in plan.descriptions.values() for text in texts]
    texts = [*plan.training.texts, *described]
    pairs = [*plan.training.text_pairs, *[None] * len(described)]
    encoded = encode_across_processes(_with_views(model._parts.encoder, every), texts, pairs, False, plan.encoded)
    # So few rows cannot say what texts have in common. That is only guessed where a cosine means nothing without it.
    is_centred = model.config.has_common_direction and len(texts) > 1
    views = standardised(every, encoded.keys) if is_centred else every
    others = {name: _UNWEIGHED for name in every.weights if name == "words" or (is_centred and name != "vector")}
    return with_weights(views, {"vector": 1 - sum(others.values()), **others}), encoded


def _every_view(model: RetrievalPreTrainedModel) -> Views:
    names = possible_views(model.config) or ["vector"]
    widths = {name: model.config.encoder_config.hidden_size for name in names if name != "words"}
    return Views(dict.fromkeys(names, 1 / len(names)), widths | {"vector": model.config.hidden_size})


def _with_views(encoder: TorchEncoder, views: Views) -> TorchEncoder:
    return replace(encoder, segmenter=replace(encoder.segmenter, views=views))


def _emptied_for(memory: Memory, views: Views, like: Encoded) -> Memory:
    """Return a memory without rows, whose arrays are shaped for these views."""
    return replace(memory, rows=like.take([]).as_rows([]), kernel=replace(memory.kernel, views=views))


# The evidence: how probable the labels are under the kernel. It weighs the views, and compares encoders.
#
# The kernel readout is the mean of a Gaussian process. With centred labels Y of n rows and c classes, A = K + noise I,
# and the scale at its best value, the log of that process's marginal likelihood is, up to a constant,
#
#     -(c - 1) / 2 * (n log sum(Y * A^-1 Y) + log det A)
#
# The noise takes its best value too, which may be negative. Keys that set every text apart have noise in K's own
# diagonal already. At a fixed noise they would lose to keys that fall into a few clumps, even where they classify
# better.
#
# Unlike an accuracy it is smooth, so a few dozen rows can tell candidates apart.


def log_evidence(cosines: np.ndarray, has_label: np.ndarray) -> float:
    """Compute the formula above from [n, n] cosines and [n, classes] marks."""
    labels = has_label - has_label.mean(0)
    eigenvalues, axes = np.linalg.eigh(np.exp(cosines.astype(np.float64) - 1))
    shifted = eigenvalues - eigenvalues.min() + _LEAST_EIGENVALUES[:, None]  # [noises, n] those of each A
    misfits = (np.square(axes.T @ labels).sum(1) / shifted).sum(1)
    costs = len(labels) * np.log(np.maximum(misfits, 1e-12)) + np.log(shifted).sum(1)
    return float(-max(1, has_label.any(0).sum() - 1) / 2 * costs.min())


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

    weights = dict(zip(names, _shares(log_weights).tolist(), strict=True))
    # The last layer's mean stays, since it tells an asked encoder which texts are unfamiliar.
    kept = {name: weights[name] for name in names if weights[name] >= _LEAST_WEIGHT or name not in ("upper", "middle")}
    if "words" in kept:
        kept["words"] = max(kept["words"], _LEAST_WEIGHT)
    return {name: weight / sum(kept.values()) for name, weight in kept.items()}, best


def _shares(log_weights: np.ndarray) -> np.ndarray:
    return np.exp(log_weights) / np.exp(log_weights).sum()


def with_weights(views: Views, weights: Mapping[str, float]) -> Views:
    """Keep only the views that have a weight here."""
    return Views(
        weights=weights,
        widths={name: width for name, width in views.widths.items() if name in weights},
        means=_columns_of(weights, views, np.array(views.means)).tolist(),
        spreads=_columns_of(weights, views, np.array(views.spreads)).tolist(),
    )


def _columns_of(names: Collection[str], views: Views, keys: np.ndarray) -> np.ndarray:
    return np.concatenate([views.part(keys, name) for name in views.widths if name in names], -1)
