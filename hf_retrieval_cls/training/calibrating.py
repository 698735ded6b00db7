"""The rows that measure a run, and what they set: the readout's settings, the calibration and the estimate."""

from dataclasses import replace

import numpy as np

from ..data.examples import Examples, targets_of
from ..encoding.processes import encode_across_processes
from ..evaluation.estimate import (
    LEAST_CHECKS,
    LEAST_ROWS,
    Sample,
    Unseen,
    counted_checks,
    distinct_sample,
    measure,
    with_figures,
)
from ..evaluation.held_out import held_out_blocks, held_out_type, was_shaped_by
from ..inference.readouts import Setting
from ..inference.scorer import Parts, Scorer
from ..memory.memory import KernelSettings
from ..memory.rows import Encoded
from ..support import logger
from .plan import TrainingPlan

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
    # On checks, the settings would be chosen for how much they favour "none of these", which is its offset's job.
    if unseen.on == "examples" or store.memory.none_label is None:
        kernel = _tuned_kernel(parts.scorer(), unseen)
        store.annotate(lambda memory: replace(memory, kernel=kernel))
    sample = measure(parts.readout, store.memory, unseen, method)
    store.annotate(lambda memory: with_figures(memory, sample))
    return sample


def warn_uncalibrated() -> None:
    logger.warning(
        f"Scores are not calibrated, and `unfamiliar` is off: that takes {LEAST_ROWS} unseen rows. Give more examples, "
        "checks or an evaluation file."
    )


def _tuned_kernel(scorer: Scorer, unseen: Unseen) -> KernelSettings:
    """Keep the memory's ridge and balance, unless another setting is clearly better on these rows."""
    kernel = scorer.memory.kernel
    kind = held_out_type(scorer.memory.multi_label)
    reduced: dict[Setting, list[np.ndarray]] = {}
    for setting, logits in scorer.readout.trials(scorer.memory, held_out_blocks(scorer, unseen.encoded)):
        reduced.setdefault(setting, []).append(kind.reduce(logits))
    merits = {setting: kind.merits(np.concatenate(blocks), unseen.gold) for setting, blocks in reduced.items()}

    default = (kernel.ridge, kernel.balance)
    gains = {setting: merit - merits.get(default, merit) for setting, merit in merits.items()}
    clear = [setting for setting, gain in gains.items() if gain.sum() > _CLEAR_LEAD * np.linalg.norm(gain)]
    ridge, balance = max(clear, key=lambda setting: gains[setting].sum(), default=default)
    return replace(kernel, ridge=ridge, balance=balance)
