"""From a readout's scores to predictions: corrections, the threshold, the flags and the evidence."""

import math
from dataclasses import replace

import numpy as np

from .interfaces import Encoded, Evidence, Reading
from .memory import Memory, text_digest
from .prediction import Neighbor, Prediction

# What a corrected text leaves to each other class; above zero, so that its logarithm is finite.
DOUBT = 1e-9
_RUNNER_UP_NEIGHBORS = 3


def answers(memory: Memory, encoded: Encoded, reading: Reading, *, apply_corrections: bool) -> list[Prediction]:
    labels, lowest_familiar = memory.labels, memory.calibration.familiarity_threshold
    predictions = []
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
        prediction = Prediction(
            label=None if is_blank or scores[best] < (memory.threshold or 0.0) else labels[best],
            score=scores[best],
            scores=dict(zip(labels, scores, strict=True)),
            best_label=labels[best],
            runner_up=labels[second],
            familiarity=None if math.isnan(familiarity) else familiarity,
            unfamiliar=correction is None and (is_far or bool(encoded.unknown_share[index] > 0.5)),
            truncated=bool(encoded.truncated[index]),
            blank=is_blank,
        )
        if reading.evidence is not None:
            parts = _parts(reading.evidence, index, best) if correction is None else {correction: (1.0, 1.0)}
            prediction = _explained(prediction, memory, reading.evidence, index, parts, second)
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


def _parts(evidence: Evidence, index: int, best: int) -> dict[int, tuple[float, float]]:
    """By row, the weight of each retrieved example and its vote for the class `best`."""
    columns = evidence.rows[index].tolist(), evidence.weights[index].tolist(), evidence.votes[index, :, best].tolist()
    return {row: (weight, vote) for row, weight, vote in zip(*columns, strict=True) if row >= 0}


def _explained(
    prediction: Prediction,
    memory: Memory,
    evidence: Evidence,
    index: int,
    parts: dict[int, tuple[float, float]],
    runner_up: int,
) -> Prediction:
    def neighbor(row: int) -> Neighbor:
        example, (weight, vote) = memory.examples[row], parts.get(row, (0.0, None))
        similarity = float(evidence.similarities[index, row])
        return Neighbor(example.id, example.text, example.labels[0], weight, vote, similarity, example.text_pair)

    if not parts:
        return prediction
    rivals = np.flatnonzero(memory.label_indices == runner_up)
    nearest = np.argsort(-evidence.closeness[index, rivals], kind="stable")[:_RUNNER_UP_NEIGHBORS]
    return replace(
        prediction,
        neighbors=[neighbor(row) for row in sorted(parts, key=lambda row: -parts[row][0])],
        runner_up_neighbors=[neighbor(row) for row in rivals[nearest].tolist()],
    )
