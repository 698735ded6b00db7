"""Metrics for the `evaluate` library that need no network. `evaluate.load` would download a script for each."""

import uuid
from collections.abc import Callable, Iterable
from functools import partial

import datasets
import evaluate
import torch
from sklearn.metrics import accuracy_score, f1_score, matthews_corrcoef

from ..papers.objectives import kendall_tau
from ..support import UsageError, quote_values


def _matthews(references: list[int], predictions: list[int]) -> float:
    return matthews_corrcoef(references, predictions) if len({*references, *predictions}) > 1 else 0.0


def _tau_prime(references: list[list[float]], predictions: list[list[float]]) -> float:
    weights, gold = (torch.tensor(list(values), dtype=torch.float64) for values in (predictions, references))
    return (kendall_tau(weights, gold) > 0).double().mean().item()


_F1 = partial(f1_score, average="macro", zero_division=0)
_CLASS = datasets.Value("int64")
_METRICS: dict[str, tuple[Callable[..., float], object, str]] = {
    "accuracy": (accuracy_score, _CLASS, "The share of correct predictions."),
    "f1": (_F1, _CLASS, "Macro F1; with average='binary', the F1 of the class pos_label."),
    "matthews_correlation": (_matthews, _CLASS, "The Matthews correlation coefficient."),
    "kendall_tau_prime": (
        _tau_prime,
        datasets.List(datasets.Value("float64")),
        "Eq. 11: the share of inputs whose retriever weights (predictions) rank their neighbors more like the gold "
        "probabilities (references) than unlike them.",
    ),
}


class _OfflineMetric(evaluate.Metric):
    def __init__(self, name: str) -> None:
        self._key = name
        self._function, self._feature, self._about = _METRICS[name]
        # Its own id, or two processes would wait for one cache file.
        super().__init__(keep_in_memory=True, experiment_id=uuid.uuid4().hex)

    def _info(self) -> evaluate.MetricInfo:
        features = datasets.Features({"predictions": self._feature, "references": self._feature})
        return evaluate.MetricInfo(description=self._about, citation="", features=features)

    def _compute(
        self, predictions: Iterable[object], references: Iterable[object], **options: object
    ) -> dict[str, float]:
        return {self._key: float(self._function(list(references), list(predictions), **options))}


def load_metric(name: str) -> evaluate.Metric:
    """Get a metric for the `evaluate` library that needs no network.

    Args:
        name: "accuracy", "f1", "matthews_correlation" or "kendall_tau_prime".

    Returns:
        The metric.

    Example:
        >>> load_metric("accuracy").compute(predictions=[0, 1], references=[0, 0])
        {'accuracy': 0.5}
    """
    if name not in _METRICS:
        raise UsageError(f"There is no metric {name!r}. Use one of: {quote_values(_METRICS)}.")
    return _OfflineMetric(name)
