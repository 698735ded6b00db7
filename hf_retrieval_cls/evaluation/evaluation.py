"""Measuring a model on labelled rows: the figures, and the page that shows them."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Literal, NotRequired, TypedDict

import numpy as np

from ..data.examples import Examples, load_examples, targets_of
from ..data.sources import DataSource, Row
from ..data.table import read_options
from ..data.writing import write_page
from ..inference.classifier import Classifier
from ..inference.prediction import Neighbor, Prediction
from ..inference.scorer import Parts, Scorer
from ..memory.labels import ClassIndex, Label, Parents
from ..memory.memory import Memory
from ..memory.report import Figures, Results
from ..storage.files import check_output_file
from ..support import UsageError, logger, quote_value, quote_values
from .comparison import Answered, Comparison, compare
from .diagnosis import MOST_DIAGNOSED_ROWS, diagnose, reading_faults
from .estimate import ABOUT_A_FILE, Sample, abstains_by_default, least_scores, what_figures_are_about
from .held_out import held_out_type, was_shaped_by, without_copies
from .outcomes import Outcomes
from .thresholds import (
    LevelFigures,
    ParentFallback,
    Target,
    check_target,
    level_figures,
    parent_fallback,
    with_parent_fallback,
)

_MISTAKES = 20
_CONFUSIONS = 15
# Past this a matrix is unreadable, and the list of confusions says the same.
_MATRIX_CLASSES = 12
# What a row was scored against: the whole memory, the memory without that row, or None for another run's memory.
Explained = Literal["whole", "left out"] | None


class ClassFigures(TypedDict):
    label: Label
    rows: int
    precision: float
    recall: float
    f1: float


class SavedThreshold(TypedDict):
    """How the model's own threshold does on the unseen rows."""

    threshold: float | None
    stale: bool
    precision: float | None
    coverage: float
    parents: NotRequired[ParentFallback]  # with labels in levels


class Evaluation(Figures, total=False):
    """What `evaluate_model` returns. The figures at the top are of all rows."""

    data: str
    seen_rows: int
    unseen: Figures | None
    truncated_rows: int
    unfamiliar_rows: int
    classes: list[ClassFigures]
    levels: list[LevelFigures]  # with labels in levels
    saved_threshold: SavedThreshold
    target: Target
    comparison: Comparison  # with another model
    method: str  # where the rows are the training data, how they were held out
    about: str  # what the figures are true of


@dataclass(frozen=True)
class Scored:
    """Labelled rows with their outcomes, and what else the model said of each."""

    examples: Examples
    classes: list[Label]  # the model's, then any that only the data has
    outcomes: Outcomes
    probabilities: np.ndarray  # [rows, classes]
    truncated: np.ndarray
    unfamiliar: np.ndarray
    unseen: np.ndarray  # false for rows that shaped the model or are in its memory

    @cached_property
    def parents(self) -> Parents:
        return self.examples.space.parents(self.classes)

    def summary(self) -> Evaluation:
        counts = self.outcomes.class_counts(len(self.classes)).T.tolist()
        classes = [
            ClassFigures(
                label=label,
                rows=rows,
                precision=hits / max(1, predicted),
                recall=hits / max(1, rows),
                f1=2 * hits / max(1, predicted + rows),
            )
            for label, (hits, predicted, rows) in zip(self.classes, counts, strict=True)
        ]
        result: Evaluation = {
            "data": Path(self.examples.name).name,
            **self.outcomes.figures(),
            "seen_rows": int((~self.unseen).sum()),
            "unseen": self.outcomes.take(self.unseen).figures() if self.unseen.any() else None,
            "truncated_rows": int(self.truncated.sum()),
            "unfamiliar_rows": int(self.unfamiliar.sum()),
            "classes": classes,
        }
        if self.parents.names:
            result["levels"] = level_figures(self.classes, self.outcomes.predicted, self.outcomes.gold)
        return result


