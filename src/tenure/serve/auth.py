"""Checks each request's token and path before routing, and formats error responses."""

import hashlib
import hmac
import json
from collections.abc import Mapping
from http import HTTPStatus

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from tenure.serve.http_errors import HttpError

# Probes and browsers send no token, and none of these tells anything of the models.
_OPEN = frozenset({"/v2/health/live", "/v2/health/ready", "/docs", "/openapi.json"})
_HEADERS_BY_STATUS: dict[int, dict[str, str]] = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.TOO_MANY_REQUESTS: {"Retry-After": "1"},
}


def refuse(error: HttpError, headers: Mapping[str, str] | None = None) -> Response:
    body = json.dumps({"error": str(error)})
    return Response(
        body, error.status, headers or _HEADERS_BY_STATUS.get(error.status), "application/json"
    )


class AuthMiddleware:
    """Refuses requests that lack the bearer token, or have path characters in a model's name."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._digest = None if token is None else hashlib.sha256(token.encode()).digest()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if not self._admits(scope):
            cause = "this server needs the header 'Authorization: Bearer TOKEN', with its token"
            app = refuse(HttpError(cause, HTTPStatus.UNAUTHORIZED))
        elif b"%2f" in scope["raw_path"].lower() or b"/../" in scope["raw_path"]:
            # Routing would take these for parts of the path, and not of the name.
            app = refuse(HttpError("a model's name or version cannot have path characters"))
        await app(scope, receive, send)

    def _admits(self, scope: Scope) -> bool:
        if self._digest is None or scope["path"] in _OPEN:
            return True
        scheme, _, token = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
        # Digests have one length, so the time tells nothing of the token's.
        matches = hmac.compare_digest(hashlib.sha256(token.strip()).digest(), self._digest)
        return matches and scheme.lower() == b"bearer"
