"""What `forward` makes of a readout's votes: its logits and its loss."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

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

    def output_logits(self, log_weights: Tensor, votes: Tensor) -> Tensor:
        """Mix the votes into what a softmax, or for tags a sigmoid, turns into the probabilities."""
        return mixture(log_weights, votes.log_softmax(-1))

    def gold_log_probabilities(self, votes: Tensor, labels: Tensor) -> Tensor:
        return votes.log_softmax(-1)[torch.arange(len(labels)), :, labels]

    def gold_log_odds(self, votes: Tensor, labels: Tensor) -> Tensor:
        """Rank the votes as log P(gold) does, without the ties where a sure model's probabilities round to 1."""
        is_gold = one_hot(labels, votes.shape[2]).bool()[:, None]
        return (votes * is_gold).sum(2) - votes.masked_fill(is_gold, -torch.inf).logsumexp(2)


class _Tags:
    """The same for tags. Given a neighbor, each tag is a choice of its own."""

    def output_logits(self, log_weights: Tensor, votes: Tensor) -> Tensor:
        return mixture(log_weights, logsigmoid(votes)) - mixture(log_weights, logsigmoid(-votes))

    def gold_log_probabilities(self, votes: Tensor, labels: Tensor) -> Tensor:
        return logsigmoid(votes * (2 * labels[:, None] - 1)).sum(-1)

    def gold_log_odds(self, votes: Tensor, labels: Tensor) -> Tensor:
        return self.gold_log_probabilities(votes, labels)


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
