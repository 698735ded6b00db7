"""The evaluation as one HTML page with no scripts and no outside files."""

import io
from collections import Counter
from collections.abc import Callable, Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ..data.examples import Examples
from ..data.sources import Row
from ..inference.classifier import Classifier, Model
from ..inference.prediction import Neighbor
from ..memory.labels import Label
from ..memory.memory import Memory
from ..storage.files import atomic_file
from ..support.formats import JsonObject
from .evaluation import Scored, summary
from .held_out import HeldOut
from .thresholds import precision_curve, reliability

_MISTAKES = 20
_CONFUSIONS = 15
# Past this a matrix is unreadable, and the list of confusions says the same.
_MATRIX_CLASSES = 12
# The memory that a row was scored against, where it is still at hand.
MemoryOf = Callable[[Row], Memory] | None
_INK = "#2b6cb0"
_ACCENT = "#c05621"
_FAINT = "#a0aec0"


def write_report(
    path: Path,
    model: Model,
    scored: Scored,
    result: JsonObject,
    memory_of: MemoryOf,
) -> None:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["percent"] = lambda value: f"{value:.1%}"
    template = environment.from_string(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    rows = scored.unseen if scored.unseen.any() else ~scored.unseen
    outcomes = scored.outcomes.take(rows)
    memory = model.classifier.store.memory
    cells = Counter(
        []
        if memory.multi_label
        else zip(scored.outcomes.gold.tolist(), scored.outcomes.predicted.tolist(), strict=True)
    )
    page = template.render(
        result=result,
        model_name=Path(getattr(model, "name_or_path", "")).name,
        multi_label=memory.multi_label,
        memory_size=len(memory.own_examples),
        calibrated=memory.calibration.rows > 0,
        reliability=reliability_plot(*outcomes.claims),
        coverage=coverage_plot(outcomes.scores, outcomes.wrong_scores, result.get("target")),
        labels=scored.classes,
        cells=cells,
        show_matrix=len(scored.classes) <= _MATRIX_CLASSES,
        confusions=[(pair, count) for pair, count in cells.most_common() if pair[0] != pair[1]][:_CONFUSIONS],
        mistakes=list(_worst_mistakes(model.classifier, scored, memory_of)),
        unit=scored.examples.unit,
    )
    with atomic_file(path) as file:
        file.write(page.encode())


def write_held_out_report(
    path: Path,
    model: Model,
    examples: Examples,
    truncated: np.ndarray,
    held: HeldOut,
    target: JsonObject | None,
    *,
    explained: bool,
) -> None:
    """On the rows that `fit` measured. Where other runs scored them, their mistakes cannot be `explained`."""
    classifier = model.classifier
    rows = held.rows.tolist()
    memory = classifier.store.memory
    unfamiliar = held.familiarity < (memory.calibration.familiarity_threshold or -np.inf)
    outcomes = held.outcomes(memory.calibration)
    scored = Scored(
        examples.select(rows), memory.labels, outcomes, truncated[rows], unfamiliar, np.ones(len(held), bool)
    )

    def memory_without(row: Row) -> Memory:
        others = memory.rows.fingerprints != classifier.encoder.fingerprints([row.text], [row.text_pair])
        return memory.with_rows(np.flatnonzero(others).tolist())

    result = summary(scored) | {"method": memory.report["calibrated_by"]} | ({"target": target} if target else {})
    write_report(path, model, scored, result, memory_without if explained else None)


def _worst_mistakes(
    classifier: Classifier, scored: Scored, memory_of: MemoryOf
) -> Iterator[tuple[Row, list[Label], float, list[Neighbor]]]:
    """The wrong predictions with the highest scores, each with the examples behind its likeliest wrong label."""
    outcomes = scored.outcomes
    wrong = np.flatnonzero(~outcomes.correct)
    scores = outcomes.wrong_scores
    for number in wrong[np.argsort(-scores[wrong], kind="stable")][:_MISTAKES].tolist():
        row = scored.examples.rows[number]
        neighbors = []
        if memory_of:
            encoded = classifier.encoder.encode([row.text], [row.text_pair])
            (found,) = classifier.over(memory_of(row)).answer(encoded, explain=True)
            neighbors = next(
                (own for tag, own in found.tag_neighbors.items() if tag not in row.labels), found.neighbors
            )
        yield row, [scored.classes[index] for index in outcomes.classes_of(number)[1]], scores[number], neighbors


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


def coverage_plot(scores: np.ndarray, wrong_scores: np.ndarray, target: dict[str, Any] | None) -> str:
    figure, axes = _axes("Coverage: share of rows kept", "Precision")
    curve = precision_curve(scores, wrong_scores)
    coverage = curve.kept / len(scores)
    axes.fill_between(
        coverage,
        curve.lower_bounds(),
        curve.precision,
        color=_INK,
        alpha=0.15,
        lw=0,
        label="90% lower bound at each point",
    )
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
