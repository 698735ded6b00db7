"""Which texts to label: those that the model is least decided on, or a random sample to measure it by."""

import heapq
import math
import secrets
from collections.abc import Iterable, Iterator
from random import Random
from typing import Literal, NamedTuple, overload

import numpy as np

from ..data.sources import DataSource, Row, open_rows
from ..data.table import read_options
from ..evaluation.drift import LEAST_CHECKS
from ..evaluation.held_out import was_shaped_by
from ..evaluation.restarts import Restart
from ..evaluation.traffic import Traffic
from ..inference.classifier import Classifier
from ..inference.scorer import Parts, Scorer
from ..memory.draws import draw_of
from ..memory.inputs import plain_value
from ..memory.labels import Label
from ..memory.memory import Memory
from ..storage.collected import today
from ..support import UsageError, logger, quote_value
from .pool import Pool, PoolRow, described_row, encoded_pool, read_pool

_NEAR_COPY = 0.9
# Before checks are drawn from a table, so many of its texts are compared with the earlier checks.
_COMPARED = 200
# Junk is unlike every example, so the model is undecided on all of it. The least familiar texts therefore get at most
# this many times their share of the picks, in so many bands of familiarity.
_MOST_EXCESS = 1.5
_BANDS = 20
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class Suggestion(PoolRow):
    best_label: Label
    score: float
    reason: str


class Check(PoolRow):
    source: str
    draw: str


class Ranking(NamedTuple):
    rows: np.ndarray  # the most worth labelling first, without those where "none of these" wins
    considered: np.ndarray  # all that were looked at
    bands: np.ndarray  # the familiarities that part those into equal bands


@overload
def suggest(
    model: Classifier,
    data: DataSource,
    n: int = ...,
    *,
    random: Literal[False] = ...,
    progress: bool = ...,
    **reading: object,
) -> list[Suggestion]: ...


@overload
def suggest(
    model: Classifier, data: DataSource, n: int = ..., *, random: Literal[True], progress: bool = ..., **reading: object
) -> list[Check]: ...


def suggest(
    model: Classifier, data: DataSource, n: int = 50, *, random: bool = False, progress: bool = False, **reading: object
) -> list[Suggestion] | list[Check]:
    """Pick the texts most worth labelling, without near-copies and without those that the memory has.

    Args:
        model: A model, or an exported one.
        data: Up to 50,000 texts, in any form that `read_examples` reads. Labels are not needed.
        n: How many to pick.
        random: Draw checks instead, anew on each call and from any number of texts. Every row has the same chance,
            also a copy or a text that the memory has. About 150 make a good measure.
        progress: Show a bar on a terminal.
        **reading: The options of `read_examples`.

    Returns:
        Dicts with `row` (from 0), `text`, `best_label`, `score` and `reason`, the most useful first. A check has its
        `source` and `draw` in place of the last three, since a person who sees the model's guess leans towards it.

    Example:
        >>> [item["row"] for item in suggest(model, ["Locked out", "No invoice", "No invoice"])]
        [1]
    """
    count = plain_value(n)
    if not isinstance(count, int) or count < 1:
        raise UsageError(f"n={quote_value(n)} is not valid. Give a whole number from 1.")
    options = read_options(reading, model._parts.store.memory.fields)
    if random:
        table, _, stream = open_rows(data, options, labelled=False, split="test")
        return _drawn(model._parts, table.name, stream, count)
    _, _, rows = read_pool(data, options)
    pool = encoded_pool(model._parts.encoder, rows, progress)
    scorer = model._parts.scorer()
    return suggestions(scorer, pool, by_doubt(scorer, pool, pool.open_rows(scorer.memory)).rows, count)


def _drawn(parts: Parts, name: str, rows: Iterable[Row], count: int) -> list[Check]:
    """Draw rows that have a text, in a random order, so that the start of a half-labelled sheet is a sample too."""
    generator = Random()
    latest = Restart.latest(parts.store.memory)
    unfinished = set() if latest.is_measured else {check.digest for check in latest.checks}
    met: set[str] = set()

    def filled() -> Iterator[tuple[int, Row]]:
        for number, row in enumerate(rows):
            if unfinished and row.digest in unfinished:
                met.add(row.digest)
            if row.text:
                yield number, row

    drawn = heapq.nsmallest(max(count, _COMPARED), filled(), key=lambda _: generator.random())
    sample = drawn[:count]
    if len(sample) < count:
        logger.info("%s has only %d texts, so all of them were drawn.", name, len(sample))
    fingerprints = parts.fingerprints([row.text for _, row in sample], [row.text_pair for _, row in sample])
    if trained := was_shaped_by(parts.store.memory, fingerprints).sum():
        logger.warning(
            f"The encoder has learned from {trained} of these {len(sample)} texts, so those will enter no figure until "
            "you train again. Newer traffic makes better checks."
        )
    compared = [row for _, row in drawn[:_COMPARED]]
    sheet = secrets.token_hex(4)
    restart = latest.number_for(sheet, met | {row.digest for row in compared}, _differs_from_checks(parts, compared))
    if restart:
        logger.info("%s differs from the earlier checks. It takes %d of its own to replace them.", name, LEAST_CHECKS)
    draw = draw_of(today(), restart, sheet, len(sample)).draw
    return [{**described_row(number, row), "source": "check", "draw": draw} for number, row in sample]


