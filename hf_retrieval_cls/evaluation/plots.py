"""The two plots of an evaluation's page, as SVG."""

import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from .outcomes import reliability
from .thresholds import CONFIDENCE, Target, lower_bound, precision_curve

_INK = "#2b6cb0"
_ACCENT = "#c05621"
_FAINT = "#a0aec0"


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
    curve = precision_curve(scores, wrong_scores)
    coverage = curve.kept / len(scores)
    if has_bounds:
        label = "90% lower bound at each point"
        bounds = lower_bound(curve.right, curve.kept, 1 - CONFIDENCE)
        axes.fill_between(coverage, bounds, curve.precision, color=_INK, alpha=0.15, lw=0, label=label)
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
