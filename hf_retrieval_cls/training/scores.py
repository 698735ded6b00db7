"""The Trainer's `compute_metrics`, in each of the shapes that it hands predictions over in."""

import inspect
from collections.abc import Callable

import numpy as np
import torch
from transformers import EvalPrediction, TrainingArguments

from ..core.errors import UsageError

ComputeMetrics = Callable[..., dict[str, float]]


class EvaluationScores:
    """The user's metrics or else ours, and Kendall's tau' if the predictions carry it."""

    def __init__(self, args: TrainingArguments, user_metrics: ComputeMetrics | None) -> None:
        if (
            args.batch_eval_metrics
            and user_metrics
            and "compute_result" not in inspect.signature(user_metrics).parameters
        ):
            raise UsageError("With batch_eval_metrics, compute_metrics must take `compute_result`. Add that argument.")
        self._args, self._user_metrics = args, user_metrics
        self._batches: dict[str, list[np.ndarray]] = {"predicted": [], "gold": [], "taus": []}

    def __call__(self, evaluation: EvalPrediction, compute_result: bool = True) -> dict[str, float]:
        from ..evaluation.metrics import classification_metrics, tag_metrics  # scikit-learn takes two seconds to import

        is_listed = not (self._args.eval_do_concat_batches or self._args.batch_eval_metrics)
        outputs = evaluation.predictions if is_listed else [evaluation.predictions]
        if self._args.diagnostics:
            self._batches["taus"] += [_array(taus) for _, taus in outputs]
            outputs = [logits for logits, _ in outputs]
            evaluation.predictions = outputs if is_listed else outputs[0]
        metrics = {}
        if self._user_metrics is not None:
            options = {"compute_result": compute_result} if self._args.batch_eval_metrics else {}
            metrics = self._user_metrics(evaluation, **options)
        else:
            self._batches["gold"] += map(_array, evaluation.label_ids if is_listed else [evaluation.label_ids])
            are_tags = self._batches["gold"][0].ndim == 2
            self._batches["predicted"] += [_array(one) > 0 if are_tags else _array(one).argmax(-1) for one in outputs]
        if not compute_result:
            return metrics
        whole = {name: np.concatenate(batches) for name, batches in self._batches.items() if batches}
        self._batches = {name: [] for name in self._batches}
        if self._user_metrics is None:
            predicted, gold = whole["predicted"], whole["gold"]
            metrics = tag_metrics(predicted, gold > 0) if gold.ndim == 2 else classification_metrics(predicted, gold)
        return {**metrics, "kendall_tau_prime": float((whole["taus"] > 0).mean())} if "taus" in whole else metrics


def _array(values: np.ndarray | torch.Tensor) -> np.ndarray:
    return torch.as_tensor(values).cpu().numpy()