def _differs_from_checks(parts: Parts, rows: list[Row]) -> bool:
    if not (rows and parts.store.memory.is_measured_on_checks):
        return False
    scorer = parts.scorer()
    encoded = encoded_pool(parts.encoder, rows, progress=False).encoded
    traffic = Traffic(scorer, parts.encoder.segmenter)
    traffic.add(encoded, scorer.predictions(encoded))
    standing = traffic.standing(parts.encoder.encode)
    return bool(standing and standing["is_withdrawn"])


def by_doubt(scorer: Scorer, pool: Pool, rows: np.ndarray, bands: np.ndarray | None = None) -> Ranking:
    """Sort rows by the lead of the best class over the second, or by how near a tag is to its threshold.

    Where the rows are only a part of the inbox, `bands` are those of an earlier ranking of all of it.
    """
    memory = scorer.memory
    if not len(rows):
        return Ranking(rows, rows, np.zeros(_BANDS - 1))
    blocks = []
    for _, logits in scorer.logits(pool.encoded.take(rows)):
        probabilities = logits.probabilities(memory).astype(np.float64)
        margins = memory.space.margins(probabilities, memory.least_score)
        blocks.append((margins, np.nan_to_num(logits.familiarity), memory.is_none[probabilities.argmax(1)]))
    margins, familiarity, is_none = map(np.concatenate, zip(*blocks, strict=True))
    if bands is None:
        bands = np.quantile(familiarity, np.arange(1, _BANDS) / _BANDS) - 1e-5  # so that rounding moves no row
    order = np.argsort(margins, kind="stable")
    order = order[~is_none[order]]
    places = _rationed(np.searchsorted(bands, familiarity[order], side="right"), turn=len(memory.corrections))
    return Ranking(rows[order[places]], rows, bands)


def _rationed(bands: np.ndarray, turn: int) -> list[int]:
    """Reorder ranked rows, given their bands, so that no start of the order has too many from the lowest bands.

    Each turn takes the best row from some band up. Steps of the golden ratio spread those bands evenly, also over
    the first few turns. The first `turn` moves on with each correction, since the page takes one row at a time.
    """
    queues = [np.flatnonzero(bands == band)[::-1].tolist() for band in range(_BANDS)]
    places = []
    for step in range(turn, turn + len(bands)):
        lowest = int((0.5 + step * _GOLDEN_RATIO) % 1 / _MOST_EXCESS * _BANDS)
        allowed = list(filter(None, queues[lowest:])) or list(filter(None, queues))
        places.append(min(allowed, key=lambda queue: queue[-1]).pop())
    return places


def suggestions(scorer: Scorer, pool: Pool, ranked: np.ndarray, count: int) -> list[Suggestion]:
    """Take the first of the `ranked` rows, and pass over near-copies of those that were taken."""
    if not len(ranked):
        return []
    memory = scorer.memory
    units, _ = pool.units(memory, ranked)
    fingerprints = pool.encoded.fingerprints[ranked]
    is_free = np.ones(len(ranked), bool)
    chosen: list[int] = []
    while len(chosen) < count and is_free.any():
        place = int(is_free.argmax())
        is_copy = fingerprints == fingerprints[place]
        # The first of its copies, since their own order is one of rounding, which differs between processors.
        chosen.append(int(ranked[is_copy].min()))
        is_free &= (units @ units[place] < _NEAR_COPY) & ~is_copy
    picked: list[Suggestion] = []
    for row, found in zip(chosen, scorer.predictions(pool.encoded.take(chosen)), strict=True):
        margin = _describe_margin(memory, found.scores)
        reason = f"Unlike the examples. {margin}" if found.unfamiliar else margin
        described = described_row(row, pool.rows[row])
        picked.append({**described, "best_label": found.best_label, "score": found.score, "reason": reason})
    return picked


def _describe_margin(memory: Memory, scores: dict[Label, float]) -> str:
    if memory.multi_label:
        tag = min(scores, key=lambda tag: abs(scores[tag] - memory.least_score))
        return f"{tag} scores {scores[tag]:.0%}, and a tag needs {memory.least_score:.0%}."
    best, second = sorted(scores, key=lambda label: -scores[label])[:2]
    wording = "Close between {} and {}." if scores[best] - scores[second] < 0.25 else "{} leads {}."
    return wording.format(f"{best} ({scores[best]:.0%})", f"{second} ({scores[second]:.0%})")
