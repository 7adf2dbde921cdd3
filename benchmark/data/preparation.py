"""Make a track from image or video files: decode its test set now, and its training set when that is first needed."""

import hashlib
import json
import math
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from filelock import FileLock
from joblib import Parallel, delayed
from numpy.typing import NDArray

from lcabench.benchmark.data import decoded, folders, official, tracks
from lcabench.benchmark.data.decoding import Framing, square_side, write_samples
from lcabench.benchmark.data.files import data_folder, reading, replacing
from lcabench.benchmark.data.sources import Listing, Omission, Source, text
from lcabench.benchmark.data.tracks import BUILT_IN, CLIP_FRAMES, Edition, Split, Track, cache_file
from lcabench.benchmark.errors import InputError, MissingDataError
from lcabench.benchmark.progress import progress_bar

REVISION = 1  # raise it when the same files would give other samples
IMAGE_SIZE, VIDEO_SIZE = 224, 64
MIN_SIZE, MAX_IMAGE_SIZE, MAX_VIDEO_SIZE = 8, 512, 224
CROP_SHARE = 224 / 256
MIN_STD = 0.001  # models divide by it
FEW_FILES = 16  # starting processes would take longer than decoding these
NAMED_OMISSIONS = 10  # for each reason


@dataclass(frozen=True)
class Added:
    track: Track
    framing: Framing
    training: Listing | None
    replaced: bool


@dataclass(frozen=True)
class _Decoded:
    pixels: Path
    index: decoded.Index
    moments: NDArray[np.float64]
    omissions: list[Omission]


def add_official(name: str, folder: Path, split: int = 1, train_clips: int | None = None) -> Added:
    """Install UCF-101 or HMDB-51, in the place of any other copy or split."""
    track = BUILT_IN[name]
    with reading(folder):
        listings = official.read(track, _folder(folder), split)
    return _install(track, Framing(True, VIDEO_SIZE, VIDEO_SIZE), listings, split, train_clips, may_replace=True)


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
    return _install(track, framing, found.listings, None, train_clips, may_replace=may_replace)


def decode_training_set(track: Track) -> None:
    order_file = cache_file(track, "train", "json")
    with _workshop(track.name) as scratch:
        if cache_file(track, "train", "index").is_file():  # another process has just made it
            return
        if not order_file.is_file():
            raise MissingDataError(
                f"The {track.name} track has no training set. Add it again, from a folder that has one"
                + ("." if track.name in BUILT_IN else " in train/, beside test/ or val/.")
            )
        order = json.loads(order_file.read_bytes())
        sources = [Source(*each) for each in order["sources"]]
        if gone := [source.path for source in sources if not Path(source.path).exists()]:
            raise MissingDataError(
                f"{len(gone):,} of the training files of {track.name} are gone, such as {text(gone[0])}. "
                f"Run `lcabench data add {track.name} PATH` on the place where they are now."
            )
        made = _decode(track, "train", sources, Framing(**order["framing"]), scratch, order["most_clips"])
        _keep(made, track, "train")
        _report(track, "train")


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
    with _workshop(track.name) as scratch:
        earlier = tracks.find_track(track.name)
        if earlier and _is_made_from(earlier, origin):
            track = earlier
        elif earlier and not may_replace and not _has_origin(earlier, origin):
            raise InputError(
                f"The track {track.name} exists, with other files or another size. Choose another name, or pass "
                "--replace: results on the old data never share a ranking with those on the new."
            )
        else:
            made = _decode(track, "test", test.sources, framing, scratch)
            track = _described(track, made, origin, test.expected, split)
            _keep(replace(made, omissions=made.omissions + test.omissions), track, "test")
        _report(track, "test")
        _order_training_set(track, train, framing, train_clips)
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


def _described(track: Track, made: _Decoded, origin: str, expected: int, split: int | None) -> Track:
    samples = int(made.index["samples"].sum())
    if not track.mean:
        mean, square = made.moments / samples
        std = np.sqrt(np.maximum(square - mean**2, MIN_STD**2))
        track = replace(track, mean=tuple(mean.round(4).tolist()), std=tuple(std.round(4).tolist()))
    edition = Edition(_digest(origin, made.index), len(made.index), expected, split)
    return replace(track, test_size=samples, edition=edition)