def evaluate_model(
    model: Classifier,
    data: DataSource,
    *,
    against: Classifier | None = None,
    target_precision: float | None = None,
    report: str | PathLike[str] | None = None,
    progress: bool = False,
    **reading: object,
) -> Evaluation:
    """Measure a model on labelled rows. Rows that it has seen are counted apart, and never set a threshold.

    Args:
        model: The model.
        data: The rows, in any form that `read_examples` reads.
        against: Another model, to compare with on the rows that neither has seen. The result's `comparison` then has
            this model's figure as `new` and the other's as `old`, their `difference` with its paired 95%
            `difference_interval`, and the rows that `changed`.
        target_precision: Also find the lowest threshold that gives this precision, such as 0.95.
        report: An HTML page to write as well.
        progress: Show a bar on a terminal.
        **reading: The options of `read_examples`.

    Returns:
        What `retrieval-cls evaluate --json` prints: `accuracy`, `macro_f1`, `ece`, `unseen`, `classes`, any `levels`
        and more.

    Example:
        >>> evaluate_model(model, [{"text": "I was charged twice", "label": "Billing"}])["seen_rows"]
        1
    """
    check_target(target_precision)
    if report is not None:
        check_output_file(report, "report")
    memory = model._parts.store.memory
    options = replace(read_options(reading, memory.fields), multi_label=memory.multi_label)
    if against is not None:
        _check_comparable(memory, against)
    examples = load_examples(data, options, split="test").to_measure_on()
    classes = _classes_of_both(memory.labels, examples)
    predictions = model.predict(examples.texts, examples.text_pairs, progress=progress)
    fingerprints = model._parts.fingerprints(examples.texts, examples.text_pairs)
    probabilities = np.array([[found.scores.get(label, 0.0) for label in classes] for found in predictions])
    given = np.array([[label in found.labels for label in classes] for found in predictions])
    gold = targets_of(classes, examples)
    unseen = _is_unseen(memory, fingerprints)
    scored = Scored(
        examples=examples,
        classes=classes,
        outcomes=held_out_type(memory.multi_label).outcomes_type.of(gold, probabilities, given),
        probabilities=probabilities,
        truncated=np.array([prediction.truncated for prediction in predictions]),
        unfamiliar=np.array([prediction.unfamiliar for prediction in predictions]),
        unseen=unseen,
    )
    result = scored.summary()
    result["about"] = ABOUT_A_FILE
    if result["seen_rows"]:
        logger.warning(
            f"{examples.name}: {result['seen_rows']} of {len(unseen)} rows were used in training or are in the memory, "
            "so they are not held out. Thresholds and the figures marked 'unseen' leave them out."
        )
    if memory.threshold is not None and unseen.any():
        result["saved_threshold"] = _under_saved_threshold(model, scored, predictions)
    if target_precision is not None:
        result["target"] = _target(memory, scored, fingerprints, target_precision)
    if against is not None:
        result["comparison"] = _against(against, scored, predictions, progress)
    if report is not None:
        _write_report(Path(report), model, scored, result, _diagnosis_on_file(model._parts, scored), explained="whole")
    return result


def _target(memory: Memory, scored: Scored, fingerprints: np.ndarray, precision: float) -> Target:
    """Find the threshold for a precision on the unseen rows."""
    firsts = np.unique(fingerprints, return_index=True)[1]  # a text's copies are no further evidence
    rows = firsts[scored.unseen[firsts]]
    least = least_scores(memory, len(scored.classes))
    abstains = abstains_by_default(memory, precision, "examples")
    outcomes = scored.outcomes.withholding(least, scored.unfamiliar & abstains).take(rows)
    target = outcomes.threshold_for(precision)
    target["abstain_unfamiliar"] = abstains
    return with_parent_fallback(target, scored.parents, scored.probabilities[rows], outcomes.gold, outcomes.scores > 0)


def _check_comparable(memory: Memory, other: object) -> None:
    if not isinstance(other, Classifier):
        raise UsageError(f"against={quote_value(other)} is no model. Open it with `load`.")
    theirs = other._parts.store.memory
    if theirs.multi_label != memory.multi_label:
        raise UsageError("One of the models gives tags, and the other one label. Compare two of a kind.")
    if theirs.fields and memory.fields and theirs.fields.text != memory.fields.text:
        logger.warning("The models were made from different columns, and both are given the first one's.")


