"""The figures that show whether a retriever ranks its examples well, and whether they decide anything."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from ..model.decision import torch_space
from ..model.mixture.objectives import kendall_tau
from ..model.mixture.readout import mixture_of
from ..model.network import RetrievalPreTrainedModel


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
    memory = model.parts.scorer().memory
    log_weights = outputs["neighbor_weights"].log()
    decision = mixture_of(model).decide_at_random(memory, outputs["vectors"], log_weights, draws).calibrated(memory)
    return figures, torch_space(memory.multi_label).output_logits(decision.log_weights, decision.votes)
