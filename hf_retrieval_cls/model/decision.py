"""The mixture's outcome for a batch: its neighbors and their votes."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ..core.memory import Calibration
from .objectives import mixture

UNCALIBRATED = Calibration()


@dataclass(frozen=True)
class Decision:
    rows: Tensor  # [batch, m] memory rows; -1 where there is no neighbor
    log_weights: Tensor  # [batch, m] log P(z_j | x)
    neighbor_logits: Tensor  # [batch, m, classes], before calibration
    scores: Tensor  # [batch, n] the retriever's scores
    cosines: Tensor  # [batch, n]
    familiarity: Tensor  # [batch]
    multi_label: bool
    corrected: Tensor | None = None  # [batch] true where a correction of this very text decided

    @staticmethod
    def of_logits(logits: Tensor, multi_label: bool) -> "Decision":
        """[batch, classes] from another readout, as a mixture of one vote."""
        zeros = logits.new_zeros(len(logits), 1)
        return Decision(
            (zeros - 1).long(), zeros, logits[:, None], zeros[:, :0], zeros[:, :0], zeros[:, 0], multi_label
        )

    def neighbor_log_probabilities(self, calibration: Calibration) -> Tensor:
        logits = self._calibrated(calibration)
        return logsigmoid(logits) if self.multi_label else logits.log_softmax(-1)

    def log_probabilities(self, calibration: Calibration) -> Tensor:
        return mixture(self.log_weights, self.neighbor_log_probabilities(calibration))

    def output_logits(self, calibration: Calibration) -> Tensor:
        """What the pipeline's softmax, or for tags its sigmoid, turns into the probabilities."""
        if not self.multi_label:
            return self.log_probabilities(calibration)
        return self.log_probabilities(calibration) - mixture(
            self.log_weights, logsigmoid(-self._calibrated(calibration))
        )

    def gold_log_probabilities(self, labels: Tensor, calibration: Calibration = UNCALIBRATED) -> Tensor:
        """[batch, m] log P(gold | x, z_j). Given a neighbor, each tag is a choice of its own."""
        if self.multi_label:
            return logsigmoid(self._calibrated(calibration) * (2 * labels[:, None] - 1)).sum(-1)
        return self.neighbor_log_probabilities(calibration)[torch.arange(len(labels)), :, labels]

    def _calibrated(self, calibration: Calibration) -> Tensor:
        logits = self.neighbor_logits / calibration.temperature + calibration.offset
        if self.corrected is None:
            return logits
        return torch.where(self.corrected[:, None, None], self.neighbor_logits, logits)