def _against(other: Classifier, scored: Scored, predictions: list[Prediction], progress: bool) -> Comparison:
    examples = scored.examples
    space = examples.space
    fingerprints = other._parts.fingerprints(examples.texts, examples.text_pairs)
    rows = np.flatnonzero(scored.unseen & _is_unseen(other._parts.store.memory, fingerprints)).tolist()
    if not rows:
        raise UsageError(f"One model or the other has seen every row of {examples.name}. Compare them on other rows.")
    if len(rows) < len(examples):
        logger.warning("The comparison leaves out %d rows that one of the models has seen.", len(examples) - len(rows))
    shared = examples.select(rows)
    theirs = other.predict(shared.texts, shared.text_pairs, progress=progress)

    def answer(found: Prediction) -> list[Label]:
        """Return the tags, or the likeliest class whatever the threshold."""
        return found.labels if space.multi_label else [found.best_label]

    answered = [
        Answered(row.id, row.number, row.text, row.labels, answer(predictions[number]), answer(old))
        for number, row, old in zip(rows, shared.rows, theirs, strict=True)
    ]
    return compare(space, answered)


def _is_unseen(memory: Memory, fingerprints: np.ndarray) -> np.ndarray:
    is_in_memory = np.isin(fingerprints, memory.without_kinds("unlabelled").rows.fingerprints)
    return ~(is_in_memory | was_shaped_by(memory, fingerprints))


def _under_saved_threshold(model: Classifier, scored: Scored, predictions: list[Prediction]) -> SavedThreshold:
    kept = scored.unseen & np.array([not prediction.abstained for prediction in predictions])
    saved: SavedThreshold = {
        "threshold": model.threshold,
        "stale": model.threshold_is_stale,
        "precision": float(1 - scored.outcomes.has_wrong_label[kept].mean()) if kept.any() else None,
        "coverage": float(kept.sum() / scored.unseen.sum()),
    }
    if scored.parents.names:
        left = scored.unseen & np.array([found.abstain_reason == "under the threshold" for found in predictions])
        least = model._parts.store.memory.least_parent_score
        gold = scored.outcomes.gold[left]
        saved["parents"] = parent_fallback(scored.parents, scored.probabilities[left], gold, least)
    return saved


def _diagnosis_on_file(parts: Parts, scored: Scored) -> list[str]:
    """Diagnose on a sample of the unseen rows, less those of a class that the model lacks."""
    memory = parts.store.memory
    known = ClassIndex(memory.labels)
    labels = scored.examples.labels
    rows = [row for row in np.flatnonzero(scored.unseen).tolist() if None not in map(known.find, labels[row])]
    sample = scored.examples.select(sorted(random.Random(0).sample(rows, min(len(rows), MOST_DIAGNOSED_ROWS))))
    encoded = parts.encoder.encode(sample.texts, sample.text_pairs)
    return diagnose(parts, memory, encoded, targets_of(memory.labels, sample))


def record_results(model: Classifier, result: Evaluation, note: str | None = None) -> None:
    """Keep the figures of the unseen rows for the model card."""
    if result["unseen"]:
        store = model._parts.store
        results: Results = {**result["unseen"], "data": result["data"], "note": note, "edits": store.memory.revision}
        store.annotate(lambda memory: memory.with_report(results=results))


def _classes_of_both(labels: list[Label], examples: Examples) -> list[Label]:
    """Return the model's classes, and then those that only the data has."""
    known = ClassIndex(labels)
    unknown = [label for label in examples.classes if known.find(label) is None]
    if unknown and len(unknown) == len(examples.classes):
        raise UsageError(
            f"{examples.name} has the labels {quote_values(unknown)}, and the model has none of them. "
            f"Use its classes: {quote_values(labels)}."
        )
    if unknown:
        logger.warning(
            "%s: the model has no class %s; those rows count as mistakes.", examples.name, quote_values(unknown)
        )
    return labels + unknown


