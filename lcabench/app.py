"""The web application: the REST API and the pages, on one service."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import metadata

from fastapi import FastAPI, Request, Response
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline

from lcabench.server.api import accounts, boards, downloads, imports, operations, problems, submissions
from lcabench.server.api.body_limit import BodyLimit
from lcabench.server.api.request_log import RequestLog
from lcabench.server.metrics import Metrics
from lcabench.server.queue.sweeper import sweeping
from lcabench.server.service import Service
from lcabench.web import assembly

log = logging.getLogger(__name__)


def create_app(service: Service) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with sweeping(service):
            yield

    about = metadata("lcabench")
    app = FastAPIOffline(
        title="lcabench",
        summary=about["Summary"],
        version=about["Version"],
        lifespan=lifespan,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        responses=problems.RESPONSES,
    )
    app.state.service, app.state.metrics = service, Metrics(service)
    for routes in (submissions, imports, downloads, boards, accounts):
        app.include_router(routes.router, prefix="/api/v1")
    app.include_router(operations.router)
    assembly.add_to(app)
    for kind in (*problems.EXPECTED, Exception):
        app.add_exception_handler(kind, _explain)
    app.add_middleware(BodyLimit)
    app.add_middleware(GZipMiddleware, compresslevel=1, exclude_content_types=(downloads.BINARY,))
    app.add_middleware(RequestLog, requests=app.state.metrics.requests)
    return app


def _explain(request: Request, error: Exception) -> Response:
    problem = problems.problem_of(error)
    if problem.status >= 500 and isinstance(error, problems.EXPECTED):  # the server logs the others itself
        log.error("%s %s failed", request.method, request.url.path, exc_info=error)
    for_programs = request.url.path.startswith(("/api/", "/healthz", "/metrics", "/sign-out"))
    response = (
        JSONResponse(problem.model_dump(), problem.status) if for_programs else assembly.error_page(request, problem)
    )
    response.headers.update(getattr(error, "headers", None) or {})
    return response
