"""Puts one worker's application together from its routes, pages and middleware."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import cast

from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from jinja2 import Environment, FileSystemLoader
from prometheus_client import CONTENT_TYPE_LATEST

from ..data.uploads import drop_orphans
from ..inference.prediction import Prediction
from ..review.pool import rows_by_digest
from ..storage.collected import Collected
from ..storage.database import DatabaseFault
from ..storage.desk import Desk
from ..support.formats import JsonObject
from ..support.log import logger
from .bodies import Refusal
from .collecting import Collector
from .drift import check_figures, gauges, traffic_since_checks
from .editing.history_routes import history_routes
from .editing.memory_routes import class_routes, correction_routes, example_edit_routes, example_routes
from .editing.suspect_routes import suspect_routes
from .guard import Guard, handle_errors
from .making.jobs import Jobs
from .making.routes import job_routes, upload_routes
from .metrics import Metrics, Timing
from .prediction_routes import Answer, AnswerOptions, Batcher, prediction_routes
from .reviewing.figures import Measurer
from .reviewing.inbox import Inbox
from .reviewing.inbox_routes import row_routes, summary_routes, ticket_routes
from .reviewing.inboxes import Inboxes
from .served import Frozen, ServedModel, Version
from .settings import MOST_BODY_BYTES, MOST_TEXTS, TOKEN_VARIABLE, Settings, token
from .status_routes import status_routes, threshold_routes

_API_DESCRIPTION = (
    f"A request takes up to {MOST_TEXTS:,} texts in {MOST_BODY_BYTES:,} bytes of JSON. An edit is on disk before it is "
    f"answered. If the server has a {TOKEN_VARIABLE}, send it as `Authorization: Bearer TOKEN`. "
    "An edit's answer names its entry in the header `X-Action`. One that conflicts with another is a 409."
)
_SERVER_FOLDER = Path(__file__).parent


def new_app(settings: Settings) -> FastAPI:
    # The inbox goes first, since a fault in it shows at once.
    folder = Path(settings.model)
    inbox = None if settings.inbox is None else Inbox.of_file(settings.inbox, settings.reading, settings.model)
    served = ServedModel(settings.model, read_only=settings.read_only)
    if not served.read_only:
        _prepare_folder(folder, served.desk, settings)
    metrics = Metrics()
    collector = Collector(folder) if settings.collect else None
    collected = collector.collected if collector else None
    inboxes = Inboxes(served, inbox, collected)
    measurer = Measurer(served)
    jobs = Jobs(served, settings.encoder)

    def classify(texts: list[str], pairs: list[str | None], options: AnswerOptions) -> list[Answer]:
        predictions, version = _predictions(served, texts, pairs, options)
        # The page asks for words, and the texts that it reviews are the doubtful ones, which would look like drift.
        if not options.words:
            metrics.count(predictions)
            if collector:
                collector.note(texts, pairs, predictions)
        return [Answer(prediction, version) for prediction in predictions]

    batcher = Batcher(classify)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        work = [batcher.run(), served.follow(), measurer.run(), *([collector.run()] if collector else [])]
        tasks = list(map(asyncio.create_task, work))
        if not served.is_empty:
            await asyncio.to_thread(inboxes.start_encoding, served.model)
        yield
        for task in tasks:
            task.cancel()
        if collector:
            collector.write()
        jobs.close()
        inboxes.close()
        served.close()

    app = FastAPI(
        title="retrieval-cls",
        description=_API_DESCRIPTION,
        version="1",
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        responses={"4XX": {"model": Refusal, "description": "Refused"}, 503: {"model": Refusal}},
    )
    app.state.served = served
    routers = (
        prediction_routes(batcher, served),
        example_routes(served),
        example_edit_routes(served),
        correction_routes(served),
        suspect_routes(served),
        class_routes(served),
        history_routes(served, partial(_find_text, served, inboxes)),
        status_routes(served, inboxes, jobs, collected),
        threshold_routes(served, measurer),
        ticket_routes(served, inboxes, measurer),
        row_routes(served, inboxes),
        summary_routes(served, inboxes),
        upload_routes(served, inboxes, jobs),
        job_routes(served, jobs),
        _monitoring_routes(metrics, served, collected),
    )
    for router in routers:
        app.include_router(router)
    add_pages(app)
    handle_errors(app)
    app.add_middleware(Guard, token=token())
    app.add_middleware(Timing, metrics=metrics)
    return app


def _prepare_folder(folder: Path, desk: Desk, settings: Settings) -> None:
    """Clear up after a killed server, and note where the inbox is, so that `memory erase` can search it."""
    try:
        drop_orphans(folder)
        desk.import_skips()
        if settings.inbox is not None:
            path = Path(settings.inbox).expanduser().resolve()
            desk.set_fact("inbox_file", {"path": str(path), "reading": settings.reading})
    except (DatabaseFault, OSError) as error:
        logger.warning("Predictions and edits work, and the review page does not. %s", error)


def _predictions(
    served: ServedModel, texts: list[str], pairs: list[str | None], options: AnswerOptions
) -> tuple[list[Prediction], str]:
    """Classify texts, and name the version that did it."""
    frozen = Frozen(served.model)
    if options.explain:
        explained = frozen.explain(texts, pairs, at_least_one=options.at_least_one, words=options.words)
        return cast(list[Prediction], explained), frozen.version
    return frozen.predict(texts, pairs, at_least_one=options.at_least_one), frozen.version


def _find_text(served: ServedModel, inboxes: Inboxes, digest: str) -> tuple[str | None, str | None] | None:
    """Look for a text in the memory, and then in the inbox."""
    memory = served.model.parts.store.memory
    if rows := rows_by_digest(memory).get(digest):
        return memory.examples[rows[0]].text, memory.examples[rows[0]].text_pair
    inbox = inboxes.current() if inboxes.stamp() else None
    if inbox and digest in inbox.place_of:
        row = inbox.rows[inbox.place_of[digest]]
        return row.text, row.text_pair
    return None


def _monitoring_routes(metrics: Metrics, served: ServedModel, collected: Collected | None) -> APIRouter:
    router = APIRouter(tags=["Monitoring"])

    @router.get("/health")
    @router.head("/health", include_in_schema=False)
    async def health() -> JsonObject:
        """Answers once the model is loaded. It needs no token, and says so if the model's folder is gone."""
        if served.is_empty:
            return {"status": "waiting for a first model"}
        return {"status": "ok" if served.has_folder else "serving the last version, since the model's folder is gone"}

    @router.get("/metrics", response_class=Response)
    def prometheus_metrics() -> Response:
        """Gives latency, labels, abstentions, the checks' figures, and the shares of the traffic since."""
        model = served.model
        memory = model.parts.store.memory
        own = gauges(str(Version.of(model)), check_figures(memory), traffic_since_checks(memory, collected))
        return Response(metrics.exposition(list(own)), media_type=CONTENT_TYPE_LATEST)

    return router


def add_pages(app: FastAPI) -> None:
    """Add the review page, its static files, and the reference of the routes."""
    templates = Environment(loader=FileSystemLoader(_SERVER_FOLDER / "templates"), autoescape=True)
    app.mount("/page", StaticFiles(directory=_SERVER_FOLDER / "page"))

    @app.get("/", include_in_schema=False)
    async def review_page() -> HTMLResponse:
        return HTMLResponse(templates.get_template("review.html").render())

    @app.get("/docs", include_in_schema=False)
    async def reference() -> HTMLResponse:
        return HTMLResponse(templates.get_template("routes.html").render(api=app.openapi()))
