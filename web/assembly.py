"""Joins the pages to an application."""

from importlib.util import find_spec
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from lcabench.server.api.problems import Problem
from lcabench.web import pages, service_pages, sign_in
from lcabench.web.rendering import PLOTLY_URL, render


def add_to(app: FastAPI) -> None:
    app.add_api_route(PLOTLY_URL, _plotly, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for routes in (pages, service_pages, sign_in):
        app.include_router(routes.router, include_in_schema=False)


def error_page(request: Request, problem: Problem) -> Response:
    return render(request, "error.html", None, status=problem.status, problem=problem)


def _plotly() -> FileResponse:
    """The copy inside the plotly package, so that no page needs another host."""
    package = find_spec("plotly")
    assert package is not None
    script = Path(str(package.origin)).with_name("package_data") / "plotly.min.js"
    return FileResponse(script, headers={"Cache-Control": "public, max-age=31536000, immutable"})
