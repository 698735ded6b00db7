"""The queue that batches the requests for predictions.

Requests that arrive while the model is busy share its next pass. A lone request waits for nothing.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from ..inference.prediction import Prediction
from ..inference.scorer import MOST_TRIALS
from .guard import overloaded

# Work is counted in short texts. These are the most that requests share in a batch, and the most that may wait.
BATCH_COST = 64
MOST_WAITING_COST = 1024
# A text counts once more for each 250 characters, up to the 8,000th.
_SHORT_TEXT_LENGTH = 250
_MAX_COUNTED_LENGTH = 8000
# So many turns of the event loop send an answer and read the next request. When it is idle they take microseconds.
_QUIET_TURNS = 8


class AnswerOptions(NamedTuple):
    explain: bool = False
    words: bool = False
    at_least_one: bool | None = None
    is_trial: bool = False


class Answer(NamedTuple):
    prediction: Prediction
    version: str  # of the model that gave it


Classify = Callable[[list[str], list[str | None], AnswerOptions], list[Answer]]


@dataclass(frozen=True)
class _Job:
    texts: list[str]
    pairs: list[str | None]
    options: AnswerOptions
    cost: int
    answer: asyncio.Future[list[Answer]]


class Batcher:
    """A queue of requests, which one thread answers a batch at a time."""

    def __init__(self, classify: Classify) -> None:
        self._classify = classify
        self._thread = ThreadPoolExecutor(1, "predictions")
        self._waiting: deque[_Job] = deque()
        self._has_work = asyncio.Event()

    async def classify(self, texts: list[str], pairs: list[str | None], options: AnswerOptions) -> list[Answer]:
        """Wait for the texts' predictions.

        The texts must have been checked, or one request's fault would fail its whole batch.
        """
        cost = _cost_of(texts, options)
        if self._waiting and sum(job.cost for job in self._waiting) + cost > MOST_WAITING_COST:
            raise overloaded("texts")
        job = _Job(texts, pairs, options, cost, asyncio.get_running_loop().create_future())
        self._waiting.append(job)
        self._has_work.set()
        return await job.answer

    async def run(self) -> None:
        with self._thread:
            while await self._has_work.wait():
                while self._waiting:
                    await self._answer(self._next_batch())
                    await self._let_callers_return()
                self._has_work.clear()

    async def _let_callers_return(self) -> None:
        """Take requests for as long as they keep coming. Else callers split into two halves that take turns."""
        quiet_turns = 0
        while quiet_turns < _QUIET_TURNS and len(self._waiting) < BATCH_COST:
            before = len(self._waiting)
            await asyncio.sleep(0)
            quiet_turns = quiet_turns + 1 if len(self._waiting) == before else 0

    def _next_batch(self) -> list[_Job]:
        """Take the oldest job, and those right after it that have the same options and fit beside it."""
        batch = [self._waiting.popleft()]
        cost = batch[0].cost
        while self._waiting:
            job = self._waiting[0]
            if job.options != batch[0].options or cost + job.cost > BATCH_COST:
                break
            batch.append(self._waiting.popleft())
            cost += job.cost
        return batch

    async def _answer(self, batch: list[_Job]) -> None:
        texts = [text for job in batch for text in job.texts]
        pairs = [pair for job in batch for pair in job.pairs]
        try:
            work = self._thread.submit(self._classify, texts, pairs, batch[0].options)
            predictions = iter(await asyncio.wrap_future(work))
        except Exception as error:  # each request reports it as its own
            for job in batch:
                if not job.answer.done():
                    job.answer.set_exception(error)
            return
        for job in batch:
            answers = list(islice(predictions, len(job.texts)))
            if not job.answer.done():
                job.answer.set_result(answers)


def _cost_of(texts: list[str], options: AnswerOptions) -> int:
    cost = sum(1 + min(len(text), _MAX_COUNTED_LENGTH) // _SHORT_TEXT_LENGTH for text in texts)
    if options.words:
        cost += MOST_TRIALS * len(texts)
    return max(cost, 1)
