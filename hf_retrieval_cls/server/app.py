"""Puts one worker's application together from its routes, pages and middleware."""

import mimetypes
from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

from .bodies import Refusal
from .editing.history_routes import history_routes
from .editing.memory_routes import class_routes, example_routes
from .guard import Guard, handle_errors
from .making.routes import job_routes, upload_routes
from .metrics import Timing
from .model_routes import monitoring_routes, prediction_routes, status_routes
from .reviewing.routes import inbox_routes
from .settings import MOST_BODY_BYTES, MOST_TEXTS, TOKEN_VARIABLE, Settings, token
from .worker import Worker

_API_DESCRIPTION = (
    f"A request takes up to {MOST_TEXTS:,} texts in {MOST_BODY_BYTES:,} bytes of JSON. An edit is on disk before it is "
    f"answered. If the server has a {TOKEN_VARIABLE}, send it as `Authorization: Bearer TOKEN`. "
    "An edit's answer names its entry in the header `X-Action`. One that conflicts with another is a 409."
)
# Windows takes these from its registry, where a script may be text/plain, which a browser refuses to run.
_PAGE_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_SERVER_FOLDER = Path(__file__).parent


def new_app(settings: Settings) -> FastAPI:
    worker = Worker(settings)
    app = FastAPI(
        title="retrieval-cls",
        description=_API_DESCRIPTION,
        version="1",
        lifespan=worker.lifespan,
        docs_url=None,
        redoc_url=None,
        responses={"4XX": {"model": Refusal, "description": "Refused"}, 503: {"model": Refusal}},
    )
    app.state.worker = worker
    app.state.served = worker.served
    routers = (
        prediction_routes,
        example_routes,
        class_routes,
        history_routes(worker.served, worker.find_text),
        status_routes,
        inbox_routes,
        upload_routes,
        job_routes,
        monitoring_routes,
    )
    for router in routers:
        app.include_router(router)
    for suffix, media_type in _PAGE_TYPES.items():
        mimetypes.add_type(media_type, suffix)
    app.mount("/page", StaticFiles(directory=_SERVER_FOLDER / "page"))

    @app.get("/", include_in_schema=False)
    async def review_page() -> HTMLResponse:
        return _rendered("review.html")

    @app.get("/docs", include_in_schema=False)
    async def reference() -> HTMLResponse:
        return _rendered("routes.html", api=app.openapi())

    handle_errors(app)
    app.add_middleware(Guard, token=token())
    app.add_middleware(Timing, metrics=worker.metrics)
    return app


def _rendered(template: str, **values: object) -> HTMLResponse:
    from jinja2 import Environment, FileSystemLoader  # a server that only predicts never needs it

    templates = Environment(loader=FileSystemLoader(_SERVER_FOLDER / "templates"), autoescape=True)
    return HTMLResponse(templates.get_template(template).render(values))
