"""The equations of Yu et al. (2023), from the neighbors' votes to the loss."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, one_hot

from ..memory.memory import Memory

# Each of these gives one value per input.
#
# `log_r` is log P(z_j | x) and `log_p` is log P(gold | x, z_j), both [batch, m]. `valid` is false for the places that a
# memory of fewer than m usable examples cannot fill.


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


# What `forward` makes of a readout's votes: its logits and its loss.


def mixture(log_r: Tensor, log_probabilities: Tensor) -> Tensor:
    """Compute Eq. 1 of Yu et al. in logs: [batch, m] and [batch, m, classes] give [batch, classes]."""
    return (log_r.unsqueeze(-1) + log_probabilities).logsumexp(1)


def likelihood_loss(log_r: Tensor, log_p: Tensor) -> Tensor:
    """Compute their Eq. 2 from log P(z_j | x) and log P(gold | x, z_j)."""
    return -(log_r + log_p).logsumexp(1)


class _OneLabel:
    """A label space in torch. Votes are [batch, m, classes] logits, and `log_weights` are [batch, m]."""

    def output_logits(self, log_weights: Tensor, votes: Tensor) -> Tensor:
        """Mix the votes into what a softmax, or for tags a sigmoid, turns into the probabilities."""
        return mixture(log_weights, votes.log_softmax(-1))

    def gold_log_probabilities(self, votes: Tensor, labels: Tensor) -> Tensor:
        return votes.log_softmax(-1)[torch.arange(len(labels)), :, labels]

    def gold_log_odds(self, votes: Tensor, labels: Tensor) -> Tensor:
        """Rank the votes as log P(gold) does, without the ties where a sure model's probabilities round to 1."""
        is_gold = one_hot(labels, votes.shape[2]).bool()[:, None]
        return (votes * is_gold).sum(2) - votes.masked_fill(is_gold, -torch.inf).logsumexp(2)

    def combine(self, head: Tensor, memory_logits: Tensor, outputs: list[list[int]]) -> Tensor:
        """Join the head's outputs and the memory's evidence into [batch, m, classes] logits.

        A merged class gets the summed probability of its outputs. One that the head never learned keeps the share that
        the memory alone gives it, and the head divides the rest.
        """
        if outputs == [[index] for index in range(head.shape[-1])]:
            return head + memory_logits
        columns = torch.tensor([output for group in outputs for output in group], device=head.device)
        sizes = torch.tensor([len(group) for group in outputs], device=head.device)
        owners = torch.repeat_interleave(sizes)
        shares = torch.zeros_like(memory_logits).index_add(2, owners, head[..., columns].softmax(-1))
        learned = sizes > 0
        joint = shares.clamp(min=1e-30).log() + memory_logits
        learned_total = memory_logits[..., learned].logsumexp(-1, keepdim=True)
        shift = learned_total - joint[..., learned].logsumexp(-1, keepdim=True)
        return torch.where(learned, joint + shift, memory_logits)

    def relevance(self, labels: Tensor, others: Tensor) -> Tensor:
        """Say, in [batch, n], how much each example should be retrieved for each input."""
        return (labels[:, None] == others).float()

    def balancing_weights(self, targets: np.ndarray) -> np.ndarray:
        """Return the factor of each row's loss under `balance_classes`, at a mean of 1."""
        counts = np.bincount(targets)
        return len(targets) / (np.count_nonzero(counts) * counts[targets])


class _Tags:
    """This label space is for tags. Given a neighbor, each tag is a choice of its own."""

    def output_logits(self, log_weights: Tensor, votes: Tensor) -> Tensor:
        return mixture(log_weights, logsigmoid(votes)) - mixture(log_weights, logsigmoid(-votes))

    def gold_log_probabilities(self, votes: Tensor, labels: Tensor) -> Tensor:
        return logsigmoid(votes * (2 * labels[:, None] - 1)).sum(-1)

    def gold_log_odds(self, votes: Tensor, labels: Tensor) -> Tensor:
        return self.gold_log_probabilities(votes, labels)

    def combine(self, head: Tensor, memory_logits: Tensor, outputs: list[list[int]]) -> Tensor:
        """Give a merged tag the highest of its outputs, and one without any the memory's evidence alone."""
        own = [head[..., group].amax(-1) if group else torch.zeros_like(head[..., 0]) for group in outputs]
        return torch.stack(own, -1) + memory_logits

    def relevance(self, labels: Tensor, others: Tensor) -> Tensor:
        """Take the Jaccard index, and 1 between two texts without any tag."""
        shared = labels.float() @ others.float().T
        either = labels.sum(1, keepdim=True) + others.sum(1) - shared
        return torch.where(either > 0, shared / either.clamp(min=1), 1.0)

    def balancing_weights(self, targets: np.ndarray) -> np.ndarray:
        return np.ones(len(targets))


def torch_space(multi_label: bool) -> _OneLabel | _Tags:
    return _Tags() if multi_label else _OneLabel()


@dataclass(frozen=True)
class Decision:
    """The neighbors of a batch, and their votes."""

    rows: Tensor  # [batch, m] memory rows; -1 where there is no neighbor
    log_weights: Tensor  # [batch, m] log P(z_j | x)
    votes: Tensor  # [batch, m, classes] logits
    term: Callable[[Tensor], Tensor] | None = None  # gives each input's EM-L or R-L term from the labels

    def calibrated(self, memory: Memory) -> Self:
        return replace(self, votes=self.votes / memory.calibration.temperature + self.votes.new_tensor(memory.offsets))


def total_loss(
    space: _OneLabel | _Tags,
    decision: Decision,
    labels: Tensor,
    row_weights: Tensor | None,
    likelihood_weight: float,
    term_weight: float | None,
) -> dict[str, Tensor]:
    """Compute Eq. 9, with its parts. Only here is the EM-L or R-L term added, on steps that have a `term_weight`."""
    is_labelled = (labels >= 0).view(len(labels), -1).all(1)
    shares = is_labelled / is_labelled.sum().clamp(min=1)
    if row_weights is not None:
        shares = shares * row_weights.to(labels.device)
    labels = labels.clamp(min=0)
    log_p = space.gold_log_probabilities(decision.votes, labels)
    likelihood = (shares * likelihood_loss(decision.log_weights, log_p)).sum()
    odds = space.gold_log_odds(decision.votes.detach(), labels)
    losses = {
        "loss": likelihood_weight * likelihood,
        "likelihood_loss": likelihood.detach(),
        "gold_log_odds": odds.masked_fill(~is_labelled[:, None], torch.nan),
    }
    if term_weight is not None and decision.term is not None:
        term = (shares * decision.term(labels)).sum()
        losses["loss"] = losses["loss"] + term_weight * term
        losses["term_loss"] = term.detach()
    return losses
