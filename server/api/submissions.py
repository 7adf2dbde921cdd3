"""Routes that create, read and change submissions."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from lcabench.benchmark.results.document import Status
from lcabench.server.accounts import quotas
from lcabench.server.api import intake, uploads
from lcabench.server.api.dependencies import Database, Managed, Owned, Sender, TheService, Visible, Visitor
from lcabench.server.entries import evaluations, submissions
from lcabench.server.entries.details import Details
from lcabench.server.entries.listings import Listing, Search, listing
from lcabench.server.entries.reports import Submission, report

router = APIRouter(prefix="/submissions", tags=["Submissions"])


@router.post("", status_code=202, **uploads.documented(intake.SubmissionForm))
async def submit(request: Request, response: Response, service: TheService, sender: Sender) -> Submission:
    """Queue a checkpoint. Repeating a request returns the first one's submission, so it is safe to retry."""
    member = await sender.member()
    service.upload_rate.check(member.name)
    service.upload_rate.count(member.name)
    return await uploads.receive(request, response, service, sender.member, intake.accept)


@router.get("")
def list_submissions(search: Annotated[Search, Query()], session: Database, visitor: Visitor) -> Listing:
    return listing(session, search, visitor)


@router.get("/{id}")
def get_submission(evaluation: Visible, session: Database) -> Submission:
    """The result document. While the evaluation runs, it holds the samples measured so far."""
    return report(session, evaluation)


@router.patch("/{id}")
def amend(details: Details, evaluation: Owned, session: Database) -> Submission:
    """Rename, publish or describe an entry. Fields that are left out stay as they are."""
    submissions.amend(evaluation, details)
    session.commit()
    return report(session, evaluation)


@router.delete("/{id}", status_code=204)
def delete(evaluation: Managed, session: Database, service: TheService) -> None:
    session.delete(evaluation)
    session.commit()
    service.storage.discard_upload(evaluation.id)


@router.post("/{id}/cancel")
def cancel(evaluation: Managed, session: Database, service: TheService) -> Submission:
    """Stop, and keep what has been measured."""
    evaluations.cancel(session, evaluation)
    session.commit()
    if evaluation.status == Status.CANCELLED:
        service.storage.discard_upload(evaluation.id)
    return report(session, evaluation)


@router.post("/{id}/audit")
def audit(evaluation: Owned, session: Database, service: TheService) -> Submission:
    """Add the audit at RobustBench's radii. It fills a column of its own, and never lowers a rank."""
    evaluations.request_audit(session, evaluation)
    quotas.enforce(session, service.settings, evaluation.owner_id)
    session.commit()
    service.broker.wake()
    return report(session, evaluation)


@router.post("/{id}/retry")
def retry(evaluation: Managed, session: Database, service: TheService) -> Submission:
    """Go on with a cancelled or failed evaluation from where it stopped."""
    evaluations.retry(session, evaluation)
    quotas.enforce(session, service.settings, evaluation.owner_id)
    session.commit()
    service.broker.wake()
    return report(session, evaluation)
