"""Make a track from image or video files: frame them, identify the test set, and install it."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from lcabench.benchmark.data import caching, decoded, folders, official, tracks
from lcabench.benchmark.data.decoding import Framing, square_side
from lcabench.benchmark.data.files import data_folder, reading
from lcabench.benchmark.data.sources import Listing, Source
from lcabench.benchmark.data.tracks import BUILT_IN, CLIP_FRAMES, Edition, Split, Track, cache_file
from lcabench.benchmark.errors import InputError, MissingDataError
from lcabench.benchmark.runtime.progress import progress_bar

REVISION = 1  # raise it when the same files would give other samples
IMAGE_SIZE, VIDEO_SIZE = 224, 64
MIN_SIZE, MAX_IMAGE_SIZE, MAX_VIDEO_SIZE = 8, 512, 224
CROP_SHARE = 224 / 256
MIN_STD = 0.001  # models divide by it


@dataclass(frozen=True)
class Added:
    track: Track
    framing: Framing
    training: Listing | None
    replaced: bool
    held_out: bool = False


def add_official(
    name: str, folder: Path, split: int = 1, train_clips: int | None = None, *, may_replace: bool = False
) -> Added:
    """Install UCF-101 or HMDB-51."""
    track = BUILT_IN[name]
    with reading(folder):
        listings = official.read(track, _folder(folder), split)
    return _install(track, Framing(True, VIDEO_SIZE, VIDEO_SIZE), listings, split, train_clips, may_replace=may_replace)


def add_own(
    name: str,
    folder: Path,
    size: int | None = None,
    resize: int | None = None,
    train_clips: int | None = None,
    *,
    may_replace: bool = False,
) -> Added:
    """Install a folder of images or videos by class."""
    name = tracks.spelled(name)
    if not tracks.NAME.fullmatch(name) or name in (*BUILT_IN, "cifar10c"):
        raise InputError(
            f"{name!r} cannot name a track. Use up to 32 of a-z, 0-9, - and _, starting with a letter or digit, "
            "and no built-in track's name."
        )
    with reading(folder):
        found = folders.read(_folder(folder))
    framing = _framing(found, size, resize)
    shape = (3, *[CLIP_FRAMES] * found.video, framing.size, framing.size)
    track = Track(name, name, shape, found.classes, test_size=0, mean=(), std=())
    added = _install(track, framing, found.listings, None, train_clips, may_replace=may_replace)
    return replace(added, held_out=found.held_out)


def _folder(path: Path) -> Path:
    if not (folder := Path(path).expanduser().absolute()).is_dir():
        raise InputError(f"{path} is not a folder. Unpack the dataset, and give the folder that it is in.")
    return folder


def _framing(found: folders.ClassFolders, size: int | None, resize: int | None) -> Framing:
    largest = MAX_VIDEO_SIZE if found.video else MAX_IMAGE_SIZE
    if size is not None and not MIN_SIZE <= size <= largest:
        raise InputError(f"The size must be from {MIN_SIZE} to {largest} pixels, not {size}.")
    if found.video:
        size = usual_resize = size or VIDEO_SIZE
    else:
        side = _common_side(found.listings["test"].sources)
        size = size or (side if MIN_SIZE <= side <= IMAGE_SIZE else IMAGE_SIZE)
        usual_resize = size if side == size else round(size / CROP_SHARE)  # such images have been cropped already
    if resize is not None and not size <= resize <= 2 * size:
        raise InputError(f"--resize must be from the size, {size}, to twice that, not {resize}.")
    return Framing(found.video, size, resize or usual_resize)


def _common_side(sources: Sequence[Source]) -> int:
    """The side that all readable images have if they are square and alike, or else 0."""
    sides = (side for source in sources if (side := square_side(source.path)) is not None)
    first = next(sides, 0)
    return first if first and all(side == first for side in sides) else 0


def _install(
    track: Track,
    framing: Framing,
    listings: dict[Split, Listing],
    split: int | None,
    train_clips: int | None,
    *,
    may_replace: bool,
) -> Added:
    if train_clips is not None and train_clips < 1:
        raise InputError(f"--train-clips must be at least 1, not {train_clips}.")
    test, train = listings["test"], listings.get("train")
    # The files' bytes identify a test set. Its pixels cannot: decoders differ by a grey level from build to build.
    origin = _sha256(
        [REVISION, track.name, track.classes, asdict(framing), split, test.expected, _fingerprints(test.sources)]
    )
    with caching.workshop(track.name) as scratch:
        earlier = tracks.find_track(track.name)
        if earlier and _is_made_from(earlier, origin):
            track = earlier
        elif earlier and earlier.edition and not may_replace and not _has_origin(earlier, origin):
            raise InputError(
                f"{earlier.label} is installed from other files, or with another split or size. Pass --replace to "
                "delete that copy: its board empties until the entries have been measured again on the new one."
            )
        else:
            made = caching.decode(track, "test", test.sources, framing, scratch)
            track = _described(track, made, origin, test.expected, split)
            caching.keep(replace(made, omissions=made.omissions + test.omissions), track, "test")
        caching.report_omissions(track, "test")
        if train and train.sources:  # otherwise one that is there stays, since its files may be gone
            caching.order_training_set(track, train, framing, train_clips)
        tracks.save(track)
        _delete_other_editions(track)
    replaced = bool(earlier and earlier.edition and earlier.edition != track.edition)
    return Added(track, framing, train if train and train.sources else None, replaced)


def _fingerprints(sources: Sequence[Source]) -> list[tuple[int, str, str]]:
    prints = []
    with progress_bar("Reading the test files") as report:
        for done, source in enumerate(sources, start=1):
            prints.append((source.label, source.group, _file_sha256(Path(source.path))))
            report(done, len(sources))
    return prints


def _file_sha256(path: Path) -> str:
    """Empty for a file that cannot be read, which decoding will report."""
    try:
        if not path.is_file():
            return ""
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""


def _digest(origin: str, index: decoded.Index) -> str:
    """Its first half stands for the files, and its second for how many samples each gave."""
    return _sha256([origin, index.tolist()])[:32] + origin[:32]


def _has_origin(track: Track, origin: str) -> bool:
    return track.edition is not None and track.edition.digest.endswith(origin[:32])


def _is_made_from(track: Track, origin: str) -> bool:
    if not _has_origin(track, origin):
        return False
    try:
        decoded.load(track, "test")
    except MissingDataError:
        return False
    return True


def _described(track: Track, made: caching.Made, origin: str, expected: int, split: int | None) -> Track:
    samples = int(made.index["samples"].sum())
    if not track.mean:
        mean, square = made.moments / samples
        std = np.sqrt(np.maximum(square - mean**2, MIN_STD**2))
        track = replace(track, mean=tuple(mean.round(4).tolist()), std=tuple(std.round(4).tolist()))
    edition = Edition(_digest(origin, made.index), len(made.index), expected, split)
    return replace(track, test_size=samples, edition=edition)


def _delete_other_editions(track: Track) -> None:
    edition = cache_file(track, "test", "index").stem.removeprefix("test")
    for path in (data_folder() / track.name).glob("t*"):
        if decoded.FILE_NAME.fullmatch(path.name) and not path.stem.endswith(edition):
            path.unlink()


def _sha256(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()
