"""The evaluation as one HTML page with no scripts and no outside files."""

from collections import Counter
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

import numpy as np
from jinja2 import Environment, StrictUndefined

from ..core.atomic_file import atomic_file
from ..core.classifier import Classifier
from ..core.formats import JsonObject
from ..core.labels import Label
from ..core.prediction import Neighbor
from ..core.store import MemoryStore
from ..data.examples import Examples, Row
from ..model.modeling import EncoderForRetrievalAugmentedClassification
from .held_out import HeldOut
from .plots import coverage_plot, reliability_plot
from .scoring import Scored, summary

_MISTAKES = 20
_CONFUSIONS = 15
# Past this a matrix is unreadable, and the list of confusions says the same.
_MATRIX_CLASSES = 12
NeighborsOf = Callable[[Row], list[Neighbor]]


def write_report(
    path: Path,
    model: EncoderForRetrievalAugmentedClassification,
    scored: Scored,
    result: JsonObject,
    neighbors_of: NeighborsOf,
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
        memory_size=len(memory.own_examples),
        calibrated=memory.calibration.rows > 0,
        reliability=reliability_plot(scores, correct),
        coverage=coverage_plot(scores, correct, result.get("target")),
        labels=scored.classes,
        cells=cells,
        show_matrix=len(scored.classes) <= _MATRIX_CLASSES,
        confusions=[(pair, count) for pair, count in cells.most_common() if pair[0] != pair[1]][:_CONFUSIONS],
        mistakes=_worst_mistakes(scored, neighbors_of),
        unit=scored.examples.unit,
    )
    with atomic_file(path) as file:
        file.write(page.encode())


def write_held_out_report(
    path: Path,
    model: EncoderForRetrievalAugmentedClassification,
    examples: Examples,
    held: HeldOut,
    target: JsonObject | None,
    *,
    explained: bool,
) -> None:
    """On the rows that `fit` measured. Where other runs scored them, their mistakes cannot be `explained`."""
    parts, examples = model.parts, examples.select(held.rows.tolist())
    memory, segmenter = parts.store.memory, parts.encoder.segmenter
    predicted, scores = held.predictions(memory.calibration.temperature)
    truncated = np.array(segmenter.input_ids(examples.texts, examples.text_pairs)[1])
    unfamiliar = held.familiarity < (memory.calibration.familiarity_threshold or -np.inf)
    scored = Scored(
        examples, model.labels, held.gold, predicted, scores, truncated, unfamiliar, np.ones(len(held), bool)
    )

    def neighbors_without(row: Row) -> list[Neighbor]:
        others = memory.rows.fingerprints != segmenter.fingerprints([row.text], [row.text_pair])
        classifier = Classifier(
            parts.encoder, parts.readout, MemoryStore(memory.with_rows(np.flatnonzero(others).tolist()))
        )
        return classifier.predict(row.text, row.text_pair, 1, explain=True, progress=False)[0].neighbors

    result = summary(scored) | {"method": memory.report["calibrated_by"]} | ({"target": target} if target else {})
    write_report(path, model, scored, result, neighbors_without if explained else lambda row: [])


def _worst_mistakes(scored: Scored, neighbors_of: NeighborsOf) -> list[tuple[Row, Label, float, list[Neighbor]]]:
    """The wrong predictions with the highest scores."""
    wrong = np.flatnonzero(~scored.correct)
    worst, rows = wrong[np.argsort(-scored.scores[wrong], kind="stable")][:_MISTAKES], scored.examples.rows
    return [(rows[n], scored.classes[scored.predicted[n]], scored.scores[n], neighbors_of(rows[n])) for n in worst]
