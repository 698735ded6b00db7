"""The evaluation as one HTML page with no scripts and no outside files."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ..data.sources import Row
from ..data.writing import write_page
from ..inference.classifier import Classifier
from ..inference.measuring.estimate import least_scores
from ..inference.measuring.held_out import without_copies
from ..inference.measuring.thresholds import Target, precision_curve, reliability
from ..inference.measuring.wording import is_on_checks
from ..inference.parts import Parts
from ..inference.prediction import Neighbor
from ..inference.scorer import Scorer
from ..memory.labels import Label
from .scored import Evaluation, Scored

_MISTAKES = 20
_CONFUSIONS = 15
# Past this a matrix is unreadable, and the list of confusions says the same.
_MATRIX_CLASSES = 12
# What a row was scored against: the whole memory, the memory without that row, or None for another run's memory.
Explained = Literal["whole", "left out"] | None
_INK = "#2b6cb0"
_ACCENT = "#c05621"
_FAINT = "#a0aec0"


def write_report(
    path: Path, model: Classifier, scored: Scored, result: Evaluation, diagnosis: list[str], *, explained: Explained
) -> None:
    rows = scored.unseen if scored.unseen.any() else ~scored.unseen
    plotted = scored.outcomes.take(rows)
    memory = model.parts.store.memory
    least = least_scores(memory, len(scored.classes))
    abstains = "target" in result and result["target"].get("abstain_unfamiliar", False)
    labelled = plotted.withholding(least, scored.unfamiliar[rows] & abstains)
    on_checks = "method" in result and is_on_checks(memory)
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
        mistakes=list(_worst_mistakes(model.parts, scored, explained)),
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
        yield row, predicted, scores[number], _behind_mistake(parts, row, explained) if explained else []


def _behind_mistake(parts: Parts, row: Row, explained: Explained) -> list[Neighbor]:
    encoded = parts.encoder.encode([row.text], [row.text_pair])
    memory = parts.store.memory
    if explained == "left out":
        memory = without_copies(memory, parts.fingerprints([row.text], [row.text_pair]))
    (found,) = Scorer(parts.readout, memory).predictions(encoded, explain=True)
    of_wrong_tags = (neighbors for tag, neighbors in found.tag_neighbors.items() if tag not in row.labels)
    return next(of_wrong_tags, found.neighbors)


def reliability_plot(scores: np.ndarray, correct: np.ndarray) -> str:
    figure, axes = _axes("Score", "Share correct")
    rows, mean_scores, accuracies = np.array(reliability(scores, correct)).reshape(-1, 3).T
    axes.plot([0, 1], [0, 1], color=_FAINT, linestyle="--", linewidth=1, label="calibrated")
    solid = rows >= 10  # a line through bins of a few rows would draw noise
    axes.plot(mean_scores[solid], accuracies[solid], color=_INK, linewidth=1)
    axes.scatter(
        mean_scores,
        accuracies,
        s=12 + 260 * rows / rows.sum(),
        color=_INK,
        clip_on=False,
        zorder=3,
        label="bins, sized by their rows",
    )
    axes.set(xlim=(0, 1), ylim=(0, 1))
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(0, 0.95), markerscale=0.5)
    return _svg(figure)


def coverage_plot(scores: np.ndarray, wrong_scores: np.ndarray, target: Target | None, *, has_bounds: bool) -> str:
    figure, axes = _axes("Coverage: share of rows kept", "Precision")
    if not scores.any():
        return _svg(figure)
    curve = precision_curve(scores[scores > 0], wrong_scores[scores > 0])
    coverage = curve.kept / len(scores)
    if has_bounds:
        label = "90% lower bound at each point"
        axes.fill_between(coverage, curve.lower_bounds(), curve.precision, color=_INK, alpha=0.15, lw=0, label=label)
    axes.plot(coverage, curve.precision, color=_INK, marker="o" if len(coverage) == 1 else None)
    lowest = float(curve.precision[-1])
    if target:
        lowest = min(lowest, target["target_precision"])
        axes.axhline(target["target_precision"], color=_ACCENT, linestyle="--", linewidth=1, label="target")
        if target["threshold"] is not None:
            label = f"threshold {target['threshold']:.3f}"
            axes.scatter(
                [target["coverage"]], [target["precision"]], color=_ACCENT, zorder=3, label=label, clip_on=False
            )
    axes.set(xlim=(0, 1), ylim=(max(0.0, lowest - 0.08), 1.005))
    if target or has_bounds:
        axes.legend(frameon=False, loc="lower left")
    return _svg(figure)


def _axes(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5, 3.3), layout="constrained")
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure, axes


def _svg(figure: Figure) -> str:
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    text = buffer.getvalue()
    return text[text.index("<svg") :]
