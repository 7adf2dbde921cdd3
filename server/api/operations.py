"""Routes for whoever runs the service, and for their load balancers and monitors."""

from typing import Literal

from fastapi import APIRouter, Depends, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel

from lcabench.server.api import lanes
from lcabench.server.api.dependencies import Database, TheService, Visitor
from lcabench.server.api.downloads import gives
from lcabench.server.queue import worker_pool
from lcabench.server.queue.status import ServiceStatus, status

router = APIRouter(tags=["Service"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"
    workers: int


@router.get("/healthz", dependencies=[Depends(lanes.HEALTH, scope="function")])
def health(service: TheService) -> Health:
    """Answers 200 while the database does."""
    with service.sessions() as session:
        return Health(workers=worker_pool.live_workers(session))


@router.get("/api/v1/status")
def get_status(session: Database, visitor: Visitor) -> ServiceStatus:
    return status(session, visitor)


@router.get(
    "/metrics",
    response_class=Response,
    responses=gives("text/plain"),
    dependencies=[Depends(lanes.METRICS, scope="function")],
)
def metrics(request: Request) -> Response:
    """For Prometheus. It holds counts, and no names."""
    return Response(generate_latest(request.app.state.metrics.registry), media_type=CONTENT_TYPE_LATEST)
