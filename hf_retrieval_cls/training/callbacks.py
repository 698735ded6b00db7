"""What the Trainer calls around its steps: the logs, the metrics, the search's step, and keeping the keys fresh."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from inspect import signature
from statistics import fmean
from typing import Any, cast

import numpy as np
import torch
from accelerate.utils import gather_object
from torch import Tensor
from transformers import EvalPrediction, ProgressCallback, TrainerCallback, TrainerState, TrainingArguments

from ..evaluation.held_out import held_out_type
from ..evaluation.outcomes import Outcomes
from ..inference.scorer import labels_given
from ..memory.memory import Memory
from ..model.network import RetrievalPreTrainedModel
from ..papers.mixture import mixture_of
from ..papers.objectives import kendall_tau, torch_space
from ..papers.search import ArchitectureSearch
from ..support import JsonObject, UsageError
from .filling import refresh_keys

_GRADIENT_THRESHOLD = 1e-6
_SHOWN_IN_THE_BAR = ("loss", "accuracy", "prime", "share", "weight")
ComputeMetrics = Callable[..., dict[str, float]]


class KeyKeeper(TrainerCallback):
    """Keeps the memory's keys in step with the encoder, since each update makes them stale."""

    def follow(self, model: RetrievalPreTrainedModel, progress: bool) -> None:
        self.model = model
        self.progress = progress
        self.stale = False
        self.resumed: Memory | None = None  # with the keys that training had at a checkpoint
        self._pending: list[tuple[Tensor, Tensor]] = []
        self._set_aside: tuple[Memory, Memory] | None = None  # training's memory, and the fresh one in its place

    def on_train_begin(self, *_: object, **__: object) -> None:
        if self.resumed is not None:  # no sooner, since an adapter's checkpoint brings a memory with fresh keys
            self._take_up(self.resumed)
            self.resumed = None

    def on_step_begin(self, *_: object, **__: object) -> None:
        self._take_up(self.running)

    def note(self, rows: Tensor, vectors: Tensor) -> None:
        self._pending.append((rows.cpu(), vectors.cpu()))

    def on_step_end(self, args: TrainingArguments, state: TrainerState, *_: object, **__: object) -> None:
        """Write the update's own vectors. That waits until now, so that all its micro-batches saw the same keys."""
        pending = gather_object(self._pending)
        self._pending = []
        self.stale = True
        if pending:
            store = self.model._parts.store
            keys = store.memory.rows.keys.copy()
            # One by one: where a row occurs twice, every process must keep the same vector.
            for rows, vectors in pending:
                for row, vector in zip(rows.tolist(), vectors.numpy(), strict=True):
                    if row >= 0:
                        keys[row, : len(vector)] = vector  # training reads no other view
            store.rebuild(lambda memory: replace(memory, rows=memory.rows.with_arrays(keys=keys)))
        if args.key_refresh_steps and state.global_step % args.key_refresh_steps == 0:
            self.refresh()

    def refresh(self) -> None:
        if self.stale:
            refresh_keys(self.model._parts, self.progress)
            self.stale = False

    def refresh_until_next_step(self) -> None:
        """Give an evaluation or a checkpoint fresh keys. Training gets its own back, so that neither changes it."""
        if self.stale:
            store = self.model._parts.store
            running = store.memory
            self.refresh()
            self._set_aside = (running, store.memory)

    @property
    def running(self) -> Memory:
        """The memory that the next step trains with."""
        memory = self.model._parts.store.memory
        return self._set_aside[0] if self._set_aside and self._set_aside[1] is memory else memory

    def _take_up(self, running: Memory) -> None:
        store = self.model._parts.store
        self.stale |= running is not store.memory
        store.rebuild(lambda _: running)
        self._set_aside = None


class StepEvents(TrainerCallback):
    """Takes the architecture search's step, and collects the loss terms and diagnostics since the last log line."""

    def __init__(self) -> None:
        self.search: ArchitectureSearch | None = None
        self._values: dict[str, list[float]] = defaultdict(list)
        self._neighbors: list[list[float]] = []
        self._strong_gradients: list[bool] = []

    def on_step_begin(self, args: TrainingArguments, state: TrainerState, *_: object, **__: object) -> None:
        if self.search:
            self._values["architecture_loss"].append(self.search.step(state.global_step))

    def add_batch(self, outputs: Mapping[str, torch.Tensor], diagnostics: bool) -> None:
        for name in ("likelihood_loss", "term_loss"):
            if outputs.get(name) is not None:
                self._values[name].append(outputs[name].mean().item())
        if diagnostics:
            self._neighbors += neighbor_figures(outputs).tolist()

    def on_pre_optimizer_step(self, args: TrainingArguments, *_: object, model: Any, **__: object) -> None:
        """Note whether the retriever's mean absolute gradient is over the threshold of the paper's Section 5.2."""
        if args.diagnostics:
            gradients = [weight.grad.flatten() for weight in model.retriever.parameters() if weight.grad is not None]
            mean = torch.cat(gradients).abs().mean().item() if gradients else 0.0
            self._strong_gradients.append(mean > _GRADIENT_THRESHOLD)

    def flush(self) -> dict[str, float]:
        merged: dict[str, list[float]] = defaultdict(list)
        for values in gather_object([dict(self._values)]):
            for name, numbers in values.items():
                merged[name] += numbers
        self._values.clear()
        logs = {name: fmean(numbers) for name, numbers in merged.items()}
        logs |= neighbor_metrics(np.array(gather_object(self._neighbors)))
        self._neighbors = []
        if self._strong_gradients:
            logs["retriever_gradient_share"] = fmean(self._strong_gradients)
        return logs


