"""What the mixture does differently for one label and for tags."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot


class MixtureSpace(ABC):
    centers: bool  # take the mean off keys and word logits; a softmax ignores it by itself, and a sigmoid does not

    @abstractmethod
    def label_rows(self, targets: Tensor, classes: int) -> Tensor:
        """Turn targets into [..., classes], true for each one's labels."""

    @abstractmethod
    def prior(self, counts: Tensor, examples: int) -> Tensor | float:
        """Return what the size of each class adds to its logit."""

    @abstractmethod
    def combine(self, head: Tensor, memory_logits: Tensor, outputs: list[list[int]]) -> Tensor:
        """Join the head's outputs and the memory's evidence into [batch, m, classes] logits."""

    @abstractmethod
    def relevance(self, labels: Tensor, others: Tensor) -> Tensor:
        """Say, in [batch, n], how much each example should be retrieved for each input."""

    @abstractmethod
    def balancing_weights(self, targets: np.ndarray) -> np.ndarray:
        """Return the factor of each row's loss under `balance_classes`, at a mean of 1."""


class _OneLabel(MixtureSpace):
    centers = False

    def label_rows(self, targets: Tensor, classes: int) -> Tensor:
        return one_hot(targets, classes).bool()

    def prior(self, counts: Tensor, examples: int) -> float:
        return 0.0

    def combine(self, head: Tensor, memory_logits: Tensor, outputs: list[list[int]]) -> Tensor:
        """Give a merged class the summed probability of its outputs.

        A class that the head never learned keeps the share that the memory alone gives it. The head divides the rest.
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
        return (labels[:, None] == others).float()

    def balancing_weights(self, targets: np.ndarray) -> np.ndarray:
        counts = np.bincount(targets)
        return len(targets) / (np.count_nonzero(counts) * counts[targets])


class _Tags(MixtureSpace):
    centers = True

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


def mixture_space(multi_label: bool) -> MixtureSpace:
    return _Tags() if multi_label else _OneLabel()
