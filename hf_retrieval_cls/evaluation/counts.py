"""Each class's share of a table, corrected by the checks that were drawn from it.

That is prediction-powered inference (Angelopoulos et al. 2023): the mean score over the texts, plus the mean over the
checks of their label less their score. Every text is scored without itself, so checks are like all the others.
"""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Self, TypedDict

import numpy as np

from ..data.sources import DataSource, Row, open_rows
from ..data.table import read_options
from ..data.writing import write_page
from ..inference.classifier import Classifier
from ..inference.measuring.draws import draw_day, draw_name, skipped_checks
from ..inference.measuring.estimate import LEAST_CHECKS, capped_rows
from ..inference.measuring.wording import describe_skipped
from ..inference.parts import Parts
from ..inference.scorer import Scorer
from ..memory.labels import Label
from ..memory.memory import Memory
from ..memory.rows import Encoded
from ..storage.files import check_output_file
from ..support.errors import UsageError, flag
from ..support.log import logger
from ..support.progress import progress_bar

_BLOCK = 1024
# A draw is from this table if so much of it is there. Another table's shares only its most common texts with it.
_LEAST_OVERLAP = 0.9
# Fewer checks than this that were added together say little of where they are from, so they go by their day.
_LEAST_DRAW = 10
# By how much of itself a class's uncorrected count is usually off.
_USUAL_BIAS = 0.2
_BOOTSTRAPS = 4000


class Count(TypedDict):
    label: Label
    share: float
    interval: list[float] | None
    texts: int
    predicted: int
    corrected: bool
    checks: int


@dataclass
class _Tally:
    """What is added up over the table's texts."""

    predicted: np.ndarray  # [classes] how many get each
    scores: np.ndarray  # [classes] the sum of the left-out scores
    variances: np.ndarray  # [classes] the sum of p (1 - p)
    highest: np.ndarray  # [classes] the highest of those scores
    checked: Counter[str | None]  # how often the text of each check occurs
    texts: int = 0
    blank: int = 0

    @classmethod
    def empty(cls, memory: Memory) -> Self:
        predicted, scores, variances, highest = np.zeros((4, len(memory.classes)))
        return cls(predicted, scores, variances, highest, Counter())

    def add(self, scorer: Scorer, rows: Sequence[Row], encoded: Encoded) -> None:
        memory = scorer.memory
        digests = {example.digest for example in memory.examples if example.source == "check"}
        least_score = memory.space.default_threshold(memory.least_score) or 0.0  # every text counts for some one label
        self.texts += len(rows)
        self.checked.update(row.digest for row in rows if row.digest in digests)
        answers = np.array([list(found.scores.values()) for found in scorer.predictions(encoded)])
        self.predicted += memory.space.given(answers, least_score, memory.gives_at_least_one).sum(0)
        if digests:
            left_out = _left_out_scores(scorer, encoded)
            self.scores += left_out.sum(0)
            self.variances += (left_out * (1 - left_out)).sum(0)
            self.highest = np.maximum(self.highest, left_out.max(0))


