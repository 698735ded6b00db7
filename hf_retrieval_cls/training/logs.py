"""What the trainer logs beyond the total loss."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean

import torch
from accelerate.utils import gather_object
from transformers import ProgressCallback, TrainerControl, TrainerState, TrainingArguments

from ..model.objectives import kendall_tau

_GRADIENT_THRESHOLD = 1e-6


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
