"""From a readout's scores to predictions: corrections, the threshold and the flags."""

import math

import numpy as np

from .explanation import explained
from .interfaces import Encoded, Reading
from .memory import Memory, Threshold, text_digest
from .prediction import Prediction

# What a corrected text leaves to each other class; above zero, so that its logarithm is finite.
DOUBT = 1e-9


def answers(memory: Memory, encoded: Encoded, reading: Reading, *, apply_corrections: bool) -> list[Prediction]:
    labels, lowest_familiar = memory.labels, memory.calibration.familiarity_threshold
    threshold, predictions = memory.threshold or Threshold(0.0), []
    for index, scores in enumerate(reading.probabilities.tolist()):
        best, second = np.argsort(-reading.probabilities[index], kind="stable")[:2].tolist()
        familiarity = float(reading.familiarity[index])
        is_far = lowest_familiar is not None and familiarity < lowest_familiar
        is_blank = not encoded.texts[index]
        correction = _correction(memory, encoded, index) if apply_corrections else None
        if correction is not None:
            corrected_class = int(memory.label_indices[correction])
            best, second = corrected_class, second if best == corrected_class else best
            scores = [1.0 if position == best else DOUBT for position in range(len(labels))]
        unfamiliar = correction is None and (is_far or bool(encoded.unknown_share[index] > 0.5))
        abstains = is_blank or scores[best] < threshold.score or (unfamiliar and threshold.abstain_unfamiliar)
        prediction = Prediction(
            label=None if abstains else labels[best],
            score=scores[best],
            scores=dict(zip(labels, scores, strict=True)),
            best_label=labels[best],
            runner_up=labels[second],
            familiarity=None if math.isnan(familiarity) else familiarity,
            unfamiliar=unfamiliar,
            truncated=bool(encoded.truncated[index]),
            blank=is_blank,
        )
        if reading.evidence is not None:
            prediction = explained(prediction, memory, reading.evidence, index, (best, second), correction)
        predictions.append(prediction)
    return predictions


def _correction(memory: Memory, encoded: Encoded, index: int) -> int | None:
    """The row of this very text's latest correction."""
    if not memory.corrections:
        return None
    row = memory.corrected_rows.get(text_digest(encoded.texts[index], encoded.text_pairs[index]))
    if row is None and encoded.complete[index]:
        return memory.corrected_rows.get(int(encoded.fingerprints[index]))
    return row
