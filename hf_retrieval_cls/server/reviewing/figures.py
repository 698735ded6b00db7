"""Keeping the figures on the checks up to date in the background, so that no answer waits for them."""

import asyncio
import time

from fastapi import HTTPException

from ...inference.classifier import Classifier
from ...inference.measuring.estimate import LEAST_CHECKS, unseen_checks, with_check_figures
from ...inference.measuring.wording import is_on_checks
from ...inference.moving import with_measurements
from ...memory.memory import Memory
from ...support.errors import UsageError
from ...support.log import logger, muted
from ..served import ServedModel

# It waits for a pause in the edits, but not for ever.
PAUSE_SECONDS = 2.0
_MOST_WAIT_SECONDS = 30.0


def needs_measuring(memory: Memory) -> bool:
    """Say whether there are enough checks, and the figures are not those of this very version on them."""
    is_current = is_on_checks(memory) and memory.report["estimate"]["revision"] == memory.revision
    return not (is_current and "answers" in memory.report) and len(unseen_checks(memory)) >= LEAST_CHECKS


class Measurer:
    """Does what adding checks does: it calibrates, and sets the threshold for the precision that was chosen."""

    def __init__(self, served: ServedModel) -> None:
        self._served = served
        self._is_asked = asyncio.Event()

    def ask(self) -> None:
        self._is_asked.set()

    async def run(self) -> None:
        while await self._is_asked.wait():
            deadline = time.monotonic() + _MOST_WAIT_SECONDS
            while (wait := min(self._served.edited_at + PAUSE_SECONDS, deadline) - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            self._is_asked.clear()
            try:
                await self._measure()
            except (UsageError, OSError, HTTPException) as error:
                logger.warning("The figures could not be brought up to date. %s", error)

    async def _measure(self) -> None:
        model = self._served.model
        memory = model.parts.store.memory
        if not needs_measuring(memory):
            return
        with muted():  # the status has all that they say
            measured = await asyncio.to_thread(with_check_figures, model.parts.readout, memory)

        def adopt(present: Classifier) -> None:
            """Later answers only make the figures a little old. Other classes or thresholds make them wrong."""
            store = present.parts.store
            if present is model and _rules(store.memory) == _rules(memory):
                store.annotate(lambda later: with_measurements(later, measured))

        await self._served.edit(adopt)
        if self._served.model.parts.store.memory.revision != memory.revision:
            self.ask()


def _rules(memory: Memory) -> tuple[object, ...]:
    return memory.threshold, [(own.name, own.threshold, own.is_none) for own in memory.classes]
