"""Puts one worker's application together from its routes, pages and middleware."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import cast

from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from jinja2 import Environment, FileSystemLoader
from prometheus_client import CONTENT_TYPE_LATEST

from ..inference.prediction import Prediction
from ..support.formats import JsonObject
from .bodies import Refusal
from .guard import Guard, handle_errors
from .inbox import Inbox
from .memory_routes import example_routes, model_routes
from .metrics import Metrics, Timing
from .prediction_routes import AnswerOptions, Batcher, prediction_routes
from .review_routes import correction_routes, inbox_routes
from .served import ServedModel
from .settings import MOST_BODY_BYTES, MOST_TEXTS, TOKEN_VARIABLE, Settings, token

_API_DESCRIPTION = (
    f"A request takes up to {MOST_TEXTS:,} texts in {MOST_BODY_BYTES:,} bytes of JSON. An edit is on disk before it is "
    f"answered. If the server has a {TOKEN_VARIABLE}, send it as `Authorization: Bearer TOKEN`."
)
_SERVER_FOLDER = Path(__file__).parent


def new_app(settings: Settings) -> FastAPI:
    # The inbox goes first, since a fault in it shows at once.
    inbox = None if settings.inbox is None else Inbox(settings.inbox, settings.reading, Path(settings.model))
    served = ServedModel(settings.model, read_only=settings.read_only)
    metrics = Metrics()

    def classify(texts: list[str], pairs: list[str | None], options: AnswerOptions) -> list[Prediction]:
        if options.explain:
            explained = served.model.explain(texts, pairs, at_least_one=options.at_least_one, words=options.words)
            predictions = cast(list[Prediction], explained)
        else:
            predictions = served.model.predict(texts, pairs, at_least_one=options.at_least_one)
        # The page asks for words, and the texts that it reviews are the doubtful ones, which would look like drift.
        if not options.words:
            metrics.count(predictions)
        return predictions

    batcher = Batcher(classify)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(batcher.run()), asyncio.create_task(served.follow())]
        if inbox:
            inbox.pool(served.model)
        yield
        for task in tasks:
            task.cancel()
        if inbox:
            inbox.close()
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
    routers = (
        prediction_routes(batcher, served),
        example_routes(served),
        correction_routes(served),
        model_routes(served, inbox is not None),
        inbox_routes(served, inbox),
        _monitoring_routes(metrics),
    )
    for router in routers:
        app.include_router(router)
    add_pages(app)
    handle_errors(app)
    app.add_middleware(Guard, token=token())
    app.add_middleware(Timing, metrics=metrics)
    return app


def _monitoring_routes(metrics: Metrics) -> APIRouter:
    router = APIRouter(tags=["Monitoring"])

    @router.get("/health")
    async def health() -> JsonObject:
        """Answers once the model is loaded. It needs no token."""
        return {"status": "ok"}

    @router.get("/metrics", response_class=Response)
    def prometheus_metrics() -> Response:
        """Gives latency, labels, and the counts of abstained and unfamiliar texts."""
        return Response(metrics.exposition(), media_type=CONTENT_TYPE_LATEST)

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
