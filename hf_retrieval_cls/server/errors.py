"""Every refusal as `{"error": ...}`, the form of Hugging Face's own servers."""

from collections.abc import Mapping

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from ..core.errors import UsageError, logger, shown
from ..core.formats import JsonObject, json_text


def json_response(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json_text(content), status, headers, "application/json")


def refusal(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return json_response({"error": message}, status, headers)


def overloaded(what: str) -> HTTPException:
    return HTTPException(503, f"Too many {what} are waiting. Try again in a moment.", {"Retry-After": "1"})


def handle_errors(app: FastAPI) -> None:
    @app.exception_handler(HTTPException)
    async def refused(_: Request, error: HTTPException) -> Response:
        return refusal(error.status_code, error.detail, error.headers)

    @app.exception_handler(UsageError)
    async def misused(_: Request, error: UsageError) -> Response:
        return refusal(422, str(error))

    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> Response:
        if isinstance(error.body, bytes):
            return refusal(415, "body: send JSON, with the header Content-Type: application/json.")
        return refusal(422, " ".join(dict.fromkeys(map(_worded, error.errors()[:3]))))

    @app.exception_handler(OSError)
    async def unsaved(_: Request, error: OSError) -> Response:
        logger.error("%s", error)
        return refusal(503, f"The edit could not be saved, and was not made: {error.strerror or error}")


def _worded(fault: JsonObject) -> str:
    if fault["type"] == "json_invalid":
        return f"body: this is not valid JSON at character {fault['loc'][-1]}. {fault['ctx']['error']}."
    part, *steps = fault["loc"]
    # After the field and its positions come the names of a union's members.
    field = f"{steps[0]}{''.join(f'[{step}]' for step in steps if isinstance(step, int))}" if steps else part
    value = "" if fault["type"] in ("missing", "too_long") else f" (got {shown(fault['input'])})"
    return f"{field[:100]}: {fault['msg']}{value}."
