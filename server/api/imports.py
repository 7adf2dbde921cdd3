"""The route that takes in an entry from another installation."""

from fastapi import APIRouter, Request, Response
from pydantic import Field
from starlette.datastructures import FormData

from lcabench.server.api import uploads
from lcabench.server.api.dependencies import Sender, TheService
from lcabench.server.db.accounts import User
from lcabench.server.entries import imports
from lcabench.server.entries.changes import Accepted
from lcabench.server.entries.details import Details
from lcabench.server.entries.reports import Submission
from lcabench.server.errors import FieldError
from lcabench.server.service import Service

router = APIRouter(tags=["Submissions"])


class ImportForm(Details, arbitrary_types_allowed=True):
    """A detail that is left out is taken from the export."""

    file: uploads.File = Field(None, description="The exported result.")
    weights: uploads.File = Field(None, description="The safetensors file that was exported with it.")


@router.post("/imports", status_code=201, **uploads.documented(ImportForm))
async def import_entry(request: Request, response: Response, service: TheService, sender: Sender) -> Submission:
    """Rank a result that was measured elsewhere. The entry is the caller's, and is marked as imported."""
    return await uploads.receive(request, response, service, sender.administrator, _accept)


def _accept(service: Service, owner: User, data: FormData) -> Accepted:
    form = uploads.parse(data, ImportForm)
    if form.file is None:
        raise FieldError("file", "Send an exported result as `file` (with curl, -F file=@PATH).")
    parcel = imports.Parcel(form.file.file, form.file.filename or "", form.weights.file if form.weights else None)
    return imports.import_entry(service, owner, parcel, form)
