"""The evaluation as one HTML page with no scripts and no outside files."""

from collections import Counter
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined

from ..core.atomic_file import atomic_file
from ..core.prediction import Prediction
from ..data.examples import Row
from ..model.modeling import EncoderForRetrievalAugmentedClassification
from .plots import coverage_plot, reliability_plot
from .scoring import Scored

_MISTAKES = 20
_CONFUSIONS = 15
# Past this a matrix is unreadable, and the list of confusions says the same.
_MATRIX_CLASSES = 12


def write_report(
    path: Path, model: EncoderForRetrievalAugmentedClassification, scored: Scored, result: dict[str, Any]
) -> None:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["percent"] = lambda value: f"{value:.1%}"
    template = environment.from_string(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    rows = scored.unseen if scored.unseen.any() else ~scored.unseen
    scores, correct = scored.scores[rows], scored.correct[rows]
    cells = Counter(zip(scored.gold.tolist(), scored.predicted.tolist(), strict=True))
    memory = model.parts.store.memory
    page = template.render(
        result=result,
        model_name=Path(model.name_or_path).name,
        memory_size=len(memory),
        calibrated=memory.calibration.rows > 0,
        reliability=reliability_plot(scores, correct),
        coverage=coverage_plot(scores, correct, result.get("target")),
        labels=scored.classes,
        cells=cells,
        show_matrix=len(scored.classes) <= _MATRIX_CLASSES,
        confusions=[(pair, count) for pair, count in cells.most_common() if pair[0] != pair[1]][:_CONFUSIONS],
        mistakes=_worst_mistakes(model, scored),
        unit=scored.examples.unit,
    )
    with atomic_file(path) as file:
        file.write(page.encode())


def _worst_mistakes(model: EncoderForRetrievalAugmentedClassification, scored: Scored) -> list[tuple[Row, Prediction]]:
    """The wrong predictions with the highest scores, explained."""
    wrong = np.flatnonzero(~scored.correct)
    worst = scored.examples.select(wrong[np.argsort(-scored.scores[wrong], kind="stable")][:_MISTAKES].tolist())
    return list(zip(worst.rows, model.explain(worst.texts, worst.text_pairs), strict=True))
