"""The one training loop: numbered steps, each with a seed of its own, that go on after a kill as if there was none."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch

from lcabench.benchmark.data.files import replacing
from lcabench.benchmark.runtime.draws import draw_key
from lcabench.benchmark.runtime.progress import progress_bar
from lcabench.benchmark.runtime.torch_generators import seeded

SNAPSHOT_SECONDS = 20


class Stateful(Protocol):
    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


@dataclass(frozen=True)
class TrainingRun:
    title: str
    seed: int
    device: torch.device
    folder: Path  # its own, for the snapshot

    def seeded(self, *purpose: str | int) -> AbstractContextManager[None]:
        return seeded(draw_key(self.seed, *purpose), self.device)

    def repeat(self, step: Callable[[int], object], steps: int, state: Sequence[Stateful]) -> None:
        """Call `step` with each number that is still to come. It may change nothing but `state`."""
        snapshot, first = self.folder / "snapshot.pt", 0
        if snapshot.exists():
            first, saved = torch.load(snapshot, self.device, weights_only=True)
            for part, values in zip(state, saved, strict=True):
                part.load_state_dict(values)
        saved_at = time.monotonic()
        with (
            progress_bar(f"{'Resuming' if first else 'Training'} {self.title}") as report,
            torch.backends.cudnn.flags(enabled=True, deterministic=True),
        ):
            for number in range(first, steps):
                with self.seeded("step", number):
                    step(number)
                if time.monotonic() - saved_at >= SNAPSHOT_SECONDS:
                    with replacing(snapshot) as draft:
                        torch.save((number + 1, [part.state_dict() for part in state]), draft)
                    saved_at = time.monotonic()
                report(number + 1, steps)
