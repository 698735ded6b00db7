"""Measuring a model on labelled rows."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ..core.classifier import Model
from ..core.errors import logger
from ..data.examples import examples_for
from ..data.options import read_options
from ..data.sources import DataSource
from .outcomes import threshold_of
from .scoring import score_examples, summary
from .trust import check_target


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
    unseen, outcomes = scored.unseen, scored.outcomes
    result, threshold = summary(scored), classifier.store.memory.threshold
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
        from .html_report import write_report

        write_report(Path(report), model, scored, result, lambda row: classifier.store.memory)
    return result


def record_results(model: Model, result: dict[str, Any], note: str | None = None) -> None:
    """Keep the figures of the unseen rows for the model card."""
    if result["unseen"]:
        results = {**result["unseen"], "data": result["data"], "note": note}
        model.classifier.store.annotate(
            lambda memory: memory.with_report(results={**results, "edits": memory.revision})
        )
