"""The route that takes in an entry from another installation."""

from fastapi import APIRouter, Request, Response
from pydantic import Field
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData

from lcabench.server import imports
from lcabench.server.api import intake
from lcabench.server.api.dependencies import Administrator, Database, TheService
from lcabench.server.details import Details
from lcabench.server.errors import FieldError
from lcabench.server.reports import Submission, report
from lcabench.server.service import Service
from lcabench.server.submissions import Accepted
from lcabench.server.tables import Evaluation, User

router = APIRouter(tags=["Submissions"])


class ImportForm(Details, arbitrary_types_allowed=True):
    """A detail that is left out is taken from the export."""

    file: intake.File = Field(None, description="The exported result.")
    weights: intake.File = Field(None, description="The safetensors file that was exported with it.")


@router.post(
    "/imports",
    status_code=201,
    responses={200: {"model": Submission, "description": "The same request was accepted before."}},
    openapi_extra={"requestBody": intake.request_body(ImportForm)},
)
async def import_entry(
    request: Request, response: Response, service: TheService, administrator: Administrator, session: Database
) -> Submission:
    """Rank a result that was measured elsewhere. The entry is the caller's, and is marked as imported."""
    form = await intake.read(request, service)
    try:
        evaluation, new = await run_in_threadpool(_accept, service, administrator, form)
    finally:
        await form.close()
    response.status_code, response.headers["Location"] = 201 if new else 200, f"/api/v1/submissions/{evaluation.id}"
    return await run_in_threadpool(lambda: report(session, session.get_one(Evaluation, evaluation.id)))


def _accept(service: Service, owner: User, data: FormData) -> Accepted:
    form = intake.parse(data, ImportForm)
    if form.file is None:
        raise FieldError("file", "Send an exported result as `file` (with curl, -F file=@PATH).")
    parcel = imports.Parcel(form.file.file, form.file.filename or "", form.weights.file if form.weights else None)
    changes = Details(**form.model_dump(include=set(Details.model_fields), exclude_unset=True))
    return imports.import_entry(service, owner, parcel, changes)
