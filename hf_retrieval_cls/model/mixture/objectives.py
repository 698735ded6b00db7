"""Implements the equations of Yu et al. (2023). Each gives one value per input.

`log_r` is log P(z_j | x) and `log_p` is log P(gold | x, z_j), both [batch, m]. `valid` is false for the places that a
memory of fewer than m usable examples cannot fill.
"""

import torch
from torch import Tensor


def posterior(log_r: Tensor, log_p: Tensor) -> Tensor:
    """Compute Eq. 6, the probability of each retrieved example once the gold label is known."""
    return (log_r + log_p).softmax(1)


def em_loss(log_r: Tensor, log_p: Tensor) -> Tensor:
    """Compute Eq. 7, negated.

    The posterior stays in the graph: held fixed, it would leave the retriever no gradient.
    """
    return -(posterior(log_r, log_p) * log_p).sum(1)


def textbook_em_loss(log_r: Tensor, log_p: Tensor) -> Tensor:
    """Compute the expected complete log-likelihood under a fixed posterior, negated. Its gradient is Eq. 2's."""
    return -(posterior(log_r, log_p).detach() * (log_r + log_p)).sum(1)


def hinge_loss(log_r: Tensor, log_p: Tensor, valid: Tensor, margin: float) -> Tensor:
    """Compute Eq. 8 with p detached, since the term would otherwise push the gold probability down."""
    shortfall = (log_p.detach().exp() - log_r.exp() + margin).relu()
    return (shortfall * valid).sum(1)


def pairwise_loss(log_r: Tensor, log_p: Tensor, valid: Tensor, margin: float) -> Tensor:
    """Compute Section 3.4 as worded: where p_j > p_k, r_j must lead r_k by the margin. Average over those pairs."""
    r = log_r.exp()
    target = log_p.detach()
    better = (target[:, :, None] > target[:, None, :]) & valid[:, :, None] & valid[:, None, :]
    shortfall = (margin - (r[:, :, None] - r[:, None, :])).relu()
    return (shortfall * better).sum((1, 2)) / better.sum((1, 2)).clamp(min=1)


def listwise_loss(scores: Tensor, relevant: Tensor) -> Tensor:
    """Compute the cross-entropy of the softmax over the memory, [batch, n], against the shares of relevance."""
    log_shares = scores.log_softmax(1).masked_fill(relevant == 0, 0)
    return -(log_shares * relevant).sum(1) / relevant.sum(1).clamp(min=1e-9)


def kendall_tau(r: Tensor, p: Tensor, valid: Tensor | None = None) -> Tensor:
    """Compute Eq. 10, the rank correlation of r and p. It is 0 where there is no pair to compare."""
    if valid is None:
        valid = torch.ones_like(r, dtype=torch.bool)
    agreement = (r[:, :, None] - r[:, None, :]).sign() * (p[:, :, None] - p[:, None, :]).sign()
    valid_pairs = valid[:, :, None] & valid[:, None, :]
    m = valid.sum(1)
    return (agreement * valid_pairs).sum((1, 2)) / (m * (m - 1)).clamp(min=1)
