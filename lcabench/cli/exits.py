"""How a command ends."""

from enum import IntEnum


class Exit(IntEnum):
    DONE = 0
    GATE_FAILED = NOT_CONFIRMED = 1
    BAD_INPUT = 2
    FAILURE = 3
    GATE_UNDECIDED = 4


class ServiceError(Exception):
    """The service or an evaluation failed. The message is written for the user."""
