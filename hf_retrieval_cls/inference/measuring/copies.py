"""Measuring a copy of a model whose keys have lost a view, beside the model itself."""

from dataclasses import replace

import numpy as np

from ...memory.memory import Memory
from ..readout import Readout
from .estimate import (
    distinct_sample,
    measuring_sample,
    sample_of_rows,
    wanted_precision,
    with_figures,
    with_thresholds,
)
from .wording import describe_miss


def measured_copy(readout: Readout, original: Memory, copy: Memory) -> tuple[Memory, str]:
    """Calibrate the copy and set its thresholds where rows allow that. Also say in words how it differs."""
    sample = measuring_sample(readout, copy)
    if sample is None:
        return copy, _describe_agreement(readout, original, copy)

    held = sample.as_answered
    before = sample_of_rows(readout, original, np.sort(held.rows), sample.on).as_answered
    copy = with_figures(copy, sample, calibrates=bool(original.calibration.rows))
    copy, _ = with_thresholds(copy, sample, wanted_precision(original), copy.abstains_on_unfamiliar)
    old = before.outcomes(original.calibration).metrics()[copy.space.figure]
    new = held.outcomes(copy.calibration).metrics()[copy.space.figure]
    effect = (
        f"It was measured again: on {len(held):,} {sample.on} its {copy.space.figure_title} is {new:.1%}, against "
        f"{old:.1%} with the words."
    )
    return copy, f"{effect} {describe_miss(copy) or ''}".strip()


def _describe_agreement(readout: Readout, original: Memory, copy: Memory) -> str:
    stale = "Too few rows are new to the encoder to measure it again, so its figures are marked as stale."
    own = np.flatnonzero([example.kind == "example" for example in copy.examples])
    rows = distinct_sample(own, copy.rows.fingerprints)
    if len(rows) < 2:
        return stale
    # Fingerprints decide which rows are hidden beside a text's own, which must be the same for both.
    copy = replace(copy, rows=copy.rows.with_arrays(fingerprints=original.rows.fingerprints))
    old, new = (
        sample_of_rows(readout, memory, rows, "examples").held.outcomes(memory.calibration)
        for memory in (original, copy)
    )
    changed = sum(old.predicted_classes(row) != new.predicted_classes(row) for row in range(len(rows)))
    return f"Of {len(rows):,} examples, each scored without itself, {changed:,} get another answer. {stale}"
