"""Install a track whose test set depends on the files that it was given. Each such test set is an `Edition`."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from lcabench.benchmark.data import decoded, media, tracks
from lcabench.benchmark.data.files import data_folder, remove_installed, replacing, workspace
from lcabench.benchmark.data.listing import FileListing, LabelledFile, printable
from lcabench.benchmark.data.media import DecodedSplit, Framing
from lcabench.benchmark.data.source import Added, AddOptions, Source, SplitArrays
from lcabench.benchmark.data.tracks import Edition, Split, Track, cache_file
from lcabench.benchmark.errors import InputError, MissingDataError
from lcabench.benchmark.runtime.progress import progress_bar

REVISION = 1  # raise it when all files would give other samples
MIN_STD = 0.001  # models divide by it
HALF_DIGEST = 32  # hexadecimal digits


class EditionSource(Source):
    def digest(self, track: Track) -> str:
        return track.edition.digest if track.edition else hashlib.sha256(track.name.encode()).hexdigest()

    def holds(self, track: Track, split: Split) -> bool:
        if not track.edition:
            return False
        return cache_file(track, split, "pixels").is_file() or cache_file(track, split, "json").is_file()

    def load(self, track: Track, split: Split) -> SplitArrays:
        if split == "train" and not cache_file(track, split, "index").is_file():
            _decode_training_set(track)
        images, files = decoded.load(track, split)
        videos = np.repeat(np.arange(len(files)), files["samples"])
        return SplitArrays(images, files["label"][videos], videos if track.video else None)

    def remove(self) -> None:
        remove_installed(self.name, decoded.FILE_NAME)


def install_files(
    track: Track, framing: Framing, listings: dict[Split, FileListing], options: AddOptions, split: int | None = None
) -> Added:
    """Decode the test files now, and note the training files for their first use."""
    if options.train_clips is not None and options.train_clips < 1:
        raise InputError(f"--train-clips must be at least 1, not {options.train_clips}.")
    test, train = listings["test"], listings.get("train")
    # The files' bytes identify a test set. Its pixels cannot: decoders differ by a grey level from build to build.
    fingerprints = _fingerprints(test, framing)
    origin = _sha256([REVISION, track.name, track.classes, framing.identity(), split, test.expected, fingerprints])

    def decode(scratch: Path) -> DecodedSplit:
        return media.decode_split(track, "test", test, framing, scratch)

    with installing(track, origin, decode, test.expected, split, may_replace=options.replace) as (added, _):
        added.notes.append(f"Each is resized to a short side of {framing.resize}, and its centre is kept.")
        if train and train.files:  # otherwise one that is there stays, since its files may be gone
            _note_training_set(added.track, train, framing, options.train_clips)
            count = f"{len(train.files):,}"
            count = count if len(train.files) == train.expected else f"partial, {count} of {train.expected:,}"
            added.notes.append(f"Training set: {count} files.")
    return added


@contextmanager
def installing(
    track: Track,
    origin: str,
    decode: Callable[[Path], DecodedSplit],
    expected: int,
    split: int | None,
    *,
    may_replace: bool,
) -> Iterator[tuple[Added, Path]]:
    """Store the test set that `origin` identifies, unless it is there.

    The block gets a folder for drafts, and may add a training set. Others see the track when the block ends.
    """
    with workspace(track.name) as scratch:
        earlier = tracks.find_track(track.name)
        edition = earlier.edition if earlier else None
        has_same_origin = edition is not None and edition.digest.endswith(origin[:HALF_DIGEST])
        if earlier and edition and not has_same_origin and not may_replace:
            raise InputError(
                f"{earlier.label} is installed from other files, or they were read in another way. Pass --replace to "
                "delete that copy: its board empties until the entries have been measured again on the new one."
            )
        if earlier and has_same_origin and _is_whole(earlier):
            track = earlier
        else:
            test = decode(scratch)
            # The first half stands for how many samples each file gave, and the second for the files.
            digest = _sha256([origin, test.rows.tolist()])[:HALF_DIGEST] + origin[:HALF_DIGEST]
            track = _described(track, test, Edition(digest, len(test.rows), expected, split))
            decoded.store(track, "test", test.pixels, test.rows, test.omissions)
        decoded.report_omissions(track, "test")
        replaced = "It replaces other data, whose results rank apart. A running service measures its entries again."
        yield Added(track, [replaced] if edition and edition != track.edition else []), scratch
        tracks.save(track)
        _delete_other_editions(track)


def _fingerprints(listing: FileListing, framing: Framing) -> list[list[object]]:
    prints = []
    with progress_bar("Reading the test files") as report:
        for done, file in enumerate(listing.files, start=1):
            fingerprint: list[object] = [file.label, file.group, _file_sha256(Path(file.path))]
            if framing.applies_pixel_aspect and (aspect := media.pixel_aspect(Path(file.path))) != 1:
                fingerprint.append(str(aspect))
            prints.append(fingerprint)
            report(done, len(listing.files))
    return prints


def _file_sha256(path: Path) -> str:
    """It is empty for a file that cannot be read, which decoding will report."""
    try:
        if not path.is_file():
            return ""
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""


def _is_whole(track: Track) -> bool:
    try:
        decoded.load(track, "test")
    except MissingDataError:
        return False
    return True


def _described(track: Track, test: DecodedSplit, edition: Edition) -> Track:
    samples = int(test.rows["samples"].sum())
    if not track.mean:
        mean, square = test.moments / samples
        std = np.sqrt(np.maximum(square - mean**2, MIN_STD**2))
        track = replace(track, mean=tuple(mean.round(4).tolist()), std=tuple(std.round(4).tolist()))
    return replace(track, test_size=samples, edition=edition)


def _delete_other_editions(track: Track) -> None:
    edition = cache_file(track, "test", "index").stem.removeprefix("test")
    for path in (data_folder() / track.name).iterdir():
        if re.fullmatch(decoded.FILE_NAME, path.name) and not path.stem.endswith(edition):
            path.unlink()


def _note_training_set(track: Track, listing: FileListing, framing: Framing, most_clips: int | None) -> None:
    """Note what to decode when training first asks for it. What is decoded already stays, if it is the same."""
    sizes = [path.stat().st_size if (path := Path(file.path)).is_file() else 0 for file in listing.files]
    note = json.dumps({"framing": asdict(framing), "most_clips": most_clips, "sources": listing.files, "sizes": sizes})
    note_file = cache_file(track, "train", "json")
    if note_file.is_file() and note_file.read_text() == note:
        return
    for suffix in ("index", "pixels", "omitted"):
        cache_file(track, "train", suffix).unlink(missing_ok=True)
    with replacing(note_file) as draft:
        draft.write_text(note)


def _decode_training_set(track: Track) -> None:
    note_file = cache_file(track, "train", "json")
    with workspace(track.name) as scratch:
        if cache_file(track, "train", "index").is_file():  # another process has just made it
            return
        if not note_file.is_file():
            raise MissingDataError(
                f"The {track.name} track has no training set. Add it again, from a folder that has one beside the "
                "test set."
            )
        note = json.loads(note_file.read_bytes())
        files = [LabelledFile(*each) for each in note["sources"]]
        if gone := [file.path for file in files if not Path(file.path).exists()]:
            raise MissingDataError(
                f"{len(gone):,} of the training files of {track.name} are gone, such as {printable(gone[0])}. "
                f"Run `lcabench data add {track.name} PATH` on the place where they are now."
            )
        listing, framing = FileListing(files, len(files), []), Framing(**note["framing"])
        train = media.decode_split(track, "train", listing, framing, scratch, note["most_clips"])
        decoded.store(track, "train", train.pixels, train.rows, train.omissions)
        decoded.report_omissions(track, "train")


def _sha256(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()
