"""Who may ask: Host, Origin and the token. And how much: the size of a body."""

import re
import secrets

from fastapi import Response
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..core.errors import shown
from .errors import refusal
from .settings import MOST_BODY_BYTES, TOKEN_VARIABLE, is_loopback

# They hold nothing of the model's. The page asks for the token itself.
_OPEN = re.compile(r"/(health|docs|openapi\.json|page/.*)?")
_HOST = re.compile(r"\[?(.*?)\]?(:\d+)?")
_TOO_LARGE = f"body: the limit is {MOST_BODY_BYTES:,} bytes. Send fewer texts at a time."
_HEADERS = {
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
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app, self.token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        size = 0

        async def counted() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > MOST_BODY_BYTES:
                raise HTTPException(413, _TOO_LARGE)
            return message

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._refusal(scope) or self.app)(scope, counted, with_headers)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", ""), headers.get("origin")
        # A page elsewhere can point its own name at this machine, but cannot know the token.
        if self.token is None and not ((name := _HOST.fullmatch(host)) and is_loopback(name[1])):
            return refusal(403, f"Host: {shown(host)} is not this machine. Use localhost, or set {TOKEN_VARIABLE}.")
        if origin is not None and origin.partition("://")[2].lower() != host.lower():
            return refusal(403, f"Origin: {shown(origin)} is another site. Only this server's own page may call it.")
        is_open = scope["method"] in ("GET", "HEAD") and _OPEN.fullmatch(scope["path"])
        if not (is_open or self._has_token(headers.get("authorization", ""))):
            message = f"Authorization: send the server's {TOKEN_VARIABLE}, as `Bearer TOKEN`."
            return refusal(401, message, {"WWW-Authenticate": "Bearer"})
        if int(headers.get("content-length", "0")) > MOST_BODY_BYTES:
            return refusal(413, _TOO_LARGE)
        return None

    def _has_token(self, authorization: str) -> bool:
        scheme, _, given = authorization.partition(" ")
        return self.token is None or (
            scheme.lower() == "bearer" and secrets.compare_digest(given.strip().encode(), self.token.encode())
        )
