"""The form that creates a submission."""

import re
from contextlib import ExitStack

from pydantic import Field
from starlette.datastructures import FormData

from lcabench.benchmark.checkpoints.settings import parse_settings
from lcabench.benchmark.data.tracks import title_of
from lcabench.benchmark.pretrained.examples import EXAMPLES
from lcabench.benchmark.protocols.registry import DEFAULT_PROTOCOL, get_protocol
from lcabench.server.api import uploads
from lcabench.server.api.uploads import File
from lcabench.server.db.accounts import User
from lcabench.server.entries import access, submissions
from lcabench.server.entries.changes import Accepted, Scope
from lcabench.server.entries.details import Details
from lcabench.server.entries.submissions import Upload
from lcabench.server.errors import FieldError, blaming
from lcabench.server.fields import AnyProfileName, ProtocolName, TrackName
from lcabench.server.service import Service


class SubmissionForm(Details, arbitrary_types_allowed=True):
    """Give one of `file`, `example` and `source`. A setting may also be a field of its own, such as `mean`."""

    file: File = Field(None, description="A state_dict, a safetensors file or an ONNX graph.")
    companion: File = Field(None, description="The second file of an ONNX graph that keeps its weights apart.")
    example: str = Field("", description=f"A model that comes with lcabench: {', '.join(EXAMPLES)}.")
    source: str = Field(
        "",
        description="An own submission, whose entry is extended. A preview or another `name` makes a new entry.",
    )
    track: TrackName = "cifar10"
    protocol: ProtocolName | None = Field(None, description=f"By default the source's, or {DEFAULT_PROTOCOL.name}.")
    profile: AnyProfileName | None = Field(None, description="By default, the protocol's own default.")
    set: list[str] = Field([], description="Settings that the file does not record, as KEY=VALUE, one to a line.")
    preview: bool = Field(False, description="Only read the file. Name the preview as `source` to evaluate it.")


def accept(service: Service, owner: User, data: FormData) -> Accepted:
    form = uploads.parse(data, SubmissionForm)
    if sum(map(bool, (form.file, form.example, form.source))) != 1:
        raise FieldError("file", "Send one checkpoint as `file` (with curl, -F file=@PATH), or name one example.")
    if form.companion and not form.file:
        raise FieldError("companion", "A `companion` is an ONNX graph's second file. Send the graph as `file`.")
    with blaming("set"):
        settings = parse_settings(pair for text in form.set for pair in _pairs(text))
    if form.source:
        if settings:
            raise FieldError("set", "A model that has been read keeps its settings. Upload it again to change them.")
        if form.preview:
            raise FieldError("preview", "A model that has been read needs no preview. Leave it out to evaluate it.")
        with service.sessions() as session, blaming("source"):
            source = access.get_owned(session, form.source, owner)
        track = source.entry.track
        _require_track(form, track, f"That model was read for {track}. Upload it again for another track.")
        return submissions.resubmit(service, owner, source, _scope(form, source.protocol), form)
    with ExitStack() as files:
        if form.file:
            companion = form.companion.file if form.companion else None
            upload = Upload(form.file.file, form.file.filename or "", form.track, settings, companion)
        elif example := EXAMPLES.get(form.example.lower()):
            _require_track(form, example.track, f"That example is for {title_of(example.track)}. Choose that track.")
            upload = Upload(files.enter_context(example.path.open("rb")), example.path.name, example.track, settings)
        else:
            raise FieldError("example", f"There is no example {form.example!r}. Choose from {', '.join(EXAMPLES)}.")
        return submissions.submit(service, owner, upload, _scope(form, DEFAULT_PROTOCOL.name), form, form.preview)


def _scope(form: SubmissionForm, usual_protocol: str) -> Scope:
    protocol = get_protocol(form.protocol or usual_protocol)
    with blaming("profile"):
        return Scope(protocol.name, protocol.profile_name(form.profile))


def _require_track(form: SubmissionForm, track: str, otherwise: str) -> None:
    """A model that brings its own track needs none to be named, but must not go to another than was named."""
    if "track" in form.model_fields_set and form.track != track:
        raise FieldError("track", otherwise)


def _pairs(text: str) -> list[str]:
    """One setting to a line. A line with no `=` goes on with the one before, as in a list of classes."""
    return re.split(r"\n(?=.*=)", "\n".join(text.splitlines()))
