"""Talking to a service from a pipeline. A call outlasts a restart of the server."""

import json
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import httpx

from lcabench.benchmark.data.files import replacing
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.results.document import Status
from lcabench.benchmark.runtime.progress import progress_bar
from lcabench.cli import parsing
from lcabench.cli.exits import ServiceError

FIRST_CONTACT_SECONDS = 10  # a wrong address should not take minutes to show
OUTAGE_SECONDS = 600
RETRY_SECONDS = 1
POLL_SECONDS = (0.25, 5)
UNAVAILABLE = (502, 503, 504)
NO_WORKER = "No worker is running. The submission waits for one"

Document = dict[str, Any]


class Client:
    def __init__(self, url: str, token: str | None) -> None:
        self.url, token = parsing.service_url(url), parsing.api_token(token or "")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            self._http = httpx.Client(
                base_url=f"{self.url}/api/v1", headers=headers, timeout=httpx.Timeout(120, connect=5)
            )
        except (httpx.InvalidURL, UnicodeError) as error:
            raise InputError(f"LCABENCH_URL is not usable: {error}.") from None
        self._patience = FIRST_CONTACT_SECONDS

    def submit(self, files: dict[str, Path], fields: Document) -> Document:
        # The service refuses a bad token before it reads the file, and then the reason may be lost in the sending.
        self._call("GET", "/account")
        return self._upload("/submissions", files, fields)

    def import_entry(self, files: dict[str, Path], fields: Document) -> Document:
        if not self._call("GET", "/account")["admin"]:  # asked first for the same reason
            raise InputError("Only an administrator can import. `lcabench user set NAME --admin` makes one.")
        return self._upload("/imports", files, fields)

    def export(self, submission_id: str, file: Path, weights: Path | None) -> None:
        document = self._call("GET", f"/submissions/{submission_id}/export.json")
        with replacing(file) as draft:
            draft.write_text(json.dumps(document, separators=(",", ":")) + "\n")
            if weights:
                self._download(f"/submissions/{submission_id}/weights.safetensors", weights)

    def get(self, submission_id: str) -> Document:
        return self._call("GET", f"/submissions/{submission_id}")

    def latest_own(self, name: str, track: str, other_than_entry: str | None) -> Document | None:
        """An evaluation of the caller's newest entry of this name, in whatever state."""
        listed = self._call("GET", "/submissions", params={"name": name, "track": track, "mine": True})["submissions"]
        return next((self.get(each["id"]) for each in listed if each["entry_id"] != other_than_entry), None)

    def owns(self, submission: Document) -> bool:
        return "Authorization" in self._http.headers and self._call("GET", "/account")["name"] == submission["owner"]

    def extend(self, submission_id: str, profile: str) -> Document:
        return self._call("POST", "/submissions", data={"source": submission_id, "profile": profile})

    def wait(self, submission: Document) -> Document:
        """Follow a submission to its end."""
        started, said = time.monotonic(), None
        with progress_bar(f"Evaluating {submission['name']}", show=Status(submission["status"]).active) as report:
            while progress := submission["progress"]:
                report(progress["fraction"], 1)
                waited = time.monotonic() - started
                # Its first words are enough: a download's go on with a percentage.
                news = (progress["activity"] or "").partition(":")[0] if progress["workers"] else NO_WORKER
                if news and news != said and waited > FIRST_CONTACT_SECONDS:
                    said = news
                    print(f"{news}.", file=sys.stderr)
                time.sleep(min(max(waited / 50, POLL_SECONDS[0]), POLL_SECONDS[1]))
                submission = self.get(submission["id"])
            report(1, 1)
        return submission

    def _upload(self, path: str, files: dict[str, Path], fields: Document) -> Document:
        with ExitStack() as stack:
            opened = {field: (file.name, stack.enter_context(file.open("rb"))) for field, file in files.items()}
            return self._call("POST", path, files=opened, data=fields)

    def _download(self, path: str, target: Path) -> None:
        try:
            with self._http.stream("GET", path) as response, replacing(target) as draft, draft.open("wb") as file:
                if not response.is_success:
                    response.read()
                    self._document(response)  # raises the service's reason
                file.writelines(response.iter_bytes())
        except httpx.TransportError as error:
            raise ServiceError(f"The download from {self.url} broke off ({error}). Try again.") from None

    def _call(self, method: str, path: str, **request: Any) -> Document:
        deadline = time.monotonic() + self._patience
        while True:
            try:
                response = self._http.request(method, path, **request)
                if response.status_code not in UNAVAILABLE:
                    break
                trouble = f"status {response.status_code}"
            except httpx.TransportError as error:
                trouble = str(error) or type(error).__name__
            if time.monotonic() > deadline:
                raise ServiceError(f"The service at {self.url} does not answer ({trouble}). Check LCABENCH_URL.")
            time.sleep(RETRY_SECONDS)
        self._patience = OUTAGE_SECONDS
        return self._document(response)

    def _document(self, response: httpx.Response) -> Document:
        if not response.headers.get("content-type", "").startswith("application/json"):
            moved = f" It points to {response.headers['location']}." if response.is_redirect else ""
            raise ServiceError(f"{self.url} answered {response.status_code}, and not as lcabench does.{moved}")
        document: Document = response.json()
        if response.is_error:
            raise (InputError if response.is_client_error else ServiceError)(document.get("detail", response.text))
        return document


def require_success(submission: Document) -> None:
    if submission["status"] != Status.DONE:
        reason = submission.get("error") or f"The evaluation of {submission['name']} is {submission['status']}."
        raise (InputError if submission.get("refused") else ServiceError)(reason)
