"""Addresses, tokens and ids as people paste them. No message repeats one, since it may hold a secret."""

import re
from urllib.parse import urlsplit

from lcabench.benchmark.errors import InputError

PADDING = " \t\r\n\ufeff\"'"
LOOPBACK = ("localhost", "127.0.0.1", "::1")
PAGE = re.compile(r"/(api/v1|docs|sign-in|models)(/.*)?$")
SUBMISSION = re.compile(r"(?:https?://\S+/(?:models|submissions)/)?([0-9a-f]{16})/?")


def service_url(text: str) -> str:
    """A bare host name gets TLS, so that no token crosses the internet in the clear by default."""
    unusable = InputError("LCABENCH_URL must be an address such as https://bench.example.org, with no password in it.")
    text = text.strip(PADDING)
    try:
        parts = urlsplit(text if "://" in text else f"//{text}")
        plain = parts.port not in (None, 443) or parts.hostname in LOOPBACK
    except ValueError:
        raise unusable from None
    if parts.scheme not in ("http", "https", "") or not parts.hostname or "@" in parts.netloc:
        raise unusable
    scheme = parts.scheme or ("http" if plain else "https")
    return f"{scheme}://{parts.netloc.lower()}{PAGE.sub('', parts.path).rstrip('/')}"


def api_token(text: str) -> str:
    token = text.strip(PADDING).removeprefix("Bearer ")
    if not re.fullmatch(r"[!-~]*", token):
        raise InputError(
            "LCABENCH_TOKEN holds a space, a second line or another stray character. Copy the token again."
        )
    return token


def submission_id(text: str) -> str | None:
    """From an id, or from the address of an entry's page."""
    match = SUBMISSION.fullmatch(text.strip(PADDING).lower())
    return match[1] if match else None
