"""Templates, and how they write numbers and times."""

from collections.abc import Sequence
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from lcabench.benchmark.data.datasets import source_of
from lcabench.benchmark.data.tracks import all_tracks, title_of
from lcabench.benchmark.protocols.registry import all_protocols
from lcabench.server.accounts import tokens
from lcabench.server.api.dependencies import cookie_name
from lcabench.server.db.accounts import User
from lcabench.web.palette import CAVEAT_MARK, style_of

PLOTLY_URL = f"/vendor/plotly-{version('plotly')}.min.js"
LEAST_OF_A_UNIT = 1.5  # so that a rounded duration is always plural
SECONDS_STEP = 5
HEADERS = {
    # Plotly styles its plots inline, and exports them through blob and data addresses.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "frame-ancestors 'none'; base-uri 'none'; form-action 'self'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def percent(share: float) -> str:
    return f"{100 * share:.1f}"


def points(change: float) -> str:
    return f"{100 * change:+.1f}".replace("-", "\N{MINUS SIGN}")


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= LEAST_OF_A_UNIT * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{SECONDS_STEP * max(1, round(seconds / SECONDS_STEP))} seconds"


def in_words(items: Sequence[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def moment(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC"


_templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {each.__name__: each for each in (percent, points, duration, in_words, moment)}
_templates.globals |= {
    "all_tracks": all_tracks,
    "track_title": title_of,
    "track_source": source_of,
    "all_protocols": all_protocols,
    "PLOTLY_URL": PLOTLY_URL,
    "VERSION": version("lcabench"),
    "style_of": style_of,
    "CAVEAT_MARK": CAVEAT_MARK,
}


def render(request: Request, template: str, user: User | None, /, status: int = 200, **context: object) -> Response:
    csrf_token = tokens.csrf_token(request.cookies.get(cookie_name(request), "")) if user else ""
    page = _templates.get_template(template).render(request=request, user=user, csrf_token=csrf_token, **context)
    return HTMLResponse(page, status, HEADERS)
