"""One reader for each architecture, as a pair of functions.

The first is its precondition, which prepares a `StateDict` or raises `InputError` to leave it to the other readers.
The second makes a `ModelFile` of what was prepared. It answers None to another architecture, and refuses a faulty one.
"""

from collections.abc import Callable
from typing import Any

from lcabench.benchmark.checkpoints.formats.stored import ModelFile
from lcabench.benchmark.checkpoints.state_dicts.architectures import densenet, resnet
from lcabench.benchmark.checkpoints.state_dicts.convnets import outline_of
from lcabench.benchmark.checkpoints.state_dicts.layers import StateDict

READERS: list[tuple[Callable[[StateDict], Any], Callable[[Any], ModelFile | None]]] = [
    (outline_of, densenet.read),
    (outline_of, resnet.read),
]
