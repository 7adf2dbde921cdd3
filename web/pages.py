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
from lcabench.benchmark.protocols.protocol import OVERALL
from lcabench.benchmark.protocols.registry import DEFAULT_PROTOCOL, all_protocols, get_protocol
from lcabench.benchmark.results.document import Status
from lcabench.server.api.dependencies import Database, TheService, Visible, Visitor
from lcabench.server.boards import comparisons, leaderboard, snapshots
from lcabench.server.boards.leaderboard import Board, PagedSelection
from lcabench.server.db.entries import Evaluation
from lcabench.server.entries import access, evaluations, outcomes, reports
from lcabench.server.entries.changes import Scope
from lcabench.server.entries.listings import SubmissionQuery, listing
from lcabench.server.fields import ProtocolName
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
    under_way = listing(session, SubmissionQuery(status=[Status.QUEUED, Status.RUNNING], limit=SHOWN_UNDER_WAY), user)
    occupied = leaderboard.occupied(session)
    # An address that names no board opens one with something on it, or about to have.
    asked = {key: getattr(selection, key) for key in Board._fields if key in request.query_params}
    if "sort" in request.query_params:  # which names one of this protocol's scores
        asked["protocol"] = selection.protocol
    coming = [Board(each.protocol, each.track, each.profile) for each in under_way.submissions]
    offered = leaderboard.all_boards()
    for candidate in [*occupied, *(each for each in coming if each in offered)]:
        if asked.items() <= candidate._asdict().items():
            selection = selection.model_copy(update=candidate._asdict())
            break
    ranking = leaderboard.leaderboard(session, selection, selection.limit, selection.offset)
    return render(
        request,
        "board.html",
        user,
        selection=selection,
        board=ranking,
        figure=figures.clean_against_robust(ranking),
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
    scored = {name for each in compared for name in each.scores.families}
    plan = chosen[0].measurements.plan
    names = [OVERALL, *(family.name for family in plan.rules.families if family.name in scored)]
    caveats = [model.caveat(name) for model in series for name in names]
    sections = figures.sections(series)
    return render(
        request, "compare.html", user, models=models, plan=plan, names=names, caveats=caveats, sections=sections
    )


@router.get("/models")
def submissions(
    request: Request, search: Annotated[SubmissionQuery, Query()], session: Database, user: Visitor
) -> Response:
    return render(request, "submissions.html", user, search=search, found=listing(session, search, user))


@router.get("/models/{id}")
def model(request: Request, evaluation: Visible, service: TheService, session: Database, user: Visitor) -> Response:
    measurements = reports.readable_measurements(session, evaluation)
    submission = reports.report_with(session, evaluation, measurements)
    samples_shown = access.may_see_samples(user, evaluation.entry, service.settings)
    sections, classes, pictures = [], {}, {}
    if measurements:
        sections = figures.sections([figures.Series(evaluation, measurements, submission.scores)])
        if not evaluation.status.active:
            classes = measurements.by_class()
            pictures = gallery(measurements.plan, outcomes.kept_images(session, evaluation) if samples_shown else [])
    return render(
        request,
        "model.html",
        user,
        entry=evaluation.entry,
        overall_of=leaderboard.overall_of(submission.plan) if submission.plan else [],
        submission=submission,
        owned=access.may_change(user, evaluation.entry),
        managed=access.may_manage(user, evaluation.entry),
        weights_shown=access.may_see_weights(user, evaluation.entry),
        samples_shown=samples_shown,
        further=_further(evaluation),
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
def protocol_page(request: Request, user: Visitor, protocol: ProtocolName = DEFAULT_PROTOCOL.name) -> Response:
    plans = [Plan.of(track, protocol=protocol) for track in all_tracks().values() if track.test_size]
    return render(request, "protocol.html", user, protocol=get_protocol(protocol), plans=plans)


def _further(evaluation: Evaluation) -> dict[Scope, float]:
    """What its entry has yet to run, in seconds: the larger profiles, and each other protocol's default one."""
    profiles = list(get_protocol(evaluation.protocol).profiles) if evaluations.has_protocol(evaluation) else []
    larger = profiles[profiles.index(evaluation.profile) + 1 :] if evaluation.profile in profiles else profiles
    offered = {Scope(evaluation.protocol, profile) for profile in larger}
    offered |= {
        Scope(name, each.default_profile) for name, each in all_protocols().items() if name != evaluation.protocol
    }
    offered -= {Scope(each.protocol, each.profile) for each in evaluation.entry.evaluations}
    return {scope: seconds for scope, seconds in reports.expected_seconds(evaluation).items() if scope in offered}


def _to_download(session: Session) -> list[Track]:
    """The tracks that a worker can download, and whose data neither this machine nor a running worker holds."""
    held = worker_pool.held_hashes(session)
    return [track for track in FIXED.values() if not (datasets.installed(track) or datasets.digest(track) in held)]
