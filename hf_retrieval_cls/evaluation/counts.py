"""Each class's share of a table, corrected by the checks that were drawn from it.

That is prediction-powered inference (Angelopoulos et al. 2023): the mean score over the texts, plus the mean over the
checks of their label less their score. Every text is scored without itself, so checks are like all the others.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import TypedDict

import numpy as np

from ..data.sources import DataSource, Row, open_rows
from ..data.table import read_options
from ..data.writing import write_page
from ..inference.classifier import Classifier
from ..inference.scorer import Scorer
from ..memory.draws import draw_day, draw_name, skipped_checks
from ..memory.labels import Label
from ..memory.rows import Encoded
from ..storage.files import check_output_file
from ..support import UsageError, flag, logger, progress_bar
from .estimate import LEAST_CHECKS, capped_rows, describe_skipped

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


class Tally:
    """What is added up over a table's texts, and the counts that follow from it."""

    def __init__(self, scorer: Scorer) -> None:
        classes = len(scorer.memory.classes)
        self.scorer = scorer
        self.texts = 0
        self.predicted = np.zeros(classes)  # how many get each
        self.scores = np.zeros(classes)  # the sum of the left-out scores
        self.variances = np.zeros(classes)  # the sum of p (1 - p)
        self.highest = np.zeros(classes)  # the highest of those scores
        self.checked: Counter[str | None] = Counter()  # how often the text of each check occurs

    def add(self, rows: Sequence[Row], encoded: Encoded) -> None:
        """Count rows that all have a text."""
        memory = self.scorer.memory
        digests = {example.digest for example in memory.examples if example.source == "check"}
        least_score = memory.least_score if memory.multi_label else 0.0  # every text counts for some one label
        self.texts += len(rows)
        self.checked.update(row.digest for row in rows if row.digest in digests)
        answers = np.array([list(found.scores.values()) for found in self.scorer.predictions(encoded)])
        self.predicted += memory.space.given(answers, least_score, memory.gives_at_least_one).sum(0)
        if digests:
            left_out = self._left_out_scores(encoded)
            self.scores += left_out.sum(0)
            self.variances += (left_out * (1 - left_out)).sum(0)
            self.highest = np.maximum(self.highest, left_out.max(0))

    def checks(self) -> np.ndarray:
        """Return the rows of the checks that were drawn from the table, and no text more often than it is there."""
        memory = self.scorer.memory
        checks = {row: example for row, example in enumerate(memory.examples) if example.source == "check"}
        sizes = Counter(example.origin.draw for example in checks.values())
        draws: dict[str, list[int]] = {}
        for row, example in checks.items():
            origin = example.origin
            name = draw_name(origin) if sizes[origin.draw] >= _LEAST_DRAW else draw_day(origin)
            draws.setdefault(name, []).append(row)
        left = self.checked.copy()
        chosen = []
        for rows in draws.values():
            if np.mean([checks[row].digest in self.checked for row in rows]) >= _LEAST_OVERLAP:
                for row in rows:
                    left[checks[row].digest] -= 1
                    if left[checks[row].digest] >= 0:
                        chosen.append(row)
        return capped_rows(np.array(chosen, int))

    def counts(self) -> list[Count]:
        memory = self.scorer.memory
        checks = self.checks()
        is_corrected = len(checks) >= LEAST_CHECKS
        amounts, bounds = self._corrected(checks) if is_corrected else (self.predicted, None)
        return [
            Count(
                label=memory.labels[index],
                share=float(amounts[index] / self.texts),
                interval=None if bounds is None else (bounds[:, index] / self.texts).tolist(),
                texts=round(amounts[index]),
                predicted=int(self.predicted[index]),
                corrected=is_corrected,
                checks=len(checks),
            )
            for index in np.argsort(-amounts, kind="stable").tolist()
        ]

    def _corrected(self, checks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each class's number of texts, and its [2, classes] bounds. The checks' own labels are known."""
        memory = self.scorer.memory
        labels = memory.space.class_sums(np.ones((len(checks), 1)), memory.targets[checks, None], len(memory.classes))
        scores = self._left_out_scores(Encoded.of_rows(memory.rows.take(checks)))
        residuals = labels - scores
        known = labels.sum(0)
        others = self.texts - len(checks)
        if not others:
            return known, np.stack([known, known])
        scored = self.scores - scores.sum(0)
        mean = residuals.mean(0)

        # Counted answers and summed scores err in different ways, so the model's own count is halfway between them.
        uncorrected = (np.maximum(self.predicted - known, 0) + scored) / 2
        noise = np.maximum(residuals.var(0), self.variances / self.texts) / len(checks) * others**2
        raw = _partly_corrected(uncorrected, scored + others * mean, noise)
        estimate = np.clip(raw, 0, others)
        if not memory.multi_label:  # every text has one label, so the shares add up to 1
            estimate *= others / estimate.sum()

        # The other texts are a sample too, so their own mean residual varies as well.
        widened = (_bounds_of_mean(residuals, self.highest) - mean) * np.sqrt(self.texts / others)
        low, high = np.clip(scored + others * (mean + widened), 0, others)
        bounds = np.stack([np.floor(np.minimum(low, estimate)), np.ceil(np.maximum(high, estimate))])
        return known + estimate, known + bounds

    def _left_out_scores(self, encoded: Encoded) -> np.ndarray:
        return np.concatenate([answers.probabilities for answers in self.scorer.answers(encoded, leave_out=True)])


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
    options = read_options(reading, model._parts.store.memory.fields)
    table, _, rows = open_rows(data, options, labelled=False, split="test")
    if report is not None:
        check_output_file(report, "report", table.name)
    tally = Tally(model._parts.scorer())
    blank = 0
    with progress_bar("Counting", None, progress) as advance:
        while block := list(islice(rows, _BLOCK)):
            filled = [row for row in block if row.text]
            blank += len(block) - len(filled)
            if filled:
                texts = [row.text for row in filled]
                pairs = [row.text_pair for row in filled]
                tally.add(filled, model._parts.encoder.encode(texts, pairs, advance=advance))
    if not tally.texts:
        raise UsageError(f"{table.name} has no text to count. Check the file, and {flag('text_column')}.")
    if blank:
        logger.warning("%s: %d rows have a blank text, and are not counted.", table.name, blank)

    counts = tally.counts()
    checks = tally.checks()
    is_corrected = counts[0]["corrected"]
    if is_corrected:
        about = (
            f"The shares of these {tally.texts:,} texts are corrected by {len(checks):,} checks. Each 95% interval "
            "holds if those were drawn at random from the whole table."
        )
    else:
        about = (
            f"The shares of these {tally.texts:,} texts are uncorrected: they count the model's predictions, and may "
            f"be far off. It takes {LEAST_CHECKS} checks that were drawn from this table, and there are {len(checks)}. "
            "Draw them with `retrieval-cls suggest MODEL DATA --random --output checks.xlsx`, label them, and "
            "`memory apply` the sheet."
        )
    if skipped := describe_skipped(skipped_checks(tally.scorer.memory, checks)):
        about += f" {skipped}"
    logger.log(logging.INFO if is_corrected and not skipped else logging.WARNING, "%s", about)
    if report is not None:
        widest = max((item["interval"] or [item["share"]])[-1] for item in counts)
        widest = max(widest, tally.predicted.max() / tally.texts, 0.01)
        values = {"name": Path(table.name).name, "about": about, "total": tally.texts, "widest": widest}
        write_page(Path(report), __package__, "counts.html", counts=counts, **values)
    return counts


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
