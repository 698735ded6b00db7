"""What `forward` makes of a readout's votes: its logits and its loss."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, one_hot

from ..inference.readout import Block, Readout
from ..memory.chunk_weights import pool_chunks
from ..memory.memory import Memory
from ..memory.rows import Coverage, Encoded
from ..tokens.layout import Input
from .encoder import TorchEncoder


def mixture(log_r: Tensor, log_probabilities: Tensor) -> Tensor:
    """Compute Eq. 1 of Yu et al. in logs: [batch, m] and [batch, m, classes] give [batch, classes]."""
    return (log_r.unsqueeze(-1) + log_probabilities).logsumexp(1)


def likelihood_loss(log_r: Tensor, log_p: Tensor) -> Tensor:
    """Compute their Eq. 2 from log P(z_j | x) and log P(gold | x, z_j)."""
    return -(log_r + log_p).logsumexp(1)


class _OneLabel:
    """A label space in torch. Votes are [batch, m, classes] logits, and `log_weights` are [batch, m]."""

    centers = False  # a softmax ignores what keys and word logits have in common

    def output_logits(self, log_weights: Tensor, votes: Tensor) -> Tensor:
        """Mix the votes into what a softmax, or for tags a sigmoid, turns into the probabilities."""
        return mixture(log_weights, votes.log_softmax(-1))

    def gold_log_probabilities(self, votes: Tensor, labels: Tensor) -> Tensor:
        return votes.log_softmax(-1)[torch.arange(len(labels)), :, labels]

    def gold_log_odds(self, votes: Tensor, labels: Tensor) -> Tensor:
        """Rank the votes as log P(gold) does, without the ties where a sure model's probabilities round to 1."""
        is_gold = one_hot(labels, votes.shape[2]).bool()[:, None]
        return (votes * is_gold).sum(2) - votes.masked_fill(is_gold, -torch.inf).logsumexp(2)

    def label_rows(self, targets: Tensor, classes: int) -> Tensor:
        """Turn targets into [..., classes], true for each one's labels."""
        return one_hot(targets, classes).bool()

    def prior(self, counts: Tensor, examples: int) -> float:
        """Return what the size of each class adds to its logit."""
        return 0.0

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
    """The same for tags. Given a neighbor, each tag is a choice of its own."""

    centers = True  # a sigmoid does not, so their mean is taken off

    def output_logits(self, log_weights: Tensor, votes: Tensor) -> Tensor:
        return mixture(log_weights, logsigmoid(votes)) - mixture(log_weights, logsigmoid(-votes))

    def gold_log_probabilities(self, votes: Tensor, labels: Tensor) -> Tensor:
        return logsigmoid(votes * (2 * labels[:, None] - 1)).sum(-1)

    def gold_log_odds(self, votes: Tensor, labels: Tensor) -> Tensor:
        return self.gold_log_probabilities(votes, labels)

    def label_rows(self, targets: Tensor, classes: int) -> Tensor:
        return targets

    def prior(self, counts: Tensor, examples: int) -> Tensor:
        return ((counts + 1) / (examples + 2)).logit()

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


def decide_in_numpy(
    readout: Readout, encoder: TorchEncoder, memory: Memory, inputs: list[Input]
) -> tuple[Tensor, Decision]:
    """Ask a readout that needs no torch. Return the inputs' vectors too. Neither carries a gradient."""
    keyed = encoder.keyed(inputs)
    size = len(inputs)
    encoded = pool_chunks(
        memory, Encoded(keyed.arrays, keyed.chunks, ("",) * size, (None,) * size, (Coverage(),) * size)
    )
    found = readout.logits(memory, Block(encoded))
    arrays = (memory.kernel.views.part(encoded.keys), found.log_weights, found.logits)
    vectors, log_weights, votes = (torch.tensor(array, dtype=torch.float32, device=encoder.device) for array in arrays)
    return vectors, Decision(torch.full_like(log_weights, -1).long(), log_weights, votes)