def count(
    model: Classifier,
    data: DataSource,
    *,
    report: str | PathLike[str] | None = None,
    progress: bool = False,
    **reading: object,
) -> list[Count]:
    """Estimate each class's share of a table. Checks that were drawn from that table correct the model's errors.

    Args:
        model: A model, or an exported one.
        data: The texts, in any form that `read_examples` reads. Labels are not needed.
        report: An HTML page with the chart, to write as well.
        progress: Show a bar on a terminal.
        **reading: The options of `read_examples`.

    Returns:
        A dict per class, the largest first, with its `label`, its `share`, the 95% `interval` of that, the share as
        a number of `texts`, and how many texts were `predicted` to have it. Where fewer than 20 `checks` are from
        this table, `corrected` is False, the share is that of the predictions, and the interval is None.

    Example:
        >>> [(item["share"], item["corrected"]) for item in count(model, ["I was charged twice"])]
        [(1.0, False), (0.0, False)]
    """
    table, _, rows = open_rows(
        data, read_options(reading, model.parts.store.memory.fields), labelled=False, split="test"
    )
    if report is not None:
        check_output_file(report, "report", table.name)
    scorer = model.parts.scorer()
    memory = scorer.memory
    tally = _tallied(model.parts, scorer, rows, progress)
    if not tally.texts:
        raise UsageError(f"{table.name} has no text to count. Check the file, and {flag('text_column')}.")
    if tally.blank:
        logger.warning("%s: %d rows have a blank text, and are not counted.", table.name, tally.blank)

    checks = _checks_from_table(memory, tally.checked)
    counts = _counts(scorer, tally, checks)
    skipped = describe_skipped(skipped_checks(memory, checks))
    about = f"{_what_counts_are_about(tally.texts, len(checks))} {skipped}".strip()
    logger.log(logging.INFO if counts[0]["corrected"] and not skipped else logging.WARNING, "%s", about)
    if report is not None:
        widest = max((item["interval"] or [item["share"]])[-1] for item in counts)
        widest = max(widest, tally.predicted.max() / tally.texts, 0.01)
        values = {"name": Path(table.name).name, "about": about, "total": tally.texts, "widest": widest}
        write_page(Path(report), __package__, "counts.html", counts=counts, **values)
    return counts


def count_encoded(scorer: Scorer, rows: Sequence[Row], encoded: Encoded) -> list[Count]:
    """Do what `count` does, for rows that all have a text and are encoded already."""
    tally = _Tally.empty(scorer.memory)
    tally.add(scorer, rows, encoded)
    return _counts(scorer, tally, _checks_from_table(scorer.memory, tally.checked))


def _counts(scorer: Scorer, tally: _Tally, checks: np.ndarray) -> list[Count]:
    memory = scorer.memory
    is_corrected = len(checks) >= LEAST_CHECKS
    amounts = tally.predicted
    bounds = None
    if is_corrected:
        amounts, bounds = _corrected(scorer, checks, tally)
    return [
        Count(
            label=memory.labels[index],
            share=float(amounts[index] / tally.texts),
            interval=None if bounds is None else (bounds[:, index] / tally.texts).tolist(),
            texts=round(amounts[index]),
            predicted=int(tally.predicted[index]),
            corrected=is_corrected,
            checks=len(checks),
        )
        for index in np.argsort(-amounts, kind="stable").tolist()
    ]


def _what_counts_are_about(texts: int, checks: int) -> str:
    if checks >= LEAST_CHECKS:
        return (
            f"The shares of these {texts:,} texts are corrected by {checks:,} checks. Each 95% interval holds if those "
            "were drawn at random from the whole table."
        )
    return (
        f"The shares of these {texts:,} texts are uncorrected: they count the model's predictions, and may be far off. "
        f"It takes {LEAST_CHECKS} checks that were drawn from this table, and there are {checks}. Draw them with "
        "`retrieval-cls suggest MODEL DATA --random --output checks.xlsx`, label them, and `memory apply` the sheet."
    )


def _tallied(parts: Parts, scorer: Scorer, rows: Iterator[Row], progress: bool) -> _Tally:
    tally = _Tally.empty(scorer.memory)
    with progress_bar("Counting", None, progress) as advance:
        while block := list(islice(rows, _BLOCK)):
            filled = [row for row in block if row.text]
            tally.blank += len(block) - len(filled)
            if filled:
                texts = [row.text for row in filled]
                pairs = [row.text_pair for row in filled]
                tally.add(scorer, filled, parts.encoder.encode(texts, pairs, advance=advance))
    return tally


def _left_out_scores(scorer: Scorer, encoded: Encoded) -> np.ndarray:
    return np.concatenate([answers.probabilities for answers in scorer.answers(encoded, leave_out=True)])


