"""Checks each request's host, origin, token and size, and turns errors into refusals.

Every refusal has the form `{"error": ...}`, as on Hugging Face's own servers.
"""

import asyncio
import errno
import re
import secrets
from collections.abc import Mapping
from contextlib import suppress

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..memory.timeline import EditConflict
from ..storage.database import DatabaseFault
from ..support import JsonObject, UsageError, json_text, logger, quote_value
from .settings import MOST_BODY_BYTES, MOST_UPLOAD_BYTES, TOKEN_VARIABLE, is_loopback

# These paths need no token, since they hold nothing of the model's. The page asks for the token itself.
_OPEN_PATHS = re.compile(r"/(health|docs|openapi\.json|page/.*)?")
# The first group is a Host header's name, without the port or the brackets of an IPv6 address.
_HOST = re.compile(r"\[?(.*?)\]?(:\d+)?")
_PASSING_OVER_SECONDS = 5
_BODY_LIMIT = (MOST_BODY_BYTES, f"body: the limit is {MOST_BODY_BYTES:,} bytes. Send fewer texts at a time.")
_UPLOAD_LIMIT = (MOST_UPLOAD_BYTES, f"The file is over {MOST_UPLOAD_BYTES // 10**6} MB. Upload a part of its rows.")
_FULL_DISK = "Nothing was saved, since the server's disk is full. Try again once whoever runs it has made room."
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Middleware that refuses the requests which may not pass, and adds security headers to every response."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app = app
        self.token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        size = 0
        has_more = True
        most_bytes, too_large = _limit_of(scope)

        async def receive_within_limit() -> Message:
            nonlocal size, has_more
            message = await receive()
            has_more = message.get("more_body", False)
            size += len(message.get("body", b""))
            if size > most_bytes:
                raise HTTPException(413, too_large)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
                if message["status"] == 413 and has_more and "expect" not in Headers(scope=scope):
                    await _pass_over_body(receive)
            await send(message)

        responder = self._refusal(scope) or self.app
        await responder(scope, receive_within_limit, send_with_headers)

    def _refusal(self, scope: Scope) -> Response | None:
        """Return the response that refuses a request, or None if it may pass."""
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        name = _HOST.fullmatch(host)
        origin = headers.get("origin")
        # A page elsewhere can point its own name at this machine, but cannot know the token.
        if self.token is None and not (name and is_loopback(name[1])):
            return refusal(
                403, f"Host: {quote_value(host)} is not this machine. Use localhost, or set {TOKEN_VARIABLE}."
            )
        # A proxy may put its own Host. No site can forge the browser's word that a request is the page's own.
        is_own_page = self.token is not None and headers.get("sec-fetch-site") == "same-origin"
        if origin is not None and origin.partition("://")[2].lower() != host.lower() and not is_own_page:
            return refusal(
                403, f"Origin: {quote_value(origin)} is another site. Only this server's own page may call it."
            )
        is_open = scope["method"] in ("GET", "HEAD") and _OPEN_PATHS.fullmatch(scope["path"]) is not None
        if not (is_open or self._has_token(headers.get("authorization", ""))):
            message = f"Authorization: send the server's {TOKEN_VARIABLE}, as `Bearer TOKEN`."
            return refusal(401, message, {"WWW-Authenticate": "Bearer"})
        most_bytes, too_large = _limit_of(scope)
        if int(headers.get("content-length", "0")) > most_bytes:
            return refusal(413, too_large)
        return None

    def _has_token(self, authorization: str) -> bool:
        if self.token is None:
            return True
        scheme, _, given = authorization.partition(" ")
        return scheme.lower() == "bearer" and secrets.compare_digest(given.strip().encode(), self.token.encode())


def _limit_of(scope: Scope) -> tuple[int, str]:
    return _UPLOAD_LIMIT if scope["method"] == "PUT" and scope["path"].startswith("/uploads/") else _BODY_LIMIT


async def _pass_over_body(receive: Receive) -> None:
    """Let a client finish sending for a moment. Many read no answer until then, and would only see a reset."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_PASSING_OVER_SECONDS):
            while (await receive()).get("more_body"):
                pass


def json_response(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json_text(content), status, headers, "application/json")


def refusal(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return json_response({"error": message}, status, headers)


def overloaded(what: str) -> HTTPException:
    return HTTPException(503, f"Too many {what} are waiting. Try again in a moment.", {"Retry-After": "1"})


def handle_errors(app: FastAPI) -> None:
    """Make the app answer each kind of error with a refusal of the right status."""
    for kind in (HTTPException, RequestValidationError, UsageError, OSError):
        app.add_exception_handler(kind, _refusal_for)


async def _refusal_for(_: Request, error: Exception) -> Response:
    match error:
        case HTTPException():
            return refusal(error.status_code, error.detail, error.headers)
        case RequestValidationError(body=bytes()):
            return refusal(415, "body: send JSON, with the header Content-Type: application/json.")
        case RequestValidationError():
            messages = [_describe_fault(fault) for fault in error.errors()[:3]]
            return refusal(422, " ".join(dict.fromkeys(messages)))
        case EditConflict():
            return json_response({"error": str(error), "conflict": error.entry}, 409)
        case OSError(errno=errno.ENOSPC) | DatabaseFault(is_full=True):
            logger.error("%s", error)
            return refusal(503, _FULL_DISK, {"Retry-After": "1"})
        case DatabaseFault():
            logger.error("%s", error)
            return refusal(503, str(error), {"Retry-After": "1"}) if error.may_pass else refusal(500, str(error))
        case OSError():
            logger.error("%s", error)
            return refusal(503, f"The edit could not be saved, and was not made: {error.strerror or error}")
        case _:
            return refusal(422, str(error))


def _describe_fault(fault: JsonObject) -> str:
    """Word one of pydantic's errors as the field, what is wrong with it, and the value."""
    if fault["type"] == "json_invalid":
        return f"body: this is not valid JSON at character {fault['loc'][-1]}. {fault['ctx']['error']}."
    part, *steps = fault["loc"]
    field = part
    if steps:
        # After the field and its positions come the names of a union's members, which are left out.
        positions = "".join(f"[{step}]" for step in steps if isinstance(step, int))
        field = f"{steps[0]}{positions}"
    value = "" if fault["type"] in ("missing", "too_long") else f" (got {quote_value(fault['input'])})"
    return f"{field[:100]}: {fault['msg']}{value}."
