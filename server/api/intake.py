"""The form that creates a submission. It is read by hand, so that the caller is known before any of it is stored."""

from contextlib import ExitStack
from typing import Annotated, Any, TypeVar

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from pydantic import Field, ValidationError, WithJsonSchema
from starlette.datastructures import FormData, UploadFile

from lcabench.benchmark.checkpoints.settings import SETTINGS, parse_settings
from lcabench.benchmark.examples import EXAMPLES
from lcabench.benchmark.protocol import DEFAULT_PROFILE
from lcabench.server import access, submissions
from lcabench.server.api import body_limit
from lcabench.server.details import Details
from lcabench.server.errors import FieldError, blaming
from lcabench.server.fields import ProfileName, TrackName
from lcabench.server.service import Service
from lcabench.server.submissions import Accepted, Upload
from lcabench.server.tables import User

MAX_FIELDS = 100

Form = TypeVar("Form", bound=Details)
File = Annotated[UploadFile | None, WithJsonSchema({"type": "string", "format": "binary"})]


class SubmissionForm(Details, arbitrary_types_allowed=True):
    """Give one of `file`, `example` and `source`. A setting may also be a field of its own, such as `mean`."""

    file: File = Field(None, description="A state_dict, a safetensors file or an ONNX graph.")
    companion: File = Field(None, description="The second file of an ONNX graph that keeps its weights apart.")
    example: str = Field("", description=f"A model that comes with lcabench: {', '.join(EXAMPLES)}.")
    source: str = Field("", description="The id of an own submission or preview, whose model is evaluated again.")
    track: TrackName = "cifar10"
    profile: ProfileName = DEFAULT_PROFILE
    set: list[str] = Field([], description="Settings that the file does not record, as KEY=VALUE, one to a line.")
    preview: bool = Field(False, description="Only read the file. Name the preview as `source` to evaluate it.")


def request_body(form: type[Details]) -> dict[str, Any]:
    return {"required": True, "content": {"multipart/form-data": {"schema": form.model_json_schema()}}}


async def read(request: Request, service: Service) -> FormData:
    limit = service.settings.max_upload
    excess = f"The upload is larger than this service's limit of {limit.human_readable(separator=' ')}."
    body_limit.allow(request.scope, limit + body_limit.DEFAULT_LIMIT, excess)
    return await request.form(max_files=2, max_fields=MAX_FIELDS, max_part_size=body_limit.DEFAULT_LIMIT)


def accept(service: Service, owner: User, data: FormData) -> Accepted:
    form = parse(data, SubmissionForm)
    if sum(map(bool, (form.file, form.example, form.source))) != 1:
        raise FieldError("file", "Send one checkpoint as `file` (with curl, -F file=@PATH), or name one example.")
    with blaming("set"):
        settings = parse_settings(line for text in form.set for line in text.splitlines())
    if form.source:
        if settings:
            raise FieldError("set", "A model that has been read keeps its settings. Upload it again to change them.")
        with service.sessions() as session, blaming("source"):
            source = access.get_owned(session, form.source.strip(), owner)
        return submissions.resubmit(service, owner, source, form.profile, form)
    with ExitStack() as files:
        if form.file:
            companion = form.companion.file if form.companion else None
            upload = Upload(form.file.file, form.file.filename or "", form.track, settings, companion)
        elif example := EXAMPLES.get(form.example.strip().lower()):
            upload = Upload(files.enter_context(example.path.open("rb")), example.path.name, example.track, settings)
        else:
            raise FieldError("example", f"There is no example {form.example!r}. Choose from {', '.join(EXAMPLES)}.")
        return submissions.submit(service, owner, upload, form.profile, form, form.preview)


def parse(data: FormData, form: type[Form]) -> Form:
    fields: dict[str, Any] = {}
    for name, value in data.multi_items():
        if isinstance(value, str) and name in ("file", "companion", "weights") and value:
            raise FieldError(name, f"`{name}` holds text, not a file. With curl, write -F {name}=@PATH.")
        if not (value.strip() if isinstance(value, str) else value.filename or value.size):
            continue  # browsers send the fields that were left empty
        if name == "set" or (name in SETTINGS and isinstance(value, str)):
            fields.setdefault("set", []).append(value if name == "set" else f"{name}={value}")
        elif fields.setdefault(name, value) != value:
            raise FieldError(name, f"The field {name!r} is given twice.")
    try:
        return form.model_validate(fields)
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None