def _checks_from_table(memory: Memory, occurrences: Counter[str | None]) -> np.ndarray:
    """Return the rows of the checks that were drawn from the table, and no text more often than the table has it."""
    checks = {row: example for row, example in enumerate(memory.examples) if example.source == "check"}
    sizes = Counter(example.origin.draw for example in checks.values())
    draws: dict[str, list[int]] = {}
    for row, example in checks.items():
        origin = example.origin
        draws.setdefault(draw_name(origin) if sizes[origin.draw] >= _LEAST_DRAW else draw_day(origin), []).append(row)
    left = occurrences.copy()
    chosen = []
    for rows in draws.values():
        if np.mean([checks[row].digest in occurrences for row in rows]) >= _LEAST_OVERLAP:
            for row in rows:
                left[checks[row].digest] -= 1
                if left[checks[row].digest] >= 0:
                    chosen.append(row)
    return capped_rows(np.array(chosen, int))


def _corrected(scorer: Scorer, checks: np.ndarray, tally: _Tally) -> tuple[np.ndarray, np.ndarray]:
    """Return each class's number of texts, and the [2, classes] bounds of that. The checks' own labels are known."""
    memory = scorer.memory
    labels = memory.space.class_sums(np.ones((len(checks), 1)), memory.targets[checks, None], len(memory.classes))
    scores = _left_out_scores(scorer, Encoded.of_rows(memory.rows.take(checks)))
    residuals = labels - scores
    known = labels.sum(0)
    others = tally.texts - len(checks)
    if not others:
        return known, np.stack([known, known])
    scored = tally.scores - scores.sum(0)
    mean = residuals.mean(0)

    # Counted answers and summed scores err in different ways, so the model's own count is halfway between them.
    uncorrected = (np.maximum(tally.predicted - known, 0) + scored) / 2
    noise = np.maximum(residuals.var(0), tally.variances / tally.texts) / len(checks) * others**2
    raw = _partly_corrected(uncorrected, scored + others * mean, noise)
    estimate = np.clip(raw, 0, others)
    if not memory.space.allows(()):  # every text has one label, so the shares add up to 1
        estimate *= others / estimate.sum()

    # The other texts are a sample too, so their own mean residual varies as well.
    widened = (_bounds_of_mean(residuals, tally.highest) - mean) * np.sqrt(tally.texts / others)
    low, high = np.clip(scored + others * (mean + widened), 0, others)
    bounds = np.stack([np.floor(np.minimum(low, estimate)), np.ceil(np.maximum(high, estimate))])
    return known + estimate, known + bounds


def _partly_corrected(uncorrected: np.ndarray, corrected: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Move each count towards its correction, which has the variance `noise`.

    With many classes, each has a check or two, and the full correction would add more noise than it takes out bias.
    So it counts as far as it is precise beside the usual bias, or as far as it is beyond two standard errors.
    """
    gap = corrected - uncorrected
    bias = (_USUAL_BIAS * uncorrected) ** 2
    weights = np.maximum(bias / np.maximum(bias + noise, 1e-12), 1 - 4 * noise / np.maximum(gap**2, 1e-12))
    return uncorrected + weights * gap


def _bounds_of_mean(residuals: np.ndarray, highest_scores: np.ndarray) -> np.ndarray:
    """Return [2, classes] bounds from a Bayesian bootstrap with half a check more, the worst that there could be.

    A normal interval is far too narrow for a class that the checks hardly have. This one then becomes Jeffreys'.
    """
    generator = np.random.default_rng(0)
    weights = generator.exponential(size=(_BOOTSTRAPS, len(residuals)))
    extra = generator.gamma(0.5, size=(_BOOTSTRAPS, 1))
    sums = weights @ residuals
    totals = weights.sum(1, keepdims=True) + extra
    low = np.quantile((sums - extra * highest_scores) / totals, 0.025, axis=0)
    high = np.quantile((sums + extra) / totals, 0.975, axis=0)
    return np.stack([low, high])
