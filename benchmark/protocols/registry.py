"""The protocols that can be run: ours, and any that an installed package offers."""

from functools import cache
from importlib.metadata import entry_points

from lcabench.benchmark.errors import InputError
from lcabench.benchmark.protocols.lcanets import LCANETS
from lcabench.benchmark.protocols.protocol import Protocol

DEFAULT_PROTOCOL = LCANETS
BUILT_IN = (LCANETS,)
ENTRY_POINTS = "lcabench.protocols"


@cache
def all_protocols() -> dict[str, Protocol]:
    protocols = [*BUILT_IN, *(entry.load() for entry in entry_points(group=ENTRY_POINTS))]
    by_name = {protocol.name: protocol for protocol in protocols}
    if len(by_name) < len(protocols):
        raise InputError(f"Two installed protocols share a name: {', '.join(each.name for each in protocols)}.")
    return by_name


def get_protocol(name: str | None = None) -> Protocol:
    """With no name, the default."""
    if (spelled := (name or DEFAULT_PROTOCOL.name).strip().lower()) == DEFAULT_PROTOCOL.name:
        return DEFAULT_PROTOCOL  # without searching the installed packages, which a command would wait for
    if spelled not in all_protocols():
        raise InputError(f"There is no protocol {name!r}. Choose from {', '.join(all_protocols())}.")
    return all_protocols()[spelled]
