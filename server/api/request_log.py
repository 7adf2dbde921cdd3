"""Times every request, and logs those that change something. Never a query string, where links keep their secrets."""

import logging
import time
from http import HTTPMethod
from urllib.parse import quote

from prometheus_client import Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

log = logging.getLogger(__name__)


class RequestLog:
    def __init__(self, app: ASGIApp, requests: Histogram) -> None:
        self._app, self._requests = app, requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = time.perf_counter(), 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting)
        finally:
            self._record(scope, status, time.perf_counter() - started)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        # Labels come from fixed sets, so they hold no entry's id, and no caller can multiply them.
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
        self._requests.labels(method, getattr(scope.get("route"), "name", None) or "other", status).observe(seconds)
        level = logging.DEBUG if method in ("GET", "HEAD") else logging.INFO
        caller, (address, _) = scope.get("state", {}).get("caller", "a visitor"), scope.get("client") or ("nowhere", 0)
        log.log(
            level, "%s %s: %d in %.3f s, for %s at %s", method, quote(scope["path"]), status, seconds, caller, address
        )