def _order_training_set(track: Track, listing: Listing | None, framing: Framing, most_clips: int | None) -> None:
    """Note what to decode when training first asks for it. What is decoded already stays, if it is the same."""
    order_file, order = cache_file(track, "train", "json"), None
    if listing and listing.sources:
        sizes = [path.stat().st_size if (path := Path(each.path)).is_file() else 0 for each in listing.sources]
        order = json.dumps(
            {"framing": asdict(framing), "most_clips": most_clips, "sources": listing.sources, "sizes": sizes}
        )
    if order_file.is_file() and order_file.read_text() == order:
        return
    for suffix in ("index", "pixels", "omitted", "json"):
        cache_file(track, "train", suffix).unlink(missing_ok=True)
    if order:
        with replacing(order_file) as draft:
            draft.write_text(order)


def _decode(
    track: Track, split: Split, sources: Sequence[Source], framing: Framing, scratch: Path, most: int | None = None
) -> _Decoded:
    """Processes hand their samples over in files, so memory stays flat however far they run ahead."""
    jobs = (delayed(write_samples)(each.path, framing, scratch / str(place)) for place, each in enumerate(sources))
    pool = Parallel(n_jobs=-1 if len(sources) > FEW_FILES else 1, return_as="generator")
    rows, omissions, moments = [], [], np.zeros((2, 3))
    units: dict[object, int] = {}
    with (scratch / "pixels").open("wb") as pixels, progress_bar(f"Decoding {track.title}, {split} set") as report:
        for place, (written, source) in enumerate(zip(pool(jobs), sources, strict=True)):
            kept = min(written.samples, most or written.samples)
            with (part := scratch / str(place)).open("rb") as file:
                for number in range(kept):  # evenly spread over the video
                    file.seek((2 * number + 1) * written.samples // (2 * kept) * math.prod(track.shape))
                    pixels.write(file.read(math.prod(track.shape)))
            part.unlink()
            if written.problem:
                omissions.append(Omission(source.path, written.problem))
            else:
                rows.append((source.label, kept, units.setdefault((source.label, source.group or place), len(units))))
                moments += written.moments
            report(place + 1, len(sources))
    if not rows:
        path, reason = omissions[0]
        raise InputError(
            f"None of the {len(sources):,} {split} files can be used. The first, {text(path)}, is {reason}."
        )
    return _Decoded(scratch / "pixels", np.array(rows, decoded.INDEX), moments, omissions)


def _keep(made: _Decoded, track: Track, split: Split) -> None:
    with replacing(cache_file(track, split, "pixels")) as draft:
        made.pixels.rename(draft)
    lines = (f"{text(path)}\t{text(reason)}\n" for path, reason in made.omissions)
    cache_file(track, split, "omitted").write_bytes("".join(lines).encode())
    with replacing(cache_file(track, split, "index")) as draft, draft.open("wb") as file:
        np.save(file, made.index)


def _report(track: Track, split: Split) -> None:
    by_reason = defaultdict(list)
    for line in (omitted := cache_file(track, split, "omitted")).read_bytes().splitlines():
        path, _, reason = line.decode().partition("\t")
        kind, _, detail = reason.partition(": ")
        by_reason[kind].append(f"{path} ({detail})" if detail else path)
    for kind, names in by_reason.items():
        more = [f"and {len(names) - NAMED_OMISSIONS:,} more, named in {omitted}"] * (len(names) > NAMED_OMISSIONS)
        heading = f"Left out of the {split} set, {kind}: {len(names):,}"
        print(heading, *names[:NAMED_OMISSIONS], *more, sep="\n  ", file=sys.stderr)


def _delete_other_editions(track: Track) -> None:
    edition = cache_file(track, "test", "index").stem.removeprefix("test")
    for path in (data_folder() / track.name).glob("t*-*.*"):
        if not path.stem.endswith(edition):
            path.unlink()


@contextmanager
def _workshop(name: str) -> Iterator[Path]:
    """A folder for drafts, for one process at a time."""
    try:
        data_folder().mkdir(parents=True, exist_ok=True)
        with FileLock(data_folder() / f".{name}.lock"):
            for abandoned in data_folder().glob(f".{name}.draft.*"):
                shutil.rmtree(abandoned)
            with tempfile.TemporaryDirectory(dir=data_folder(), prefix=f".{name}.draft.") as scratch:
                yield Path(scratch)
    except OSError as error:
        raise InputError(
            f"Cannot write to {data_folder()}: {error.strerror}. Make room, or set LCABENCH_HOME."
        ) from error


def _sha256(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()
