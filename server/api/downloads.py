"""Routes that give one submission's results and weights as files."""

from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse
from sqlalchemy import select

from lcabench.benchmark.data.tracks import title_of
from lcabench.benchmark.protocols.registry import DEFAULT_PROTOCOL
from lcabench.server.api.dependencies import Database, TheService, Visible, Visitor
from lcabench.server.boards import exports
from lcabench.server.db.entries import Evaluation
from lcabench.server.entries import access, outcomes, reports, scores
from lcabench.server.errors import ForbiddenError, NotFoundError
from lcabench.server.storage import model_name

CSV, SVG, TEX, BINARY = "text/csv", "image/svg+xml", "application/x-tex", "application/octet-stream"
JSON = "application/json"

router = APIRouter(prefix="/submissions/{id}", tags=["Downloads"], default_response_class=Response)


def gives(media_type: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {media_type: {}}}}


def attachment(content: str | bytes, media_type: str, name: str) -> Response:
    return Response(content, media_type=media_type, headers=_saved_as(name))


def _saved_as(name: str) -> dict[str, str]:
    """`name` is ours, never a user's."""
    return {"Content-Disposition": f'attachment; filename="{name}"'}


@router.get("/export.json", responses=gives(JSON))
def export(evaluation: Visible, visitor: Visitor, session: Database) -> Response:
    """The result document with its `record`, for `POST /imports` on another service, or for `lcabench verify`."""
    document = reports.export(session, evaluation, access.may_see_weights(visitor, evaluation.entry))
    return attachment(document.model_dump_json(), JSON, f"{evaluation.id}.json")


@router.get("/results.csv", responses=gives(CSV))
def results(evaluation: Visible, session: Database) -> Response:
    """The count for each cell and seed."""
    table = exports.results_csv(outcomes.measurements(session, evaluation))
    return attachment(table, CSV, f"{evaluation.id}-results.csv")


@router.get("/outcomes.csv", name="outcomes", responses=gives(CSV))
def outcomes_by_sample(evaluation: Visible, session: Database) -> Response:
    """Every sample's outcome in every cell. The export adds the survey, on which the scores rest too."""
    table = exports.outcomes_csv(outcomes.measurements(session, evaluation))
    return attachment(table, CSV, f"{evaluation.id}-outcomes.csv")


@router.get("/adversarial.npz", responses=gives(BINARY))
def adversarial_examples(evaluation: Visible, visitor: Visitor, service: TheService, session: Database) -> Response:
    """For each attack and radius, a few images that the model misclassifies, as NumPy arrays."""
    if not access.may_see_samples(visitor, evaluation.entry, service.settings):
        raise ForbiddenError("Only administrators see this track's images, unless LCABENCH_SHOWN_TRACKS names it.")
    arrays = exports.adversarial_npz(outcomes.plan_of(evaluation), outcomes.kept_images(session, evaluation))
    return attachment(arrays, BINARY, f"{evaluation.id}-adversarial.npz")


@router.get("/weights.safetensors", responses=gives(BINARY))
def weights(evaluation: Visible, visitor: Visitor, service: TheService) -> Response:
    """The model as the service converted it: for its owner, and for others if the owner shares it."""
    if not access.may_see_weights(visitor, evaluation.entry):
        raise ForbiddenError("The entry's owner does not share its weights.")
    sha256 = evaluation.entry.converted_sha256
    if not (sha256 and service.storage.has(name := model_name(sha256))):
        raise NotFoundError("The service holds no weights for that submission.")
    headers = _saved_as(f"{evaluation.id}.safetensors") | {"Content-Length": str(evaluation.entry.stored_bytes)}
    return StreamingResponse(service.storage.read(name), media_type=BINARY, headers=headers)


@router.get("/badge.svg", responses=gives(SVG))
def badge(evaluation: Visible, session: Database) -> Response:
    overall = session.scalar(select(scores.overall()).select_from(Evaluation).filter_by(id=evaluation.id))
    value = evaluation.status if overall is None else f"{overall:.1%}"
    track = evaluation.plan.about.label if evaluation.plan else title_of(evaluation.entry.track)
    benchmark = "lcabench" if evaluation.protocol == DEFAULT_PROTOCOL.name else f"lcabench {evaluation.protocol}"
    label = f"{benchmark} {track} {evaluation.profile}"
    picture = exports.badge(label, value, ranked=overall is not None)
    return Response(picture, media_type=SVG, headers={"Cache-Control": "no-cache"})
