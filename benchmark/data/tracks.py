"""The tracks: what a model takes and answers on each leaderboard."""

from dataclasses import dataclass
from typing import Literal

from lcabench.benchmark.errors import InputError

Split = Literal["test", "train"]


@dataclass(frozen=True)
class Track:
    name: str
    title: str
    shape: tuple[int, ...]  # of one sample, channels first
    classes: tuple[str, ...]
    test_size: int
    mean: tuple[float, ...]  # per channel, over the training set's [0, 1] pixels
    std: tuple[float, ...]


CIFAR10 = Track(
    name="cifar10",
    title="CIFAR-10",
    shape=(3, 32, 32),
    classes=("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"),
    test_size=10_000,
    mean=(0.4914, 0.4822, 0.4465),
    std=(0.2470, 0.2435, 0.2616),
)
DIGITS = Track(
    name="digits",
    title="Digits",
    shape=(1, 8, 8),
    classes=tuple("0123456789"),
    test_size=597,
    mean=(0.3065,),
    std=(0.3756,),
)
TRACKS = {track.name: track for track in (CIFAR10, DIGITS)}


def get_track(name: str) -> Track:
    try:
        return TRACKS[name.strip().lower()]
    except KeyError:
        raise InputError(f"There is no track {name!r}. Choose from {', '.join(TRACKS)}.") from None
