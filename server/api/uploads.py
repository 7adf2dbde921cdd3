"""Forms that carry large files. They are read by hand, so that the caller is known before any of one is stored."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, TypeVar

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError, WithJsonSchema
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile

from lcabench.benchmark.checkpoints.settings import SETTINGS
from lcabench.server.api import body_limit, lanes
from lcabench.server.db.accounts import User
from lcabench.server.db.entries import Evaluation
from lcabench.server.entries.changes import Accepted
from lcabench.server.entries.details import Details
from lcabench.server.entries.reports import Submission, report
from lcabench.server.errors import FieldError
from lcabench.server.service import Service

MAX_FIELDS = 100

Form = TypeVar("Form", bound=Details)
File = Annotated[UploadFile | None, WithJsonSchema({"type": "string", "format": "binary"})]


def documented(form: type[Details]) -> dict[str, Any]:
    """What a route must tell OpenAPI, since its signature does not show the form."""
    body = {"required": True, "content": {"multipart/form-data": {"schema": form.model_json_schema()}}}
    repeated = {"model": Submission, "description": "The entry had that evaluation already."}
    return {"openapi_extra": {"requestBody": body}, "responses": {200: repeated}}


async def receive(
    request: Request,
    response: Response,
    service: Service,
    authorise: Callable[[], Awaitable[User]],
    accept: Callable[[Service, User, FormData], Accepted],
) -> Submission:
    """Spool the form to disk, let `accept` make an entry of it, and answer with that.

    `authorise` is asked before the upload and again after it, since a token may be revoked while a large file arrives.
    """

    def answer(owner: User, data: FormData) -> Submission:
        evaluation, new = accept(service, owner, data)
        response.headers["Location"] = f"/api/v1/submissions/{evaluation.id}"
        if not new:
            response.status_code = 200
        with service.sessions() as session:
            return report(session, session.get_one(Evaluation, evaluation.id))

    await authorise()
    limit = service.settings.max_upload
    excess = f"The upload is larger than this service's limit of {limit.human_readable(separator=' ')}."
    body_limit.allow(request.scope, limit + body_limit.DEFAULT_LIMIT, excess)
    form = request.form(max_files=2, max_fields=MAX_FIELDS, max_part_size=body_limit.DEFAULT_LIMIT)
    async with form as data, lanes.UPLOADS.turn():
        return await run_in_threadpool(answer, await authorise(), data)


def parse(data: FormData, form: type[Form]) -> Form:
    fields: dict[str, Any] = {}
    for name, sent in data.multi_items():
        value = sent.removeprefix("\N{BYTE ORDER MARK}").strip() if isinstance(sent, str) else sent
        if isinstance(value, str) and name in ("file", "companion", "weights") and value:
            raise FieldError(name, f"`{name}` holds text, not a file. With curl, write -F {name}=@PATH.")
        if not (value if isinstance(value, str) else value.filename or value.size):
            continue  # browsers send the fields that were left empty
        if name == "set" or (name in SETTINGS and isinstance(value, str)):
            fields.setdefault("set", []).append(value if name == "set" else f"{name}={value}")
        elif fields.setdefault(name, value) != value:
            raise FieldError(name, f"The field {name!r} is given twice.")
    try:
        return form.model_validate(fields)
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None
