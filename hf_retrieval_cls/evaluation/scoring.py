"""A model's predictions beside the labels of the same rows."""

from dataclasses import dataclass

import numpy as np

from ..core.errors import UsageError, listed, logger
from ..core.labels import ClassIndex, Label
from ..core.prediction import Prediction
from ..data.examples import Examples
from ..model.modeling import EncoderForRetrievalAugmentedClassification


@dataclass(frozen=True)
class Scored:
    examples: Examples
    predictions: list[Prediction]
    classes: list[Label]  # the model's, then any that only the data has
    gold: np.ndarray
    predicted: np.ndarray
    scores: np.ndarray
    unseen: np.ndarray  # false for rows that shaped the model or are in its memory

    @property
    def correct(self) -> np.ndarray:
        return self.gold == self.predicted


def score_examples(model: EncoderForRetrievalAugmentedClassification, examples: Examples, progress: bool) -> Scored:
    known = ClassIndex(model.labels)
    if unknown := [label for label in examples.classes if known.find(label) is None]:
        if len(unknown) == len(examples.classes):
            raise UsageError(
                f"{examples.name} has the labels {listed(unknown)}, and the model has none of them. "
                f"Use its classes: {listed(model.labels)}."
            )
        logger.warning("%s: the model has no class %s; those rows count as mistakes.", examples.name, listed(unknown))
    classes = [*model.labels, *unknown]
    index, parts = ClassIndex(classes), model.parts
    predictions = model.predict(examples.texts, examples.text_pairs, progress=progress)
    seen = parts.store.memory.has_seen(parts.encoder.segmenter.fingerprints(examples.texts, examples.text_pairs))
    return Scored(
        examples=examples,
        predictions=predictions,
        classes=classes,
        gold=np.array([index.find(label) for label in examples.labels]),
        predicted=np.array([index.find(prediction.best_label) for prediction in predictions]),
        scores=np.array([prediction.score for prediction in predictions]),
        unseen=~seen,
    )
