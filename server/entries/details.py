"""What a submitter says about an entry."""

import unicodedata
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

MAX_NAME_LENGTH = 200
MAX_LINK_LENGTH = 500
MAX_NOTES_LENGTH = 4000


def one_line(text: str) -> str:
    """One line with no control characters, which databases and terminals mishandle."""
    text = text.removeprefix("\N{BYTE ORDER MARK}")
    return " ".join("".join(" " if unicodedata.category(char) in ("Cc", "Cs") else char for char in text).split())


def _lines(text: str) -> str:
    return "\n".join(map(one_line, text.splitlines())).strip()


def _link(text: str) -> str:
    if not (text := one_line(text)):
        return text
    parts = urlsplit(text if ":" in text.partition("/")[0] else f"https://{text}")
    if parts.scheme not in ("http", "https") or not parts.hostname or " " in text:
        raise ValueError("Give a web address, such as https://example.org/paper.")
    return parts.geturl()


Name = Annotated[str, Field(max_length=MAX_NAME_LENGTH), AfterValidator(one_line)]
Link = Annotated[str, Field(max_length=MAX_LINK_LENGTH), AfterValidator(_link)]


class Details(BaseModel):
    """Its owner can change these at any time."""

    model_config = ConfigDict(extra="forbid", from_attributes=True)

    name: Name = Field("", description="By default, the file's name.")
    public: bool = Field(True, description="A private entry is seen by its owner alone, and is not ranked.")
    share_weights: bool = Field(False, description="Whether all who can see the entry may download its weights.")
    extra_data: bool = Field(False, description="Whether training used data from outside the track's training set.")
    paper_url: Link = ""
    code_url: Link = ""
    notes: Annotated[str, Field(max_length=MAX_NOTES_LENGTH), AfterValidator(_lines)] = ""

    def given(self) -> dict[str, Any]:
        """The details that were stated, without the defaults or a subclass's own fields."""
        return self.model_dump(include=set(Details.model_fields), exclude_unset=True)
