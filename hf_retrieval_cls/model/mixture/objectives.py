"""The equations of Yu et al. (2023), one value per input.

`log_r` is log P(z_j | x) and `log_p` is log P(gold | x, z_j), both [batch, m]. `valid` is false for the places that a
memory of fewer than m usable examples cannot fill.
"""

import torch
from torch import Tensor


def mixture(log_r: Tensor, log_probabilities: Tensor) -> Tensor:
    """Eq. 1 in logs: [batch, m] and [batch, m, classes] give [batch, classes]."""
    return (log_r.unsqueeze(-1) + log_probabilities).logsumexp(1)


def likelihood_loss(log_r: Tensor, log_p: Tensor) -> Tensor:
    """Eq. 2."""
    return -(log_r + log_p).logsumexp(1)


def posterior(log_r: Tensor, log_p: Tensor) -> Tensor:
    """Eq. 6."""
    return (log_r + log_p).softmax(1)


def em_loss(log_r: Tensor, log_p: Tensor) -> Tensor:
    """Eq. 7, negated. The posterior stays in the graph: held fixed, it would leave the retriever no gradient."""
    return -(posterior(log_r, log_p) * log_p).sum(1)


def textbook_em_loss(log_r: Tensor, log_p: Tensor) -> Tensor:
    """The expected complete log-likelihood under a fixed posterior, negated. Its gradient is that of Eq. 2."""
    return -(posterior(log_r, log_p).detach() * (log_r + log_p)).sum(1)


def hinge_loss(log_r: Tensor, log_p: Tensor, valid: Tensor, margin: float) -> Tensor:
    """Eq. 8, with p detached: otherwise the term would push the gold probability down."""
    return ((log_p.detach().exp() - log_r.exp() + margin).relu() * valid).sum(1)


def pairwise_loss(log_r: Tensor, log_p: Tensor, valid: Tensor, margin: float) -> Tensor:
    """Section 3.4 as worded: where p_j > p_k, r_j must lead r_k by the margin. The mean over those pairs."""
    r = log_r.exp()
    target = log_p.detach()
    better = (target[:, :, None] > target[:, None, :]) & valid[:, :, None] & valid[:, None, :]
    shortfall = (margin - (r[:, :, None] - r[:, None, :])).relu()
    return (shortfall * better).sum((1, 2)) / better.sum((1, 2)).clamp(min=1)


def listwise_loss(scores: Tensor, relevant: Tensor) -> Tensor:
    """Cross-entropy of the softmax over the memory, [batch, n], against its examples in proportion to relevance."""
    log_shares = scores.log_softmax(1).masked_fill(relevant == 0, 0)
    return -(log_shares * relevant).sum(1) / relevant.sum(1).clamp(min=1e-9)


def relevance(labels: Tensor, others: Tensor) -> Tensor:
    """[batch, n] 1 for the same label. For tags it is the Jaccard index, and 1 between two texts without any."""
    if labels.ndim == 1:
        return (labels[:, None] == others).float()
    shared = labels.float() @ others.float().T
    either = labels.sum(1, keepdim=True) + others.sum(1) - shared
    return torch.where(either > 0, shared / either.clamp(min=1), 1.0)


def gold_log_odds(logits: Tensor, labels: Tensor) -> Tensor:
    """[batch, m] in the order of p. The probabilities themselves round to 1 for a sure model, and would all tie."""
    is_gold = (torch.arange(logits.shape[2], device=labels.device) == labels[:, None])[:, None]
    return (logits * is_gold).sum(2) - logits.masked_fill(is_gold, -torch.inf).logsumexp(2)


def kendall_tau(r: Tensor, p: Tensor, valid: Tensor | None = None) -> Tensor:
    """Eq. 10. It is 0 where there is no pair to compare."""
    valid = torch.ones_like(r, dtype=torch.bool) if valid is None else valid
    agreement = (r[:, :, None] - r[:, None, :]).sign() * (p[:, :, None] - p[:, None, :]).sign()
    m = valid.sum(1)
    return (agreement * (valid[:, :, None] & valid[:, None, :])).sum((1, 2)) / (m * (m - 1)).clamp(min=1)
