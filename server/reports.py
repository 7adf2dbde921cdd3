"""One evaluation as the API and the pages show it."""

from datetime import datetime

from pydantic import BaseModel, Field
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from lcabench.benchmark.models.description import ModelCard
from lcabench.benchmark.plan import Plan
from lcabench.benchmark.protocol import FAMILIES
from lcabench.benchmark.results import Result, Row, Scores, warnings_of
from lcabench.server import evaluations, leases
from lcabench.server.tables import Evaluation, Job, ResultRow


class Progress(BaseModel):
    fraction: float = Field(description="Of the work, from 0 to 1.")
    seconds_left: float | None = Field(description="Of one worker's time. Null until every family has been timed.")
    activity: str | None = Field(description="What is happening before the first results.")
    workers: int = Field(description="How many workers are running.")


class UploadedFile(BaseModel):
    name: str
    sha256: str
    bytes: int


class Submission(Result):
    """The result document, with what only the service knows."""

    owner: str
    file: UploadedFile
    progress: Progress | None = Field(description="Null once the evaluation has ended.")
    error: str | None
    refused: bool = Field(description="True if the error lies in the submission, so that resending it cannot help.")
    created_at: datetime
    finished_at: datetime | None


def report(session: Session, evaluation: Evaluation) -> Submission:
    plan = Plan.model_validate(evaluation.plan) if evaluation.plan else None
    card = ModelCard.model_validate(evaluation.card) if evaluation.card else None
    rows = session.scalars(select(ResultRow).where(ResultRow.evaluation_id == evaluation.id))
    devices = select(Job.device).where(Job.evaluation_id == evaluation.id).distinct()
    return Submission(
        id=evaluation.id,
        name=evaluation.name,
        status=evaluation.status,
        track=evaluation.track,
        profile=evaluation.profile,
        model=card,
        plan=plan,
        results=sorted((Row.model_validate(row, from_attributes=True) for row in rows), key=Row.position),
        scores=scores_of(session, evaluation),
        warnings=warnings_of(card, plan, evaluation.randomised),
        devices=sorted(filter(None, session.scalars(devices))),
        owner=evaluation.owner.name,
        file=UploadedFile(name=evaluation.file_name, sha256=evaluation.file_sha256, bytes=evaluation.file_bytes),
        progress=progress_of(session, evaluation) if evaluation.status.active else None,
        error=evaluation.error,
        refused=evaluation.refused,
        created_at=evaluation.created_at,
        finished_at=evaluation.finished_at,
    )


def scores_of(session: Session, evaluation: Evaluation) -> Scores:
    """The final scores, or estimates from the shards that have finished."""
    if evaluation.scores:
        return Scores.model_validate(evaluation.scores)
    return evaluations.measurements(session, evaluation).scores() if evaluation.plan else Scores()


def progress_of(session: Session, evaluation: Evaluation) -> Progress:
    fraction, seconds_left = 0.0, None
    if evaluation.plan:
        plan = Plan.model_validate(evaluation.plan)
        measured = session.execute(
            select(Job.family, func.sum(Job.stop - Job.start), func.sum(Job.seconds))
            .where(Job.evaluation_id == evaluation.id, evaluations.measured_for(plan))
            .group_by(Job.family)
        ).all()
        fraction = sum(FAMILIES[family].passes * done for family, done, _ in measured) / plan.work
        if len(measured) == len(plan.families):
            total = plan.samples * len(plan.seeds)
            seconds_left = sum((seconds or 0) / done * (total - done) for _, done, seconds in measured)
    workers = leases.live_workers(session)
    return Progress(fraction=fraction, seconds_left=seconds_left, activity=evaluation.activity, workers=workers)
