"""A model's predictions beside the labels of the same rows."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.metrics import precision_recall_fscore_support

from ..core.errors import UsageError, listed, logger
from ..core.formats import JsonObject
from ..core.labels import ClassIndex, Label
from ..data.examples import Examples
from ..model.modeling import EncoderForRetrievalAugmentedClassification
from .metrics import classification_metrics
from .trust import calibration_error


@dataclass(frozen=True)
class Scored:
    examples: Examples
    classes: list[Label]  # the model's, then any that only the data has
    gold: np.ndarray
    predicted: np.ndarray
    scores: np.ndarray
    truncated: np.ndarray
    unfamiliar: np.ndarray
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
        classes=classes,
        gold=np.array([index.find(label) for label in examples.labels]),
        predicted=np.array([index.find(prediction.best_label) for prediction in predictions]),
        scores=np.array([prediction.score for prediction in predictions]),
        truncated=np.array([prediction.truncated for prediction in predictions]),
        unfamiliar=np.array([prediction.unfamiliar for prediction in predictions]),
        unseen=~seen,
    )


def summary(scored: Scored) -> JsonObject:
    unseen = scored.unseen
    return {
        "data": Path(scored.examples.name).name,
        **_figures(scored, np.ones_like(unseen)),
        "seen_rows": int((~unseen).sum()),
        "unseen": _figures(scored, unseen) if unseen.any() else None,
        "truncated_rows": int(scored.truncated.sum()),
        "unfamiliar_rows": int(scored.unfamiliar.sum()),
        "classes": _per_class(scored),
    }


def _figures(scored: Scored, rows: np.ndarray) -> JsonObject:
    return {
        "rows": int(rows.sum()),
        **classification_metrics(scored.predicted[rows], scored.gold[rows]),
        "ece": calibration_error(scored.scores[rows], scored.correct[rows]),
    }


def _per_class(scored: Scored) -> list[JsonObject]:
    columns = precision_recall_fscore_support(
        scored.gold, scored.predicted, labels=range(len(scored.classes)), zero_division=0
    )
    return [
        {"label": label, "rows": int(rows), "precision": float(precision), "recall": float(recall), "f1": float(f1)}
        for label, precision, recall, f1, rows in zip(scored.classes, *columns, strict=True)
    ]
