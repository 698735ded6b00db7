"""The review page and the reference of the routes. They load nothing from elsewhere."""

from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from jinja2 import Environment, FileSystemLoader

_HERE = Path(__file__).parent


def add_pages(app: FastAPI) -> None:
    templates = Environment(loader=FileSystemLoader(_HERE / "templates"), autoescape=True)
    app.mount("/page", StaticFiles(directory=_HERE / "page"))

    @app.get("/", include_in_schema=False)
    async def review_page() -> HTMLResponse:
        return HTMLResponse(templates.get_template("review.html").render())

    @app.get("/docs", include_in_schema=False)
    async def reference() -> HTMLResponse:
        return HTMLResponse(templates.get_template("routes.html").render(api=app.openapi()))
