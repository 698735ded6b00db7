"""What the trainer logs beyond the total loss."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping
from statistics import fmean

import numpy as np
import torch
from accelerate.utils import gather_object
from transformers import EvalPrediction, ProgressCallback, TrainerControl, TrainerState, TrainingArguments

from ..model.mixture.objectives import kendall_tau
from ..support.errors import UsageError

_GRADIENT_THRESHOLD = 1e-6
ComputeMetrics = Callable[..., dict[str, float]]


class TermLog:
    """Loss terms since the last log line, and the paper's two diagnostics."""

    def __init__(self) -> None:
        self._values: dict[str, list[float]] = defaultdict(list)
        self._strong_gradients: list[bool] = []

    def add(self, name: str, value: float) -> None:
        self._values[name].append(value)

    def add_batch(self, outputs: Mapping[str, torch.Tensor], diagnostics: bool) -> None:
        for name in ("likelihood_loss", "term_loss"):
            if outputs.get(name) is not None:
                self.add(name, outputs[name].mean().item())
        if diagnostics:
            self._values["kendall_tau_prime"] += (row_taus(outputs) > 0).tolist()

    def add_gradient(self, retriever: torch.nn.Module) -> None:
        """Section 5.2: is the mean absolute gradient of the retriever's own parameters over the threshold?"""
        gradients = [weight.grad.flatten() for weight in retriever.parameters() if weight.grad is not None]
        self._strong_gradients.append(
            bool(gradients) and torch.cat(gradients).abs().mean().item() > _GRADIENT_THRESHOLD
        )

    def flush(self) -> dict[str, float]:
        merged: dict[str, list[float]] = defaultdict(list)
        for values in gather_object([dict(self._values)]):
            for name, numbers in values.items():
                merged[name] += numbers
        self._values.clear()
        logs = {name: fmean(numbers) for name, numbers in merged.items()}
        if self._strong_gradients:
            logs["retriever_gradient_share"] = fmean(self._strong_gradients)
        return logs


def row_taus(outputs: Mapping[str, torch.Tensor]) -> torch.Tensor:
    return kendall_tau(outputs["neighbor_weights"], outputs["gold_log_odds"], outputs["neighbor_rows"] >= 0)


class ProgressBar(ProgressCallback):
    """Shows logs in the bar. The stock callback prints them to stdout, where results belong."""

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, logs: dict[str, float], **_: object
    ) -> None:
        shown = {name: value for name, value in logs.items() if name.endswith(("loss", "accuracy", "prime", "share"))}
        if state.is_world_process_zero and self.training_bar is not None and shown:
            self.training_bar.set_postfix(shown)


class EvaluationScores:
    """The user's metrics or else ours, and Kendall's tau' if the predictions carry it."""

    def __init__(self, args: TrainingArguments, user_metrics: ComputeMetrics | None) -> None:
        if (
            args.batch_eval_metrics
            and user_metrics
            and "compute_result" not in inspect.signature(user_metrics).parameters
        ):
            raise UsageError("With batch_eval_metrics, compute_metrics must take `compute_result`. Add that argument.")
        self._args = args
        self._user_metrics = user_metrics
        self._batches: dict[str, list[np.ndarray]] = {"predicted": [], "gold": [], "taus": []}

    def __call__(self, evaluation: EvalPrediction, compute_result: bool = True) -> dict[str, float]:
        from ..evaluation.outcomes import classification_metrics, tag_metrics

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
            predicted = whole["predicted"]
            gold = whole["gold"]
            metrics = tag_metrics(predicted, gold > 0) if gold.ndim == 2 else classification_metrics(predicted, gold)
        return {**metrics, "kendall_tau_prime": float((whole["taus"] > 0).mean())} if "taus" in whole else metrics


def _array(values: np.ndarray | torch.Tensor) -> np.ndarray:
    return torch.as_tensor(values).cpu().numpy()
