"""Fitting the score temperature and the familiarity threshold, on rows that the encoder has not trained on."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from scipy.optimize import minimize_scalar
from scipy.special import stdtrit
from torch import Tensor
from torch.nn.functional import one_hot

from ..data.examples import Examples
from ..data.sampling import hold_out
from ..model.decision import decide
from ..model.errors import logger
from ..model.heads import IMPOSSIBLE
from ..model.inference import BATCH_SIZE, batches, evaluating, fingerprints
from ..model.labels import label_key
from ..model.objectives import likelihood_loss
from .batching import label_indices
from .processes import divided

LEAST_ROWS = 5
_MOST_ROWS = 2000
# More than this would cost training data and hardly improve one temperature.
_MOST_HELD_OUT = 500
_UNFAMILIAR_SHARE = 0.05
# Spread of a normal prior on log T. A trained prompt needs a T of about 6, and an untrained sentence encoder 0.5.
_PRIOR_SPREAD = 1.0


def held_out_rows(examples: Examples, args: Any) -> list[int]:
    """The training rows that stand in for evaluation data."""
    texts = [(label_key(row.text), label_key(row.text_pair)) for row in examples.rows]
    return hold_out(examples.labels, texts, min(args.holdout_fraction, _MOST_HELD_OUT / len(examples)), args.seed)


def calibrate(model: Any, examples: Examples) -> None:
    """Rows that are in the memory are scored without themselves."""
    state = model._state()
    unseen = (~torch.isin(fingerprints(model, examples.texts, examples.text_pairs), state.trained)).nonzero().flatten()
    if len(unseen) < len(examples):
        logger.warning(
            "%s: %d rows were trained on, so calibration leaves them out.", examples.name, len(examples) - len(unseen)
        )
    if len(unseen) < LEAST_ROWS:
        logger.warning("Scores are not calibrated: that takes %d unseen rows. Give an evaluation file.", LEAST_ROWS)
        return
    sample = unseen[torch.randperm(len(unseen), generator=torch.Generator().manual_seed(0))[:_MOST_ROWS]]
    examples = examples.select(sample.tolist())
    scored = [
        batch for share in divided(lambda rows: _score(model, examples, rows), range(len(examples))) for batch in share
    ]
    log_weights, logits, labels, familiarity = (torch.cat(column) for column in zip(*scored, strict=True))
    calibration = {"temperature": fit_temperature(log_weights, logits, labels), "rows": len(examples)}
    if familiarity.isfinite().all():
        calibration["familiarity_threshold"] = familiarity_threshold(familiarity)
    model.memory.update_fields(calibration=calibration)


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


def _score(model: Any, examples: Examples, rows: Sequence[int]) -> list[tuple[Tensor, ...]]:
    share, state = examples.select(list(rows)), model._state()
    labels = torch.tensor(label_indices(model, examples))[list(rows)]
    results: list[tuple[Tensor, ...]] = []
    with evaluating(model):
        for batch, segments, _ in batches(model, share.texts, share.text_pairs, BATCH_SIZE):
            decision = decide(model, state, segments, model._embed(segments), model._own_examples(state, segments))
            results.append(
                (decision.log_weights.cpu(), decision.neighbor_logits.cpu(), labels[batch], decision.familiarity.cpu())
            )
    return results
