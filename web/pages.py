"""The pages. They only read: their forms call the REST API."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy.orm import Session

from lcabench.benchmark.checkpoints.settings import SETTINGS
from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.tracks import FIXED, Track, all_tracks
from lcabench.benchmark.pretrained.examples import EXAMPLES
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.protocols.registry import DEFAULT_PROTOCOL
from lcabench.benchmark.results.document import Status
from lcabench.server.api.dependencies import Database, TheService, Visible, Visitor
from lcabench.server.boards import comparisons, leaderboard, snapshots
from lcabench.server.boards.leaderboard import PagedSelection
from lcabench.server.entries import access, evaluations, reports
from lcabench.server.entries.listings import Search, listing
from lcabench.server.queue import worker_pool
from lcabench.web import figures
from lcabench.web.gallery import gallery
from lcabench.web.rendering import render

SHOWN_UNDER_WAY = 10

router = APIRouter()


@router.get("/")
def board(
    request: Request, selection: Annotated[PagedSelection, Query()], session: Database, user: Visitor
) -> Response:
    under_way = listing(session, Search(status=[Status.QUEUED, Status.RUNNING], limit=SHOWN_UNDER_WAY), user)
    occupied = leaderboard.occupied(session)
    # An address that names no board opens one with something on it, or about to have.
    asked = {key: getattr(selection, key) for key in ("track", "profile") if key in request.query_params}
    coming = [(each.track, each.profile) for each in under_way.submissions]
    for track, profile in [*occupied, *coming]:
        if asked.items() <= (candidate := {"track": track, "profile": profile}).items():
            selection = selection.model_copy(update=candidate)
            break
    ranking = leaderboard.leaderboard(session, selection, selection.limit, selection.offset)
    return render(
        request,
        "board.html",
        user,
        selection=selection,
        board=ranking,
        figure=figures.clean_against_robust(ranking.entries),
        occupied=occupied,
        under_way=under_way,
        workers=worker_pool.live_workers(session),
        missing=_to_download(session),
    )


@router.get("/snapshots/{id}")
def snapshot(request: Request, id: str, session: Database, user: Visitor) -> Response:
    found = snapshots.get(session, id)
    withdrawable = {entry.id for entry in found.board.entries if snapshots.may_withdraw(user, entry)}
    return render(request, "snapshot.html", user, snapshot=found, withdrawable=withdrawable)


@router.get("/compare")
def compare(
    request: Request, session: Database, user: Visitor, id: Annotated[list[str] | None, Query()] = None
) -> Response:
    chosen = comparisons.choose(session, id or [], user)
    compared = comparisons.compare(chosen)
    series = [figures.Series(*model, each.scores) for model, each in zip(chosen, compared, strict=True)]
    models = list(zip(series, compared, strict=True))
    return render(request, "compare.html", user, models=models, sections=figures.sections(series))


@router.get("/models")
def submissions(request: Request, search: Annotated[Search, Query()], session: Database, user: Visitor) -> Response:
    return render(request, "submissions.html", user, search=search, found=listing(session, search, user))


@router.get("/models/{id}")
def model(request: Request, evaluation: Visible, service: TheService, session: Database, user: Visitor) -> Response:
    measurements = evaluations.measurements(session, evaluation) if evaluation.plan else None
    submission = reports.report_with(session, evaluation, measurements)
    samples_shown = access.may_see_samples(user, evaluation, service.settings)
    sections, classes, pictures = [], {}, {}
    if measurements:
        sections = figures.sections([figures.Series(evaluation, measurements, submission.scores)])
        if not evaluation.status.active:
            classes = measurements.by_class()
            pictures = gallery(measurements.plan, evaluations.kept_images(session, evaluation) if samples_shown else [])
    return render(
        request,
        "model.html",
        user,
        evaluation=evaluation,
        submission=submission,
        owned=access.may_change(user, evaluation),
        managed=access.may_manage(user, evaluation),
        weights_shown=access.may_see_weights(user, evaluation),
        samples_shown=samples_shown,
        expected_seconds=reports.expected_seconds(evaluation),
        sections=sections,
        classes=classes,
        pictures=pictures,
    )


@router.get("/upload")
def upload(request: Request, service: TheService, session: Database, user: Visitor) -> Response:
    if user is None:
        return RedirectResponse("/sign-in", status_code=303)
    limit, missing = service.settings.max_upload, _to_download(session)
    return render(request, "upload.html", user, examples=EXAMPLES, settings=SETTINGS, limit=limit, missing=missing)


@router.get("/upload/preview/{id}")
def preview(request: Request, evaluation: Visible, session: Database, user: Visitor) -> Response:
    """The part of the upload form that shows what a file was taken to be."""
    submission, expected_seconds = reports.report(session, evaluation), reports.expected_seconds(evaluation)
    return render(request, "preview.html", user, submission=submission, expected_seconds=expected_seconds)


@router.get("/protocol")
def protocol_page(request: Request, user: Visitor) -> Response:
    plans = [Plan.of(track, None) for track in all_tracks().values() if track.test_size]
    return render(request, "protocol.html", user, protocol=DEFAULT_PROTOCOL, plans=plans)


def _to_download(session: Session) -> list[Track]:
    """The tracks that a worker can download, and whose data neither this machine nor a running worker holds."""
    held = worker_pool.held_hashes(session)
    return [track for track in FIXED.values() if not (datasets.installed(track) or datasets.digest(track) in held)]
