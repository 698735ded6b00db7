"""The mixture's outcome for a batch: its neighbors and their votes."""

import math
import unicodedata
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ..inference.readout import IMPOSSIBLE
from ..inference.scorer import DOUBT
from ..memory.memory import Calibration, Example
from ..tokens.layout import Input
from ..tokens.segmenter import Segmenter
from .memory_module import MemoryTensors
from .mixture.objectives import mixture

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


def with_corrections(decision: Decision, tensors: MemoryTensors, inputs: list[Input], segmenter: Segmenter) -> Decision:
    """Where the tokens spell a text that was added or relabelled, its latest correction takes all the weight."""
    memory = tensors.memory
    device = decision.rows.device
    if not memory.corrections:
        return decision
    candidates = torch.tensor(memory.corrections, device=device)
    matches = (
        candidates.new_tensor([one.whole.fingerprint() for one in inputs])[:, None] == tensors.fingerprints[candidates]
    )
    matches &= matches.new_tensor([one.complete for one in inputs])[:, None]
    found = [-1] * len(matches)
    for index, candidate in matches.nonzero().tolist():
        if _is_spelled_out(memory.examples[memory.corrections[candidate]], segmenter):
            found[index] = memory.corrections[candidate]
    row = torch.tensor(found, device=device)
    corrected = row >= 0
    first = torch.arange(decision.rows.shape[1], device=device) == 0
    vote = torch.where(tensors.label_rows(row), -1.0 if memory.multi_label else 0.0, 1.0) * math.log(DOUBT)
    return replace(
        decision,
        rows=torch.where(corrected[:, None], torch.where(first, row[:, None], -1), decision.rows),
        log_weights=torch.where(corrected[:, None], torch.where(first, 0.0, IMPOSSIBLE), decision.log_weights),
        neighbor_logits=torch.where(corrected[:, None, None], vote[:, None], decision.neighbor_logits),
        corrected=corrected,
    )


def _is_spelled_out(example: Example, segmenter: Segmenter) -> bool:
    """Whether its tokens keep all but case and spacing. Some tokenizers drop accents and tone marks."""
    texts = [text for text in (example.text, example.text_pair) if text]
    return list(map(_letters, segmenter.decode(segmenter.token_ids(texts)))) == list(map(_letters, texts))


def _letters(text: str) -> str:
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())
