"""The figures on the checks: keeping them up to date, their age, and how the traffic has moved since."""

import asyncio
import time
from datetime import date
from typing import TypedDict

from fastapi import HTTPException

from ..evaluation.estimate import LEAST_CHECKS, with_check_figures
from ..evaluation.restarts import unseen_checks
from ..inference.classifier import Classifier
from ..inference.moving import with_measurements
from ..memory.memory import Memory
from ..storage.collected import Collected, today
from ..storage.database import DatabaseFault
from ..support import UsageError, logger, muted
from .served import ServedModel

# Measuring waits for a pause in the edits, but not for ever.
PAUSE_SECONDS = 2.0
_PAUSE_FACTOR = 20  # the pause is this many times as long as measuring takes, where that is longer
_MOST_PAUSE_SECONDS = 6.0
_MOST_WAIT_SECONDS = 30.0


class Shares(TypedDict):
    """The share of the texts that get no label, and that get each label."""

    abstained: float
    labels: dict[str, float]


class CheckFigures(TypedDict):
    rows: int
    age_days: int  # of the newest
    figures: dict[str, float]
    shares: Shares | None  # None where the threshold has changed since


class TrafficShares(TypedDict):
    since: str  # the day of the newest check, or the first one after it that was collected
    texts: int
    shares: Shares
    moved: Shares | None  # these shares less the checks'


def check_figures(memory: Memory) -> CheckFigures | None:
    if not memory.is_measured_on_checks:
        return None
    estimate = memory.report["estimate"]
    answers = memory.report.get("answers", {})
    figures = {
        memory.space.figure: estimate[memory.space.figure],
        "coverage": answers.get("coverage"),
        "precision": answers.get("precision"),
    }
    shares: Shares | None = None
    if "label_shares" in answers:
        shares = {"abstained": 1 - answers["coverage"], "labels": answers["label_shares"]}
    return {
        "rows": estimate["rows"],
        "age_days": (date.fromisoformat(today()) - date.fromisoformat(estimate["newest_check"])).days,
        "figures": {name: value for name, value in figures.items() if value is not None},
        "shares": shares,
    }


def traffic_since_checks(memory: Memory, collected: Collected | None) -> TrafficShares | None:
    """Return None where nothing was collected, or it cannot be read. Without checks, it is all the collected days."""
    if collected is None:
        return None
    try:
        counts, first_day = collected.counts_since(memory.report.get("estimate", {}).get("newest_check", ""))
    except DatabaseFault:  # the collector has it in the log
        return None
    if first_day is None:
        return None
    texts = counts["texts", ""]
    labels = {label: count / texts for (kind, label), count in counts.items() if kind == "label"}
    shares: Shares = {"abstained": counts["abstained", ""] / texts, "labels": labels}
    checks = check_figures(memory)
    moved: Shares | None = None
    if checks and (before := checks["shares"]):
        moved = {
            "abstained": shares["abstained"] - before["abstained"],
            "labels": {name: labels.get(name, 0) - before["labels"].get(name, 0) for name in before["labels"] | labels},
        }
    return {"since": first_day, "texts": texts, "shares": shares, "moved": moved}


def needs_measuring(memory: Memory) -> bool:
    """Say whether there are enough checks, and the figures are not those of this very version on them."""
    is_current = memory.is_measured_on_checks and memory.report["estimate"]["revision"] == memory.revision
    return not (is_current and "answers" in memory.report) and len(unseen_checks(memory)) >= LEAST_CHECKS


class Measurer:
    """Calibrates on the checks and sets the threshold again, in the background, so that no answer waits for that."""

    def __init__(self, served: ServedModel) -> None:
        self._served = served
        self._is_asked = asyncio.Event()

    def ask(self) -> None:
        self._is_asked.set()

    async def run(self) -> None:
        pause = PAUSE_SECONDS
        while await self._is_asked.wait():
            deadline = time.monotonic() + _MOST_WAIT_SECONDS
            while (wait := min(self._served.edited_at + pause, deadline) - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            self._is_asked.clear()
            started = time.monotonic()
            try:
                await self._measure()
            except (UsageError, OSError, HTTPException) as error:
                logger.warning("The figures could not be brought up to date. %s", error)
            pause = max(PAUSE_SECONDS, min(_MOST_PAUSE_SECONDS, _PAUSE_FACTOR * (time.monotonic() - started)))

    async def _measure(self) -> None:
        model = self._served.model
        memory = model._parts.store.memory
        if not needs_measuring(memory):
            return
        with muted():  # the status has all that they say
            measured = await asyncio.to_thread(with_check_figures, model._parts.readout, memory)

        def adopt(present: Classifier) -> None:
            """Later answers only make the figures a little old. Other classes or thresholds make them wrong."""
            store = present._parts.store
            if present is model and _rules(store.memory) == _rules(memory):
                store.annotate(lambda later: with_measurements(later, measured))

        await self._served.edit(adopt)
        if self._served.model._parts.store.memory.revision != memory.revision:
            self.ask()


def _rules(memory: Memory) -> tuple[object, ...]:
    return memory.threshold, [(item.name, item.threshold, item.is_none) for item in memory.classes]
