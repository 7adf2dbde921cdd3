"""Errors whose message is written for the user."""


class InputError(ValueError):
    """A file, setting or option cannot be used. The message names the cause and the next step."""


class MissingDataError(InputError):
    """A track's dataset is not installed."""
