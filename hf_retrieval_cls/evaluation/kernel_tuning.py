"""Choosing the kernel's two settings by leave-one-out."""

from dataclasses import replace
from itertools import product

import numpy as np

from ..core.interfaces import Encoded
from ..core.kernel import Kernel
from ..core.memory import KernelSettings, Memory
from .held_out import BLOCK

RIDGES, BALANCES = (0.1, 0.3, 1.0), (0.0, 0.25, 0.5, 0.75)
# The best of twelve would flatter the estimate, so the default gives way only to a lead of this many standard errors.
_CLEAR_LEAD = 2.0


def tuned_settings(kernel: Kernel, memory: Memory, encoded: Encoded, gold: np.ndarray) -> KernelSettings:
    """By the mean of accuracy and mean recall, so that neither large nor small classes decide alone."""
    right: dict[tuple[float, float], list[np.ndarray]] = {pair: [] for pair in product(RIDGES, BALANCES)}
    for start in range(0, len(gold), BLOCK):
        block = slice(start, start + BLOCK)
        found = kernel.retrieve(memory, encoded.keys[block], encoded.fingerprints[block])
        for ridge in RIDGES:
            weights = found.weights(ridge)
            for balance in BALANCES:
                predicted = found.class_scores(found.contributions(weights, balance)).argmax(1)
                right[ridge, balance].append(predicted == gold[block])
    counts = np.bincount(gold)
    shares = (1 / len(gold) + 1 / (counts[gold] * np.count_nonzero(counts))) / 2
    default = KernelSettings().ridge, KernelSettings().balance
    gains = {pair: shares * (1.0 * np.concatenate(right[pair]) - np.concatenate(right[default])) for pair in right}
    clear = [pair for pair, gain in gains.items() if gain.sum() > _CLEAR_LEAD * np.linalg.norm(gain)]
    ridge, balance = max(clear, key=lambda pair: gains[pair].sum(), default=default)
    return replace(memory.kernel, ridge=ridge, balance=balance)
