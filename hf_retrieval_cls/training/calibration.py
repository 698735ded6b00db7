"""Fitting the score temperature and the familiarity threshold, on rows that the encoder has not trained on."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from scipy.special import stdtrit
from torch import Tensor
from torch.nn.functional import one_hot

from ..core.errors import logger
from ..core.interfaces import BATCH_SIZE
from ..core.memory import Calibration
from ..data.examples import Examples
from ..model.heads import IMPOSSIBLE
from ..model.network import Parts
from ..model.objectives import likelihood_loss
from .batching import label_indices
from .plan import LEAST_CALIBRATION_ROWS
from .processes import map_across_processes

_MOST_ROWS = 2000
_UNFAMILIAR_SHARE = 0.05
# Spread of a normal prior on log T. A trained prompt needs a T of about 6, and an untrained sentence encoder 0.5.
_PRIOR_SPREAD = 1.0


def calibrate(parts: Parts, examples: Examples) -> None:
    """Rows that are in the memory are scored without themselves."""
    memory = parts.store.memory
    unseen = np.flatnonzero(
        ~memory.was_shaped_by(parts.encoder.segmenter.fingerprints(examples.texts, examples.text_pairs))
    )
    if len(unseen) < len(examples):
        logger.warning(
            "%s: %d rows were trained on or guided a choice, so calibration leaves them out.",
            *(examples.name, len(examples) - len(unseen)),
        )
    if len(unseen) < LEAST_CALIBRATION_ROWS:
        logger.warning(
            "Scores are not calibrated: that takes %d unseen rows. Give an evaluation file.", LEAST_CALIBRATION_ROWS
        )
        return
    order = torch.randperm(len(unseen), generator=torch.Generator().manual_seed(0))[:_MOST_ROWS]
    sample = examples.select(unseen[order.numpy()].tolist())
    shares = map_across_processes(lambda rows: _score(parts, sample, rows), range(len(sample)))
    batches = [batch for share in shares for batch in share]
    log_weights, logits, familiarity = (torch.cat(column) for column in zip(*batches, strict=True))
    calibration = Calibration(
        temperature=fit_temperature(log_weights, logits, torch.tensor(label_indices(memory.labels, sample))),
        rows=len(sample),
        familiarity_threshold=familiarity_threshold(familiarity) if familiarity.isfinite().all() else None,
    )
    parts.store.annotate(lambda old: replace(old, calibration=calibration))


def familiarity_threshold(familiarity: Tensor) -> float:
    """The value that one familiar text in twenty falls under."""
    rows = len(familiarity)
    if rows * _UNFAMILIAR_SHARE >= 2:
        return familiarity.quantile(_UNFAMILIAR_SHARE, interpolation="lower").item()
    # Too few rows to count that far into the tail, so take a normal prediction bound.
    return float(
        familiarity.mean() + stdtrit(rows - 1, _UNFAMILIAR_SHARE) * familiarity.std() * math.sqrt(1 + 1 / rows)
    )


def fit_temperature(log_weights: Tensor, logits: Tensor, labels: Tensor) -> float:
    """The most probable T, applied inside the mixture so that a score stays the weighted sum of the votes."""
    is_gold = one_hot(labels, logits.shape[-1]).bool()[:, None]
    # The rule of succession: n rows that are all right still leave this chance that the next is wrong.
    doubt = 1 / (len(labels) + 2)

    def cost(log_temperature: float) -> float:
        log_p = (logits / math.exp(log_temperature)).log_softmax(-1)
        gold, others = (
            likelihood_loss(log_weights, log_p.masked_fill(hidden, IMPOSSIBLE).logsumexp(-1)).double()
            for hidden in (~is_gold, is_gold)
        )
        # Capped, so that one wrong label or a class without examples cannot set T alone.
        losses = (1 - doubt) * gold.clamp(max=20) + doubt * others.clamp(max=1000)
        return losses.sum().item() + log_temperature**2 / (2 * _PRIOR_SPREAD**2)

    return math.exp(minimize_scalar(cost, bounds=(-3, 3), method="bounded", options={"xatol": 1e-3}).x)


def _score(parts: Parts, examples: Examples, rows: Sequence[int]) -> list[tuple[Tensor, Tensor, Tensor]]:
    share = examples.select(list(rows))
    encoded, results = parts.encoder.encode(share.texts, share.text_pairs), []
    for start in range(0, len(share), BATCH_SIZE):
        decision = parts.mixture.decide_without_own(parts.store.memory, encoded[start : start + BATCH_SIZE])
        results.append((decision.log_weights.cpu(), decision.neighbor_logits.cpu(), decision.familiarity.cpu()))
    return results
