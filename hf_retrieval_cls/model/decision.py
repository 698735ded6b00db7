"""The mixture's outcome for a batch: its neighbors and their votes."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .objectives import mixture


@dataclass(frozen=True)
class Decision:
    rows: Tensor  # [batch, m] memory rows; -1 where there is no neighbor
    log_weights: Tensor  # [batch, m] log P(z_j | x)
    neighbor_logits: Tensor  # [batch, m, classes], before calibration
    scores: Tensor  # [batch, n] the retriever's scores
    cosines: Tensor  # [batch, n]
    familiarity: Tensor  # [batch]
    corrected: Tensor | None = None  # [batch] true where a correction of this very text decided

    @staticmethod
    def of_logits(logits: Tensor) -> "Decision":
        """[batch, classes] from another readout, as a mixture of one vote."""
        zeros = logits.new_zeros(len(logits), 1)
        return Decision((zeros - 1).long(), zeros, logits[:, None], zeros[:, :0], zeros[:, :0], zeros[:, 0])

    def neighbor_log_probabilities(self, temperature: float) -> Tensor:
        logits = self.neighbor_logits / temperature
        if self.corrected is not None:
            logits = torch.where(self.corrected[:, None, None], self.neighbor_logits, logits)
        return logits.log_softmax(-1)

    def log_probabilities(self, temperature: float) -> Tensor:
        return mixture(self.log_weights, self.neighbor_log_probabilities(temperature))

    def gold_log_probabilities(self, labels: Tensor, temperature: float = 1.0) -> Tensor:
        """[batch, m] log P(gold | x, z_j)."""
        return self.neighbor_log_probabilities(temperature)[torch.arange(len(labels)), :, labels]