class ProgressBar(ProgressCallback):
    """Shows logs in the bar. The stock callback prints them to stdout, where results belong."""

    def on_log(self, args: TrainingArguments, state: TrainerState, *_: object, logs: JsonObject, **__: object) -> None:
        shown = {name: value for name, value in logs.items() if name.endswith(_SHOWN_IN_THE_BAR)}
        if state.is_world_process_zero and self.training_bar is not None and shown:
            self.training_bar.set_postfix(shown)


class EvaluationScores:
    """The Trainer's `compute_metrics`: the user's metrics or else ours, and the diagnostics."""

    def __init__(self, args: TrainingArguments, user_metrics: ComputeMetrics | None, keys: KeyKeeper) -> None:
        if args.batch_eval_metrics and user_metrics and "compute_result" not in signature(user_metrics).parameters:
            raise UsageError("With batch_eval_metrics, compute_metrics must take `compute_result`. Add that argument.")
        self._args = args
        self._user_metrics = user_metrics
        self._keys = keys  # it knows the model, which `model_init` replaces
        self._outcomes: list[Outcomes] = []
        self._neighbors: list[np.ndarray] = []
        self._random_outcomes: list[Outcomes] = []

    def __call__(self, evaluation: EvalPrediction, compute_result: bool = True) -> dict[str, float]:
        # The Trainer hands over one array, one batch at a time, or a list of batches.
        is_listed = not (self._args.eval_do_concat_batches or self._args.batch_eval_metrics)
        outputs = evaluation.predictions if is_listed else [evaluation.predictions]
        golds = list(map(_array, evaluation.label_ids if is_listed else [evaluation.label_ids]))
        if self._args.diagnostics:
            for (_, (figures, random_logits)), gold in zip(outputs, golds, strict=True):
                self._neighbors.append(_array(figures))
                self._random_outcomes.append(self._outcomes_of(_array(random_logits), gold))
            outputs = [logits for logits, _ in outputs]
            evaluation.predictions = outputs if is_listed else outputs[0]
        metrics = {}
        if self._user_metrics is not None:
            options = {"compute_result": compute_result} if self._args.batch_eval_metrics else {}
            metrics = self._user_metrics(evaluation, **options)
        else:
            logits = [_array(output[0] if isinstance(output, tuple) else output) for output in outputs]
            self._outcomes += map(self._outcomes_of, logits, golds)
        if not compute_result:
            return metrics
        if self._outcomes:
            metrics = cast(dict[str, float], self._outcomes[0].joined(self._outcomes).metrics())
        if self._neighbors and (found := neighbor_metrics(np.concatenate(self._neighbors))):
            at_random = self._random_outcomes[0].joined(self._random_outcomes)
            metrics = metrics | found | {"random_neighbor_accuracy": float(at_random.correct.mean())}
        self._outcomes = []
        self._neighbors = []
        self._random_outcomes = []
        return metrics

    def _outcomes_of(self, logits: np.ndarray, gold: np.ndarray) -> Outcomes:
        memory = self._keys.model._parts.store.memory
        is_labelled = (gold >= 0).reshape(len(gold), -1).all(1)
        probabilities = memory.space.probabilities(logits[is_labelled])
        outcomes_type = held_out_type(memory.multi_label).outcomes_type
        return outcomes_type.of(gold[is_labelled], probabilities, labels_given(memory, probabilities))


def _array(values: np.ndarray | torch.Tensor) -> np.ndarray:
    return torch.as_tensor(values).cpu().numpy()


# The figures that show whether a retriever ranks its examples well, and whether they decide anything.


def neighbor_figures(outputs: Mapping[str, Tensor]) -> Tensor:
    """Return each input's Kendall's tau and top weight as [batch, 2]. They are NaN without a neighbor or a label."""
    weights = outputs["neighbor_weights"]
    odds = outputs["gold_log_odds"]
    valid = outputs["neighbor_rows"] >= 0
    figures = torch.stack([kendall_tau(weights, odds, valid), weights.amax(1)], 1)
    counts = (valid & ~odds.isnan()).any(1, keepdim=True)
    return figures.masked_fill(~counts, math.nan)


def neighbor_metrics(figures: np.ndarray) -> dict[str, float]:
    """Sum up the rows of `neighbor_figures`. A model that retrieves nothing has no such metrics."""
    taus, top_weights = figures.reshape(-1, 2).T
    counts = ~np.isnan(taus)
    if not counts.any():
        return {}
    return {
        "kendall_tau_prime": float((taus[counts] > 0).mean()),
        "top_neighbor_weight": float(np.median(top_weights[counts])),
    }


def row_diagnostics(
    model: RetrievalPreTrainedModel, outputs: Mapping[str, Tensor], draws: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Return an evaluation batch's `neighbor_figures`, and its logits with random examples for neighbors."""
    figures = neighbor_figures(outputs)
    if figures.isnan().all():
        return figures, outputs["logits"]
    memory = model._parts.scorer().memory
    log_weights = outputs["neighbor_weights"].log()
    decision = mixture_of(model).decide_at_random(memory, outputs["vectors"], log_weights, draws).calibrated(memory)
    return figures, torch_space(memory.multi_label).output_logits(decision.log_weights, decision.votes)
