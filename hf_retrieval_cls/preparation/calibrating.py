"""The rows that measure a run, and what they choose: the readout's settings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..data.examples import Examples, targets_of
from ..inference.measuring.estimate import (
    LEAST_CHECKS,
    LEAST_ROWS,
    Sample,
    Unseen,
    counted_checks,
    distinct_sample,
    measure,
    with_figures,
)
from ..inference.measuring.held_out import HeldOut, held_out_blocks, held_out_type, was_shaped_by
from ..inference.parts import Parts
from ..inference.readout import Setting
from ..memory.rows import Encoded
from ..support.log import logger
from .plan import TrainingPlan
from .processes import encode_across_processes

# The best of a dozen settings would flatter the estimate, so the default gives way only to this many standard errors.
_CLEAR_LEAD = 2.0


def measuring_rows(parts: Parts, plan: TrainingPlan) -> Unseen:
    if not plan.on_checks:
        return unseen_rows(parts, plan.calibration)
    memory = parts.store.memory
    rows = counted_checks(memory)
    return Unseen.in_memory(memory, rows, "checks" if len(rows) >= LEAST_CHECKS else "examples")


def unseen_rows(parts: Parts, examples: Examples) -> Unseen:
    memory = parts.store.memory
    fingerprints = parts.fingerprints(examples.texts, examples.text_pairs)
    is_shaping = was_shaped_by(memory, fingerprints)
    if is_shaping.any():
        logger.warning(
            f"{examples.name}: {is_shaping.sum()} rows were trained on or guided a choice, "
            "so calibration leaves them out."
        )
    rows = distinct_sample(np.flatnonzero(~is_shaping), fingerprints)
    sample = examples.select(rows.tolist())
    known = Encoded.of_rows(memory.rows)
    encoded = encode_across_processes(parts.encoder, sample.texts, sample.text_pairs, False, known)
    return Unseen(rows, encoded, targets_of(memory.labels, sample))


def calibrate(parts: Parts, unseen: Unseen, method: str) -> Sample | None:
    """Set the readout's settings, the calibration and the estimate by these rows, unless they are too few."""
    if len(unseen.rows) < LEAST_ROWS:
        return None
    store = parts.store
    scorer = parts.scorer()
    # On checks, the settings would be chosen for how much they favour "none of these", which is its offset's job.
    if unseen.on == "examples" or scorer.memory.none_label is None:
        judge = _ClearLead(held_out_type(scorer.memory.multi_label), unseen.gold)
        tuned = parts.readout.tuned(scorer.memory, held_out_blocks(scorer, unseen.encoded), judge)
        store.annotate(lambda memory: replace(tuned, rows=memory.rows))  # the scorer's memory may lack some rows
    sample = measure(parts.readout, store.memory, unseen, method)
    store.annotate(lambda memory: with_figures(memory, sample))
    return sample


def warn_uncalibrated() -> None:
    logger.warning(
        "Scores are not calibrated, and `unfamiliar` is off: that takes %d unseen rows. Give more examples, checks or "
        "an evaluation file.",
        LEAST_ROWS,
    )


@dataclass(frozen=True)
class _ClearLead:
    """The `Judge` that keeps the default unless another setting is clearly better."""

    kind: type[HeldOut]
    gold: np.ndarray

    def reduce(self, logits: np.ndarray) -> np.ndarray:
        return self.kind.reduce(logits)

    def best(self, reduced: Mapping[Setting, list[np.ndarray]], default: Setting) -> Setting:
        merits = {setting: self.kind.merits(np.concatenate(blocks), self.gold) for setting, blocks in reduced.items()}
        gains = {setting: merit - merits.get(default, merit) for setting, merit in merits.items()}
        clear = [setting for setting, gain in gains.items() if gain.sum() > _CLEAR_LEAD * np.linalg.norm(gain)]
        return max(clear, key=lambda setting: gains[setting].sum(), default=default)
