"""Metrics over class indices, and over tags."""

from collections.abc import Iterable

import numpy as np
from sklearn.metrics import accuracy_score, f1_score, matthews_corrcoef


def accuracy(predictions: list[int], references: list[int]) -> float:
    return float(accuracy_score(references, predictions))


def f1(predictions: list[int], references: list[int], average: str = "macro", pos_label: int = 1) -> float:
    return float(f1_score(references, predictions, average=average, pos_label=pos_label, zero_division=0))


def matthews_correlation(predictions: list[int], references: list[int]) -> float:
    return float(matthews_corrcoef(references, predictions)) if len({*references, *predictions}) > 1 else 0.0


def classification_metrics(predictions: Iterable[int], references: Iterable[int]) -> dict[str, float]:
    both = list(predictions), list(references)
    return {"accuracy": accuracy(*both), "macro_f1": f1(*both), "matthews_correlation": matthews_correlation(*both)}


def tag_metrics(predicted: np.ndarray, gold: np.ndarray) -> dict[str, float]:
    """Of two [rows, classes] matrices. `accuracy` asks for exactly a row's tags; macro F1 is over those that occur."""
    hits, sizes = (predicted & gold).sum(0), predicted.sum(0) + gold.sum(0)
    return {
        "accuracy": float((predicted == gold).all(1).mean()),
        "micro_f1": float(2 * hits.sum() / max(1, sizes.sum())),
        "macro_f1": float((2 * hits / np.maximum(1, sizes)).sum() / max(1, np.count_nonzero(sizes))),
    }
