"""Fixing torch's random draws for a while."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def default_generators(device: torch.device) -> list[torch.Generator]:
    """Those of the host and of `device`."""
    if device.type != "cuda":
        return [torch.default_generator]
    return [torch.default_generator, torch.cuda.default_generators[device.index]]


@contextmanager
def seeded(key: int, device: torch.device) -> Iterator[None]:
    """Seed the generators of the host and of `device`, and then put them back as they were."""
    with torch.random.fork_rng([device.index] if device.type == "cuda" else []):
        for generator in default_generators(device):
            generator.manual_seed(key)
        yield
