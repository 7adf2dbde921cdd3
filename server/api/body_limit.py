"""Caps a request's body as it streams in. Starlette's own cap would answer in another error format."""

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

DEFAULT_LIMIT = 2**16


def allow(scope: Scope, limit: int, excess: str) -> None:
    """Let this request send more than the default."""
    scope["state"]["body_limit"] = (limit, excess)


class BodyLimit:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        state, received = scope.setdefault("state", {}), 0
        state["body_limit"] = (DEFAULT_LIMIT, f"The request is larger than {DEFAULT_LIMIT // 1024} KiB.")
        declared = int(Headers(scope=scope).get("content-length", 0))

        async def capped() -> Message:
            nonlocal received
            limit, excess = state["body_limit"]
            if declared <= limit:
                message = await receive()
                received += len(message.get("body", b""))
                if received <= limit:
                    return message
            raise HTTPException(413, excess)

        return await self._app(scope, capped, send)
