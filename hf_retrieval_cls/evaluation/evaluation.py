"""Measuring a model on labelled rows."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import precision_recall_fscore_support

from ..data.examples import Examples, examples_for, targets_of
from ..data.sources import DataSource
from ..data.table import read_options
from ..inference.classifier import Classifier, Model
from ..inference.prediction import Prediction
from ..memory.labels import ClassIndex, Label, class_indices
from ..support.errors import UsageError, logger, quote_values
from ..support.formats import JsonObject
from .outcomes import LabelOutcomes, Outcomes, TagOutcomes, threshold_of
from .thresholds import check_target


def evaluate_model(
    model: Model,
    data: DataSource,
    *,
    target_precision: float | None = None,
    report: str | PathLike | None = None,
    progress: bool = False,
    **reading: object,
) -> dict[str, Any]:
    """Measure a model on labelled rows. Rows that it has seen are counted apart, and never set a threshold.

    Args:
        model: The model.
        data: The rows, in any form that `read_examples` reads.
        target_precision: Also find the lowest threshold that gives this precision, such as 0.95.
        report: An HTML page to write as well.
        progress: Show a bar on a terminal.
        **reading: The options of `read_examples`.

    Returns:
        What `retrieval-cls evaluate --json` prints: `accuracy`, `macro_f1`, `ece`, `unseen`, `classes` and more.

    Example:
        >>> evaluate_model(model, [{"text": "I was charged twice", "label": "Billing"}])["seen_rows"]
        1
    """
    check_target(target_precision)
    classifier = model.classifier
    examples = examples_for(classifier.store.memory.multi_label, data, read_options(reading), split="test")
    scored = score_examples(classifier, examples, progress)
    unseen = scored.unseen
    outcomes = scored.outcomes
    result = summary(scored)
    threshold = classifier.store.memory.threshold
    answered = ~scored.unfamiliar if threshold and threshold.abstain_unfamiliar else np.ones_like(unseen)
    if result["seen_rows"]:
        logger.warning(
            "%s: %d of %d rows were used in training or are in the memory, so they are not held out. Thresholds and "
            "the figures marked 'unseen' leave them out.",
            *(scored.examples.name, result["seen_rows"], len(unseen)),
        )
    if threshold is not None and unseen.any():
        kept = unseen & answered & (outcomes.scores >= classifier.store.memory.least_score)
        result["saved_threshold"] = {
            "threshold": classifier.threshold,
            "stale": classifier.threshold_is_stale,
            "precision": float((outcomes.wrong_scores[kept] < classifier.store.memory.least_score).mean())
            if kept.any()
            else None,
            "coverage": float(kept.sum() / unseen.sum()),
        }
    if target_precision is not None:
        result["target"] = threshold_of(outcomes.take(unseen), target_precision, answered[unseen])
    if report is not None:
        from .report import write_report

        write_report(Path(report), model, scored, result, lambda row: classifier.store.memory)
    return result


def record_results(model: Model, result: dict[str, Any], note: str | None = None) -> None:
    """Keep the figures of the unseen rows for the model card."""
    if result["unseen"]:
        results = {**result["unseen"], "data": result["data"], "note": note}
        model.classifier.store.annotate(
            lambda memory: memory.with_report(results={**results, "edits": memory.revision})
        )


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
                f"{examples.name} has the labels {quote_values(unknown)}, and the model has none of them. "
                f"Use its classes: {quote_values(classifier.labels)}."
            )
        logger.warning(
            "%s: the model has no class %s; those rows count as mistakes.", examples.name, quote_values(unknown)
        )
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
