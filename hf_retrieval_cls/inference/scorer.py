"""From a readout's scores to predictions: corrections, the threshold and the flags."""

import math

import numpy as np

from ..memory.memory import Memory, Threshold, text_digest
from .explanation import Explainer
from .prediction import Prediction
from .readout import Encoded, Reading

# What a corrected text leaves to each other class; above zero, so that its logarithm is finite.
DOUBT = 1e-9


def answers(
    memory: Memory, encoded: Encoded, reading: Reading, *, apply_corrections: bool, at_least_one: bool | None = None
) -> list[Prediction]:
    labels = memory.labels
    lowest_familiar = memory.calibration.familiarity_threshold
    predictions = []
    threshold = memory.threshold or Threshold(0.0)
    if at_least_one is None:
        at_least_one = memory.is_always_tagged and not threshold.score
    for index, probabilities in enumerate(reading.probabilities):
        order = np.argsort(-probabilities, kind="stable")
        correction = _correction(memory, encoded, index) if apply_corrections else None
        if correction is not None:
            is_given = np.array([label in memory.examples[correction].labels for label in labels])
            probabilities = np.where(is_given, 1.0, DOUBT)
            order = order[np.argsort(~is_given[order], kind="stable")]
        (best, second) = order[:2].tolist()
        scores = probabilities.tolist()
        familiarity = float(reading.familiarity[index])
        chunks = encoded.chunks[index]
        text = encoded.texts[index]
        is_far = lowest_familiar is not None and familiarity < lowest_familiar
        unfamiliar = correction is None and (is_far or bool(encoded.unknown_share[index] > 0.5))
        count = int((probabilities >= memory.least_score).sum())
        if not text or (unfamiliar and threshold.abstain_unfamiliar):
            count = 0
        elif not memory.multi_label:
            count = min(count, 1)
        elif at_least_one and correction is None:
            count = max(count, 1)
        given = order[:count].tolist()
        prediction = Prediction(
            label=labels[best] if given else None,
            labels=[labels[position] for position in given],
            score=scores[best],
            scores=dict(zip(labels, scores, strict=True)),
            best_label=labels[best],
            runner_up=labels[second],
            familiarity=None if math.isnan(familiarity) else familiarity,
            unfamiliar=unfamiliar,
            truncated=bool(encoded.truncated[index]),
            blank=not text,
            passage=chunks.passage(text) if chunks else None,
        )
        if reading.evidence is not None:
            prediction = Explainer(memory, reading.evidence, index, correction).explained(
                prediction, best, second, given
            )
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
