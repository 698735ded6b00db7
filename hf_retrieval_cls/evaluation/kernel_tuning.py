"""Choosing the kernel's two settings by leave-one-out."""

from dataclasses import replace
from itertools import product

import numpy as np

from ..core.focus import focused
from ..core.interfaces import Encoded
from ..core.kernel import Kernel
from ..core.memory import KernelSettings, Memory
from .held_out import BLOCK
from .held_out_tags import micro_f1_at

RIDGES, BALANCES = (0.1, 0.3, 1.0), (0.0, 0.25, 0.5, 0.75)
# The best of twelve would flatter the estimate, so the default gives way only to a lead of this many standard errors.
_CLEAR_LEAD = 2.0


def tuned_settings(kernel: Kernel, memory: Memory, encoded: Encoded, gold: np.ndarray) -> KernelSettings:
    """By the mean of accuracy and mean recall, so that neither large nor small classes decide alone; tags by F1."""
    answers: dict[tuple[float, float], list[np.ndarray]] = {pair: [] for pair in product(RIDGES, BALANCES)}
    for start in range(0, len(gold), BLOCK):
        block = focused(memory, encoded[start : start + BLOCK], without_own=True)
        found = kernel.retrieve(memory, block.keys, block.fingerprints)
        for ridge in RIDGES:
            weights = found.weights(ridge)
            for balance in BALANCES:
                logits = found.logits(weights, balance)
                answers[ridge, balance].append(logits.astype(np.float32) if memory.multi_label else logits.argmax(1))
    merit = _shares_of_f1 if memory.multi_label else _shares_of_accuracy
    merits = {pair: merit(np.concatenate(parts), gold) for pair, parts in answers.items()}
    default = memory.kernel.ridge, memory.kernel.balance
    gains = {pair: merits[pair] - merits.get(default, merits[pair]) for pair in merits}
    clear = [pair for pair, gain in gains.items() if gain.sum() > _CLEAR_LEAD * np.linalg.norm(gain)]
    ridge, balance = max(clear, key=lambda pair: gains[pair].sum(), default=default)
    return replace(memory.kernel, ridge=ridge, balance=balance)


def _shares_of_accuracy(predicted: np.ndarray, gold: np.ndarray) -> np.ndarray:
    counts = np.bincount(gold)
    return (predicted == gold) * (1 / len(gold) + 1 / (counts[gold] * np.count_nonzero(counts))) / 2


def _shares_of_f1(logits: np.ndarray, gold: np.ndarray) -> np.ndarray:
    """Each row's own F1, at the threshold that suits these settings."""
    thresholds = np.linspace(-4, 4, 81)
    predicted = logits >= thresholds[micro_f1_at(thresholds, logits, gold).argmax()]
    return 2 * (predicted & gold).sum(1) / np.maximum(1, predicted.sum(1) + gold.sum(1))
