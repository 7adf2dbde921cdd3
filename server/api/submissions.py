"""Routes that create, read and change submissions."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from lcabench.server.accounts import quotas
from lcabench.server.api import intake, uploads
from lcabench.server.api.dependencies import Database, Managed, Owned, Sender, TheService, Visible, Visitor
from lcabench.server.entries import changes, evaluations, retention
from lcabench.server.entries.details import Details
from lcabench.server.entries.listings import SubmissionList, SubmissionQuery, listing
from lcabench.server.entries.reports import Submission, report

router = APIRouter(prefix="/submissions", tags=["Submissions"])


@router.post("", status_code=202, **uploads.documented(intake.SubmissionForm))
async def submit(request: Request, response: Response, service: TheService, sender: Sender) -> Submission:
    """Queue a checkpoint. One that you have sent under this name before keeps its entry, so it is safe to retry."""
    member = await sender.member()
    service.upload_rate.check(member.name)
    service.upload_rate.count(member.name)
    return await uploads.receive(request, response, service, sender.member, intake.accept)


@router.get("")
def list_submissions(
    search: Annotated[SubmissionQuery, Query()], session: Database, visitor: Visitor
) -> SubmissionList:
    return listing(session, search, visitor)


@router.get("/{id}")
def get_submission(evaluation: Visible, session: Database) -> Submission:
    """The result document. While the evaluation runs, it holds the samples measured so far."""
    return report(session, evaluation)


@router.patch("/{id}")
def amend(details: Details, evaluation: Owned, session: Database) -> Submission:
    """Rename, publish or describe the entry, with all of its evaluations. Fields that are left out stay as they are."""
    changes.amend(session, evaluation.entry, details)
    session.commit()
    return report(session, evaluation)


@router.delete("/{id}", status_code=204)
def delete(evaluation: Managed, session: Database, service: TheService) -> None:
    """Delete the entry, with all of its evaluations."""
    session.delete(evaluation.entry)
    session.commit()
    service.storage.discard_upload(evaluation.entry_id)


@router.post("/{id}/cancel")
def cancel(evaluation: Managed, session: Database, service: TheService) -> Submission:
    """Stop, and keep what has been measured."""
    evaluations.cancel(session, evaluation)
    session.commit()
    if not retention.needs_upload(session, evaluation.entry):
        service.storage.discard_upload(evaluation.entry_id)
    return report(session, evaluation)


@router.post("/{id}/audit")
def audit(evaluation: Owned, session: Database, service: TheService) -> Submission:
    """Add the protocol's optional audit. It fills a column of its own, and never lowers a rank."""
    evaluations.request_audit(session, evaluation)
    quotas.admit(session, service.settings, evaluation.entry.owner_id)
    session.commit()
    service.broker.wake()
    return report(session, evaluation)


@router.post("/{id}/retry")
def retry(evaluation: Managed, session: Database, service: TheService) -> Submission:
    """Go on with a cancelled or failed evaluation from where it stopped."""
    evaluations.retry(session, evaluation)
    quotas.admit(session, service.settings, evaluation.entry.owner_id)
    session.commit()
    service.broker.wake()
    return report(session, evaluation)
