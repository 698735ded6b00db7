"""The evaluation as one HTML page with no scripts and no outside files."""

from collections import Counter
from collections.abc import Callable, Iterator
from importlib.resources import files
from pathlib import Path

import numpy as np
from jinja2 import Environment, StrictUndefined

from ..core.atomic_file import atomic_file
from ..core.classifier import Classifier, Model
from ..core.formats import JsonObject
from ..core.labels import Label
from ..core.memory import Memory
from ..core.prediction import Neighbor
from ..data.examples import Examples
from ..data.rows import Row
from .held_out import HeldOut
from .plots import coverage_plot, reliability_plot
from .scoring import Scored, summary

_MISTAKES = 20
_CONFUSIONS = 15
# Past this a matrix is unreadable, and the list of confusions says the same.
_MATRIX_CLASSES = 12
# The memory that a row was scored against, where it is still at hand.
MemoryOf = Callable[[Row], Memory] | None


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
    outcomes, memory = scored.outcomes.take(rows), model.classifier.store.memory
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
    classifier, rows = model.classifier, held.rows.tolist()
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
    wrong, scores = np.flatnonzero(~outcomes.correct), outcomes.wrong_scores
    for number in wrong[np.argsort(-scores[wrong], kind="stable")][:_MISTAKES].tolist():
        row, neighbors = scored.examples.rows[number], []
        if memory_of:
            encoded = classifier.encoder.encode([row.text], [row.text_pair])
            (found,) = classifier.over(memory_of(row)).answer(encoded, explain=True)
            neighbors = next(
                (own for tag, own in found.tag_neighbors.items() if tag not in row.labels), found.neighbors
            )
        yield row, [scored.classes[index] for index in outcomes.classes_of(number)[1]], scores[number], neighbors
