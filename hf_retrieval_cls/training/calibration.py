"""Measuring and calibrating a model on rows that have not shaped it."""

from dataclasses import dataclass, replace

import numpy as np

from ..core.errors import logger
from ..core.interfaces import Encoded
from ..core.kernel import Kernel
from ..data.examples import Examples
from ..data.targets import targets_of
from ..evaluation.estimate import LEAST_ROWS, sample_of, with_estimate
from ..evaluation.held_out import HeldOut, calibration_of, score_held_out
from ..evaluation.kernel_tuning import tuned_settings
from ..model.network import Parts
from .keys import encode_across_processes


@dataclass(frozen=True)
class Unseen:
    """Labelled rows that can measure a model."""

    rows: np.ndarray  # in the examples that they were taken from
    encoded: Encoded
    gold: np.ndarray


def unseen_rows(parts: Parts, examples: Examples) -> Unseen:
    memory = parts.store.memory
    fingerprints = parts.encoder.segmenter.fingerprints(examples.texts, examples.text_pairs)
    unseen = np.flatnonzero(~memory.was_shaped_by(fingerprints))
    if len(unseen) < len(examples):
        logger.warning(
            "%s: %d rows were trained on or guided a choice, so calibration leaves them out.",
            *(examples.name, len(examples) - len(unseen)),
        )
    rows = sample_of(unseen)
    sample = examples.select(rows.tolist())
    encoded = encode_across_processes(
        parts.encoder, sample.texts, sample.text_pairs, False, Encoded.of_rows(memory.rows)
    )
    return Unseen(rows, encoded, targets_of(memory.labels, sample))


def measure(parts: Parts, unseen: Unseen) -> HeldOut | None:
    """Their scores, after they have set the kernel's settings. None if they are too few."""
    if len(unseen.rows) < LEAST_ROWS:
        logger.warning(
            "Scores are not calibrated, and `unfamiliar` is off: that takes %d unseen rows. Give an evaluation file.",
            LEAST_ROWS,
        )
        return None
    if isinstance(parts.readout, Kernel):
        settings = tuned_settings(parts.readout, parts.store.memory, unseen.encoded, unseen.gold)
        parts.store.annotate(lambda memory: replace(memory, kernel=settings))
    return score_held_out(parts.readout, parts.store.memory, unseen.encoded, unseen.gold, unseen.rows)


def calibrate(parts: Parts, held: HeldOut, method: str, *, is_estimate: bool = True) -> None:
    """`method` is how these scores came about."""
    calibration = calibration_of(held, parts.mixture.config.readout)
    parts.store.annotate(lambda memory: replace(memory, calibration=calibration).with_report(calibrated_by=method))
    if is_estimate:
        parts.store.annotate(lambda memory: with_estimate(memory, held, method, calibration))