def write_sample_report(
    path: Path,
    model: Classifier,
    examples: Examples,
    sample: Sample,
    target: Target | None,
    diagnosis: list[str],
    *,
    explains: bool,
) -> None:
    """Write the page on the rows that measured a model. It `explains` mistakes only if this model scored them."""
    memory = model._parts.store.memory
    held = sample.as_answered
    scored = Scored(
        examples=examples,
        classes=memory.labels,
        outcomes=held.outcomes(memory.calibration),
        probabilities=held.class_probabilities(memory.calibration, len(memory.classes)),
        truncated=np.array(reading_faults(model._parts.encoder.segmenter, examples).truncated),
        unfamiliar=held.familiarity < (memory.calibration.familiarity_threshold or -np.inf),
        unseen=np.ones(len(held), bool),
    )
    result = scored.summary()
    result["method"] = memory.report.get("calibrated_by", sample.method)
    result["about"] = what_figures_are_about(memory)
    if target:
        result["target"] = target
    _write_report(path, model, scored, result, diagnosis, explained="left out" if explains else None)


def _write_report(
    path: Path, model: Classifier, scored: Scored, result: Evaluation, diagnosis: list[str], *, explained: Explained
) -> None:
    """Write one HTML page with no scripts and no outside files."""
    from .plots import coverage_plot, reliability_plot  # matplotlib is slow to import

    rows = scored.unseen if scored.unseen.any() else ~scored.unseen
    plotted = scored.outcomes.take(rows)
    memory = model._parts.store.memory
    least = least_scores(memory, len(scored.classes))
    abstains = "target" in result and result["target"].get("abstain_unfamiliar", False)
    labelled = plotted.withholding(least, scored.unfamiliar[rows] & abstains)
    on_checks = "method" in result and memory.is_measured_on_checks
    cells = scored.outcomes.confusions()
    write_page(
        path,
        __package__,
        "report.html",
        result=result,
        model_name=Path(getattr(model, "name_or_path", "")).name,
        outcomes=scored.outcomes,
        memory_size=len(memory.own_examples),
        calibrated=memory.calibration.rows > 0,
        reliability=reliability_plot(*plotted.claims),
        coverage=coverage_plot(labelled.scores, labelled.wrong_scores, result.get("target"), has_bounds=on_checks),
        with_machine=memory.report.get("estimate", {}).get("with_machine") if "method" in result else None,
        labels=scored.classes,
        cells=cells,
        show_matrix=len(scored.classes) <= _MATRIX_CLASSES,
        confusions=[(pair, count) for pair, count in cells.most_common() if pair[0] != pair[1]][:_CONFUSIONS],
        mistakes=list(_worst_mistakes(model._parts, scored, explained)),
        diagnosis=diagnosis,
        unit=scored.examples.unit,
    )


def _worst_mistakes(
    parts: Parts, scored: Scored, explained: Explained
) -> Iterator[tuple[Row, list[Label], float, list[Neighbor]]]:
    """Yield the wrong predictions with the highest scores, each with the examples behind its likeliest wrong label."""
    outcomes = scored.outcomes
    wrong = np.flatnonzero(~outcomes.correct)
    scores = outcomes.wrong_scores
    for number in wrong[np.argsort(-scores[wrong], kind="stable")][:_MISTAKES].tolist():
        row = scored.examples.rows[number]
        predicted = [scored.classes[index] for index in outcomes.predicted_classes(number)]
        neighbors: list[Neighbor] = []
        if explained:
            memory = parts.store.memory
            if explained == "left out":
                memory = without_copies(memory, parts.fingerprints([row.text], [row.text_pair]))
            encoded = parts.encoder.encode([row.text], [row.text_pair])
            (found,) = Scorer(parts.readout, memory).predictions(encoded, explain=True)
            of_wrong_tags = (behind for tag, behind in found.tag_neighbors.items() if tag not in row.labels)
            neighbors = next(of_wrong_tags, found.neighbors)
        yield row, predicted, scores[number], neighbors
