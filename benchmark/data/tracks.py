"""The tracks: what a model takes and answers on each leaderboard.

A fixed track is the same everywhere. The others are made from a user's files, and `track.json` in their folder
describes the result. It is looked up on every use, so a running service sees a new track at once.
"""

import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

from lcabench.benchmark.data.class_names import CIFAR100_CLASSES, HMDB51_CLASSES, IMAGENET_CLASSES, UCF101_CLASSES
from lcabench.benchmark.data.files import DESCRIPTION, data_folder, replacing
from lcabench.benchmark.errors import MissingDataError

Split = Literal["test", "train"]

CACHE_VERSION = 1  # of track.json and the files beside it; a description without one is version 1
CLIP_FRAMES, CLIP_SIDE = 12, 64
NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,31}")


@dataclass(frozen=True)
class Edition:
    """Which files a decoded test set was made from."""

    digest: str
    files: int  # the images or videos that are in it
    expected: int  # those that a complete copy has
    split: int | None  # the number of the official split

    @property
    def partial(self) -> bool:
        return self.files < self.expected


@dataclass(frozen=True)
class Track:
    name: str
    title: str
    shape: tuple[int, ...]  # of one sample: channels, then any frames, height and width
    classes: tuple[str, ...]
    test_size: int  # 0 until a track that is made from files is installed
    mean: tuple[float, ...]  # per channel, of [0, 1] pixels
    std: tuple[float, ...]
    edition: Edition | None = None

    @property
    def video(self) -> bool:
        return len(self.shape) == 4

    @property
    def label(self) -> str:
        """The title, with whatever sets this copy apart from the usual one."""
        notes = []
        if self.edition and self.edition.split not in (None, 1):
            notes.append(f"split {self.edition.split}")
        if self.edition and self.edition.partial:
            kind = "videos" if self.video else "images"
            notes.append(f"partial: {self.edition.files:,} of {self.edition.expected:,} test {kind}")
        return f"{self.title} ({', '.join(notes)})" if notes else self.title


def _action_track(name: str, title: str, classes: tuple[str, ...]) -> Track:
    # Kinetics' statistics, as 3D-ResNets-PyTorch has them: models keep them when they are fine-tuned.
    mean, std = (0.4345, 0.4051, 0.3775), (0.2768, 0.2713, 0.2737)
    return Track(name, title, (3, CLIP_FRAMES, CLIP_SIDE, CLIP_SIDE), classes, 0, mean, std)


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
CIFAR100 = Track(
    name="cifar100",
    title="CIFAR-100",
    shape=(3, 32, 32),
    classes=CIFAR100_CLASSES,
    test_size=0,
    mean=(0.5071, 0.4865, 0.4409),
    std=(0.2673, 0.2564, 0.2762),
)
IMAGENET = Track(
    name="imagenet",
    title="ImageNet",
    shape=(3, 224, 224),
    classes=IMAGENET_CLASSES,
    test_size=0,
    mean=(0.485, 0.456, 0.406),
    std=(0.229, 0.224, 0.225),
)
UCF101 = _action_track("ucf101", "UCF-101", UCF101_CLASSES)
HMDB51 = _action_track("hmdb51", "HMDB-51", HMDB51_CLASSES)
BUILT_IN = {track.name: track for track in (CIFAR10, DIGITS, UCF101, HMDB51, CIFAR100, IMAGENET)}
FIXED = {name: track for name, track in BUILT_IN.items() if track.test_size}  # any machine can get these for itself
# Anyone may see these tracks' images. Later names are left out, because someone's own track may already have one.
SHOWN_TO_ALL = tuple(track.name for track in (CIFAR10, DIGITS, UCF101, HMDB51))
RESERVED_NAMES = (*BUILT_IN, "cifar10c")


def all_tracks() -> dict[str, Track]:
    """The built-in tracks, installed or not, and then the user's own. A damaged one does not stop the others."""
    tracks = dict(BUILT_IN)
    for path in sorted(data_folder().glob(f"*/{DESCRIPTION}")):
        with suppress(MissingDataError):
            if track := find_track(path.parent.name):
                tracks[track.name] = track
    return tracks


def get_track(name: str) -> Track:
    if track := find_track(name):
        return track
    raise MissingDataError(f"There is no track {name!r}. Choose from {', '.join(all_tracks())}.")


def find_track(name: str) -> Track | None:
    name = spelled(name)
    return FIXED.get(name) or _installed_track(name) or BUILT_IN.get(name)


def _installed_track(name: str) -> Track | None:
    if not NAME.fullmatch(name):
        return None
    try:
        status = (path := description_path(name)).stat()
        return _read(path, (status.st_ino, status.st_mtime_ns, status.st_size))
    except (FileNotFoundError, NotADirectoryError):
        return None


def title_of(name: str) -> str:
    """An own track's title is its name, so this holds for one that has been removed too."""
    return BUILT_IN[name].title if name in BUILT_IN else name


def spelled(name: str) -> str:
    """The name in lower case. A built-in one may also be written as its title is."""
    name = name.strip().lower()
    bare = re.sub(r"[\s_-]", "", name)
    if bare not in RESERVED_NAMES:
        return name
    is_older_own_track = NAME.fullmatch(name) and description_path(name).is_file()  # such as "cifar-100"
    return name if is_older_own_track else bare


def description_path(name: str) -> Path:
    return data_folder() / name / DESCRIPTION


def cache_file(track: Track, split: Split, suffix: str) -> Path:
    """Its name holds a digest, so that a reader never pairs one edition's description with another's pixels."""
    if not track.edition:
        raise not_installed(track)
    return data_folder() / track.name / f"{split}-{track.edition.digest[:16]}.{suffix}"


def not_installed(track: Track) -> MissingDataError:
    return MissingDataError(
        f"{track.title} is not installed. Run `lcabench data add {track.name} PATH` on a folder with its files."
    )


def damaged(folder: Path) -> MissingDataError:
    return MissingDataError(
        f"{folder} is damaged or cannot be read. Run `lcabench data remove {folder.name}`, and add the track again."
    )


def save(track: Track) -> None:
    with replacing(description_path(track.name)) as draft:
        draft.write_text(json.dumps({"version": CACHE_VERSION, **asdict(track)}, indent=1))


@lru_cache(maxsize=256)
def _read(path: Path, file_identity: object) -> Track:
    try:
        fields = json.loads(path.read_bytes())
        if (version := fields.pop("version", 1)) > CACHE_VERSION:
            raise MissingDataError(
                f"{path.parent} is a track cache of version {version}, and this lcabench reads up to version "
                f"{CACHE_VERSION}. Upgrade lcabench, or remove the track and add it again."
            )
        fields |= {name: tuple(fields[name]) for name in ("shape", "classes", "mean", "std")}
        track = Track(**fields | {"name": path.parent.name, "edition": Edition(**fields["edition"])})
        cache_file(track, "test", "index").stat()
    except MissingDataError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError, OSError) as error:
        raise damaged(path.parent) from error
    return track
