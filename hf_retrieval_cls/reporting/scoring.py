"""A model's predictions beside the labels of the same rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..data.examples import Examples
from ..model.errors import UsageError, listed, logger
from ..model.inference import Prediction, fingerprints
from ..model.labels import Label, label_key


@dataclass(frozen=True)
class Scored:
    examples: Examples
    predictions: list[Prediction]
    classes: list[Label]  # the model's, then any that only the data has
    gold: np.ndarray
    predicted: np.ndarray
    scores: np.ndarray
    unseen: np.ndarray  # false for rows that the model trained on or has in its memory

    @property
    def correct(self) -> np.ndarray:
        return self.gold == self.predicted


def score_examples(model: Any, examples: Examples, progress: bool) -> Scored:
    classes = {label_key(label): label for label in model.labels}
    if unknown := [label for label in examples.classes if label_key(label) not in classes]:
        if len(unknown) == len(examples.classes):
            raise UsageError(
                f"{examples.name} has the labels {listed(unknown)}, and the model has none of them. "
                f"Use its classes: {listed(model.labels)}."
            )
        logger.warning("%s: the model has no class %s; those rows count as mistakes.", examples.name, listed(unknown))
        classes |= {label_key(label): label for label in unknown}
    index = {key: position for position, key in enumerate(classes)}
    predictions = model.predict(examples.texts, examples.text_pairs, progress=progress)
    state = model._state()
    seen = torch.isin(
        fingerprints(model, examples.texts, examples.text_pairs), torch.cat([state.trained, state.fingerprints])
    )
    return Scored(
        examples=examples,
        predictions=predictions,
        classes=list(classes.values()),
        gold=np.array([index[label_key(label)] for label in examples.labels]),
        predicted=np.array([index[label_key(prediction.best_label)] for prediction in predictions]),
        scores=np.array([prediction.score for prediction in predictions]),
        unseen=~seen.numpy(),
    )
