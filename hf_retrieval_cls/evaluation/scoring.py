"""A model's predictions beside the labels of the same rows."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.metrics import precision_recall_fscore_support

from ..core.classifier import Classifier
from ..core.errors import UsageError, listed, logger
from ..core.formats import JsonObject
from ..core.labels import ClassIndex, Label, class_indices
from ..core.prediction import Prediction
from ..data.examples import Examples
from ..data.targets import targets_of
from .outcomes import LabelOutcomes, Outcomes, TagOutcomes


@dataclass(frozen=True)
class Scored:
    examples: Examples
    classes: list[Label]  # the model's, then any that only the data has
    outcomes: Outcomes
    truncated: np.ndarray
    unfamiliar: np.ndarray
    unseen: np.ndarray  # false for rows that shaped the model or are in its memory


def score_examples(classifier: Classifier, examples: Examples, progress: bool) -> Scored:
    known = ClassIndex(classifier.labels)
    if unknown := [label for label in examples.classes if known.find(label) is None]:
        if len(unknown) == len(examples.classes):
            raise UsageError(
                f"{examples.name} has the labels {listed(unknown)}, and the model has none of them. "
                f"Use its classes: {listed(classifier.labels)}."
            )
        logger.warning("%s: the model has no class %s; those rows count as mistakes.", examples.name, listed(unknown))
    classes = [*classifier.labels, *unknown]
    predictions = classifier.predict(examples.texts, examples.text_pairs, progress=progress)
    seen = classifier.store.memory.has_seen(classifier.encoder.fingerprints(examples.texts, examples.text_pairs))
    return Scored(
        examples=examples,
        classes=classes,
        outcomes=_outcomes(classes, examples, predictions),
        truncated=np.array([prediction.truncated for prediction in predictions]),
        unfamiliar=np.array([prediction.unfamiliar for prediction in predictions]),
        unseen=~seen,
    )


def _outcomes(classes: list[Label], examples: Examples, predictions: list[Prediction]) -> Outcomes:
    gold = targets_of(classes, examples)
    if examples.multi_label:
        given = np.array([[label in found.labels for label in classes] for found in predictions])
        return TagOutcomes(
            gold, given, np.array([[found.scores.get(label, 0.0) for label in classes] for found in predictions])
        )
    predicted = class_indices([found.best_label for found in predictions], classes, examples.name)
    return LabelOutcomes(gold, np.array(predicted), np.array([found.score for found in predictions]))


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
    return {"rows": int(rows.sum()), **scored.outcomes.take(rows).figures()}


def _per_class(scored: Scored) -> list[JsonObject]:
    columns = precision_recall_fscore_support(
        scored.outcomes.gold, scored.outcomes.predicted, labels=range(len(scored.classes)), zero_division=0
    )
    return [
        {"label": label, "rows": int(rows), "precision": float(precision), "recall": float(recall), "f1": float(f1)}
        for label, precision, recall, f1, rows in zip(scored.classes, *columns, strict=True)
    ]
