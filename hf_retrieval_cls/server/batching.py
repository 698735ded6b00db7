"""Requests that arrive while the model is busy share its next pass. A lone request waits for nothing."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from ..core.prediction import Prediction
from ..core.words import MOST_TRIALS
from .errors import overloaded

# In short texts.
BATCH_COST, MOST_WAITING_COST = 64, 1024
_SHORT_TEXT, _READ_CHARACTERS = 250, 8000


class Wishes(NamedTuple):
    explain: bool = False
    words: bool = False
    at_least_one: bool | None = None


Classify = Callable[[list[str], list[str | None], Wishes], list[Prediction]]


@dataclass(frozen=True)
class _Job:
    texts: list[str]
    pairs: list[str | None]
    wishes: Wishes
    cost: int
    answer: asyncio.Future[list[Prediction]]


class Batcher:
    def __init__(self, classify: Classify) -> None:
        self._classify, self._thread = classify, ThreadPoolExecutor(1, "predictions")
        self._waiting, self._cost, self._has_work = deque[_Job](), 0, asyncio.Event()

    async def classify(self, texts: list[str], pairs: list[str | None], wishes: Wishes) -> list[Prediction]:
        """The texts must have been checked, or one request's fault would fail its whole batch."""
        cost = sum(1 + min(len(text), _READ_CHARACTERS) // _SHORT_TEXT for text in texts) or 1
        cost += MOST_TRIALS * len(texts) * wishes.words
        if self._waiting and self._cost + cost > MOST_WAITING_COST:
            raise overloaded("texts")
        job = _Job(texts, pairs, wishes, cost, asyncio.get_running_loop().create_future())
        self._waiting.append(job)
        self._cost += cost
        self._has_work.set()
        return await job.answer

    async def run(self) -> None:
        with self._thread:
            while await self._has_work.wait():
                while self._waiting:
                    await self._answer(self._next_batch())
                self._has_work.clear()

    def _next_batch(self) -> list[_Job]:
        batch = [self._waiting.popleft()]
        cost = batch[0].cost
        while (
            self._waiting and self._waiting[0].wishes == batch[0].wishes and cost + self._waiting[0].cost <= BATCH_COST
        ):
            batch.append(self._waiting.popleft())
            cost += batch[-1].cost
        self._cost -= cost
        return batch

    async def _answer(self, batch: list[_Job]) -> None:
        texts, pairs = [text for job in batch for text in job.texts], [pair for job in batch for pair in job.pairs]
        try:
            found = iter(await asyncio.wrap_future(self._thread.submit(self._classify, texts, pairs, batch[0].wishes)))
        except Exception as error:  # each request reports it as its own
            for job in batch:
                if not job.answer.done():
                    job.answer.set_exception(error)
            return
        for job in batch:
            own = list(islice(found, len(job.texts)))
            if not job.answer.done():
                job.answer.set_result(own)
