"""For load balancers and container health checks."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel

from lcabench.server import leases
from lcabench.server.api.dependencies import Database

router = APIRouter(tags=["Service"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"
    workers: int


@router.get("/healthz")
def health(session: Database) -> Health:
    """Answers 200 while the database does."""
    return Health(workers=leases.live_workers(session))
