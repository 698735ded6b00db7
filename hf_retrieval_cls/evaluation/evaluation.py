"""Measuring a model on labelled rows."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import precision_recall_fscore_support

from ..core.errors import UsageError, logger, shown
from ..data.examples import load_examples
from ..data.options import read_options
from ..data.sources import DataSource
from ..model.modeling import EncoderForRetrievalAugmentedClassification
from .metrics import classification_metrics
from .scoring import Scored, score_examples
from .trust import calibration_error, find_threshold


def evaluate_model(
    model: EncoderForRetrievalAugmentedClassification,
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
    scored = score_examples(model, load_examples(data, read_options(reading), split="test"), progress)
    unseen, correct = scored.unseen, scored.correct
    result: dict[str, Any] = {
        "data": Path(scored.examples.name).name,
        **_figures(scored, np.ones_like(unseen)),
        "seen_rows": int((~unseen).sum()),
        "unseen": _figures(scored, unseen) if unseen.any() else None,
        "truncated_rows": sum(prediction.truncated for prediction in scored.predictions),
        "unfamiliar_rows": sum(prediction.unfamiliar for prediction in scored.predictions),
        "classes": _per_class(scored),
    }
    if result["seen_rows"]:
        logger.warning(
            "%s: %d of %d rows were used in training or are in the memory, so they are not held out. Thresholds and "
            "the figures marked 'unseen' leave them out.",
            *(scored.examples.name, result["seen_rows"], len(unseen)),
        )
    if model.threshold is not None and unseen.any():
        kept = unseen & (scored.scores >= model.threshold)
        result["saved_threshold"] = {
            "threshold": model.threshold,
            "precision": float(correct[kept].mean()) if kept.any() else None,
            "coverage": float(kept.sum() / unseen.sum()),
        }
    if target_precision is not None:
        result["target"] = find_threshold(scored.scores[unseen], correct[unseen], target_precision)
    if report is not None:
        from .html_report import write_report

        write_report(Path(report), model, scored, result)
    return result


def check_target(target_precision: float | None) -> None:
    if target_precision is not None and not 0 < target_precision < 1:
        raise UsageError(
            f"target_precision={shown(target_precision)} is not valid. Give a fraction under 1, like 0.95."
        )


def record_results(
    model: EncoderForRetrievalAugmentedClassification, result: dict[str, Any], note: str | None = None
) -> None:
    """Keep the figures of the unseen rows for the model card."""
    if result["unseen"]:
        results = {**result["unseen"], "data": result["data"], "note": note}
        model.parts.store.annotate(lambda memory: memory.with_report(results={**results, "edits": memory.revision}))


def _figures(scored: Scored, rows: np.ndarray) -> dict[str, Any]:
    return {
        "rows": int(rows.sum()),
        **classification_metrics(scored.predicted[rows], scored.gold[rows]),
        "ece": calibration_error(scored.scores[rows], scored.correct[rows]),
    }


def _per_class(scored: Scored) -> list[dict[str, Any]]:
    columns = precision_recall_fscore_support(
        scored.gold, scored.predicted, labels=range(len(scored.classes)), zero_division=0
    )
    return [
        {"label": label, "rows": int(rows), "precision": float(precision), "recall": float(recall), "f1": float(f1)}
        for label, precision, recall, f1, rows in zip(scored.classes, *columns, strict=True)
    ]
