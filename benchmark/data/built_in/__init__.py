"""Where each built-in track's data comes from. The module with a track's name holds its `SOURCE`."""

from importlib import import_module

from lcabench.benchmark.data.source import Source


def source(name: str) -> Source:
    found: Source = import_module(f"{__name__}.{name}").SOURCE
    return found
