"""What one process of the server holds and runs, and how a route gets at it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, cast

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from threadpoolctl import threadpool_limits

from ..data.uploads import drop_orphans
from ..evaluation.remeasuring import Choices
from ..inference.prediction import Prediction
from ..loading import Model
from ..memory.rows import Example
from ..review.pool import rows_by_digest
from ..storage.database import DatabaseFault
from ..storage.reader import Source
from ..support import JsonObject, logger
from .batching import Answer, AnswerOptions, Batcher
from .collecting import Collector
from .figures import Measurer
from .making.jobs import Jobs
from .metrics import Metrics
from .reviewing.inbox import Inbox, Inboxes
from .served import Frozen, ServedModel, SharedValue
from .settings import Settings
from .watching import Watcher


class Worker:
    """One process of the server. Workers share only what is in the model's folder."""

    def __init__(self, settings: Settings) -> None:
        # The inbox goes first, since a fault in it shows at once.
        inbox = None
        if settings.inbox is not None:
            inbox = Inbox.of_file(settings.inbox, settings.reading, Source(settings.model).fields())
        self.served = ServedModel(settings.model, read_only=settings.read_only)
        self.desk = self.served.desk
        if not self.served.read_only:
            self._prepare_folder(settings)
        self.metrics = Metrics()
        self.batcher = Batcher(self._classify)
        self.collector = Collector(Path(settings.model)) if settings.collect else None
        self.collected = self.collector.collected if self.collector else None
        self.inboxes = Inboxes(self.served, inbox, self.collected)
        self.measurer = Measurer(self.served)
        self.watcher = Watcher(self.served, self.inboxes, self.collected)
        self.jobs = Jobs(self.served, settings.encoder)
        self.precision_choices = SharedValue[Choices | None]()
        self.suspects = SharedValue[list[tuple[Example, JsonObject]]]()

    @property
    def model(self) -> Model:
        return self.served.model

    @asynccontextmanager
    async def lifespan(self, _: FastAPI) -> AsyncIterator[None]:
        """Run the background work for as long as the server answers."""
        work = [self.batcher.run(), self.served.follow(), self.measurer.run(), self.watcher.run()]
        if self.collector:
            work.append(self.collector.run())
        tasks = list(map(asyncio.create_task, work))
        if not self.served.is_empty:
            await asyncio.to_thread(self.inboxes.start_encoding, self.model)
        # After each product NumPy's threads would spin for a while, on the cores that the encoder needs next.
        with threadpool_limits(1, "blas"):
            yield
        for task in tasks:
            task.cancel()
        if self.collector:
            self.collector.write()
        self.jobs.close()
        self.inboxes.close()
        self.served.close()

    def find_text(self, digest: str) -> tuple[str | None, str | None] | None:
        """Look for a text in the memory, and then in the inbox."""
        memory = self.model._parts.store.memory
        if rows := rows_by_digest(memory).get(digest):
            return memory.examples[rows[0]].text, memory.examples[rows[0]].text_pair
        inbox = self.inboxes.current() if self.inboxes.stamp() else None
        if inbox and digest in inbox.place_of:
            row = inbox.rows[inbox.place_of[digest]]
            return row.text, row.text_pair
        return None

    def _classify(self, texts: list[str], pairs: list[str | None], options: AnswerOptions) -> list[Answer]:
        model = Frozen(self.model)
        if options.explain:
            explained = model.explain(texts, pairs, at_least_one=options.at_least_one, words=options.words)
            predictions = cast(list[Prediction], explained)
        else:
            predictions = model.predict(texts, pairs, at_least_one=options.at_least_one)
        # The texts that people look into are the doubtful ones, which would look like drift.
        if not (options.words or options.is_trial):
            self.metrics.count(predictions)
            if self.collector:
                self.collector.note(texts, pairs, predictions)
        return [Answer(prediction, model.version) for prediction in predictions]

    def _prepare_folder(self, settings: Settings) -> None:
        """Clear up after a killed server, and note where the inbox is, so that `memory erase` can search it."""
        try:
            drop_orphans(Path(settings.model))
            self.desk.import_skips()
            if settings.inbox is not None:
                path = Path(settings.inbox).expanduser().resolve()
                self.desk.set_fact("inbox_file", {"path": str(path), "reading": settings.reading})
        except (DatabaseFault, OSError) as error:
            logger.warning("Predictions and edits work, and the review page does not. %s", error)


async def _worker_of(request: Request) -> Worker:
    return request.app.state.worker


# A route's parameter of this type gets the worker that answers.
ThisWorker = Annotated[Worker, Depends(_worker_of)]


def current_router(tag: str, prefix: str = "") -> APIRouter:
    """Make a router whose routes first catch up with the model's folder, and name the version in their answers."""

    async def catch_up(worker: ThisWorker, response: Response) -> None:
        await worker.served.current(response)

    return APIRouter(tags=[tag], prefix=prefix, dependencies=[Depends(catch_up)])
