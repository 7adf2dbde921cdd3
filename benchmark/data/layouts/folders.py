"""Turn a folder of images or videos into numbered classes and a listing of each split."""

import re
import unicodedata
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from lcabench.benchmark.data.layouts import splits
from lcabench.benchmark.data.layouts.labels import LabelledSet
from lcabench.benchmark.data.listing import (
    IMAGE_SUFFIXES,
    OTHER_IMAGE_SUFFIXES,
    OTHER_VIDEO_SUFFIXES,
    VIDEO_SUFFIXES,
    FileListing,
    LabelledFile,
    Omission,
    printable,
)
from lcabench.benchmark.data.source import AddOptions
from lcabench.benchmark.data.tracks import Split
from lcabench.benchmark.errors import InputError

MAX_CLASSES = 30_000  # outcomes keep labels in 16 bits


@dataclass(frozen=True)
class FolderLayout:
    classes: tuple[str, ...]
    video: bool
    listings: dict[Split, FileListing]
    notes: list[str]


def read(folder: Path, options: AddOptions) -> FolderLayout:
    sets = splits.find(folder, options)
    classes = _classes(sets)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"A track needs 2 to {MAX_CLASSES:,} classes, and {folder} has {len(classes):,}. "
            "Give a folder with one subfolder for each class, or with train/ and test/ folders laid out so."
        )
    video = _is_video(sets.get("test") or sets["train"])
    listings = {split: _listing(each, classes, video) for split, each in sets.items()}
    notes = [f"The {split} set's labels come from {printable(str(each.origin))}." for split, each in sets.items()]
    if "test" not in listings:
        listings = _hold_out(listings["train"], folder)
        notes.append("The folder has no test set, so the last file of each class is held out as one.")
    return FolderLayout(classes, video, listings, notes)


def _classes(sets: dict[Split, LabelledSet]) -> tuple[str, ...]:
    leading = sets.get("train") or sets["test"]
    if leading.classes:
        return tuple(leading.classes)
    names = {name for each in sets.values() for name in each.files.values()}
    if all(name.isdecimal() and name == str(int(name)) for name in names):
        numbers = sorted(map(int, names))
        are_outputs = numbers[0] == 0 and numbers[-1] < MAX_CLASSES  # a model's, so a gap must not shift the rest
        return tuple(map(str, range(numbers[-1] + 1) if are_outputs else numbers))
    if all(re.fullmatch(r"-?\d+([.,]\d+)?", name) for name in names):
        raise InputError(
            f"The labels in {leading.origin} include fractions or negative numbers, such as "
            f"{min(names, key=str.isdecimal)}. Give each class a name, or a whole number from 0."
        )
    spellings: dict[str, str] = {}
    for name in sorted(names):
        if (first := spellings.setdefault(_plain(name), name)) != name:
            raise InputError(f"{leading.origin} has both {first!r} and {name!r} as labels. Spell each class one way.")
    return tuple(sorted(names))


def _plain(label: str) -> str:
    """The label without the differences that typing leaves."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".\ufffd").split())


def _is_video(found: LabelledSet) -> bool:
    suffixes = [path.suffix.lower() for path in found.files]
    images = sum(suffix in IMAGE_SUFFIXES or suffix in OTHER_IMAGE_SUFFIXES for suffix in suffixes)
    videos = sum(suffix in VIDEO_SUFFIXES or suffix in OTHER_VIDEO_SUFFIXES for suffix in suffixes)
    if not images + videos:
        known = " ".join(sorted(IMAGE_SUFFIXES) + sorted(VIDEO_SUFFIXES))
        raise InputError(f"The class folders in {found.origin} hold no images or videos. These count: {known}")
    return videos >= images  # a video may come with a thumbnail


def _listing(found: LabelledSet, classes: tuple[str, ...], video: bool) -> FileListing:
    labels = {name: label for label, name in enumerate(classes)}
    if unknown := next((name for name in (*found.classes, *found.files.values()) if name not in labels), None):
        raise InputError(f"{found.origin} has a class, {unknown!r}, that the training set lacks. Give both the same.")
    readable, unreadable = (VIDEO_SUFFIXES, OTHER_VIDEO_SUFFIXES) if video else (IMAGE_SUFFIXES, OTHER_IMAGE_SUFFIXES)
    files, lost, ignored = [], list(found.lost), list(found.ignored)
    for path, name in found.files.items():
        if (suffix := path.suffix.lower()) in readable:
            files.append(LabelledFile(str(path), labels[name]))
        elif suffix in unreadable:
            advice = f"convert it to {'MP4' if video else 'JPEG or PNG'}"
            lost.append(Omission(str(path), f"in a format that cannot be read: {advice}"))
        else:
            ignored.append(Omission(str(path), "not a video" if video else "not an image"))
    return FileListing(sorted(files, key=lambda file: file.label), len(files) + len(lost), lost + ignored)


def _hold_out(train: FileListing, folder: Path) -> dict[Split, FileListing]:
    """A track's framing and statistics come from its test set, so the last file of each class becomes that."""
    classes = [list(files) for _, files in groupby(train.files, key=lambda file: file.label)]
    test = [files.pop() for files in classes if len(files) > 1]
    if not test:
        raise InputError(
            f"{folder} has no test/ or val/ with class folders, and no class has a file to spare. Add one."
        )
    rest = [file for files in classes for file in files]
    return {
        "test": FileListing(test, len(test), []),
        "train": FileListing(rest, train.expected - len(test), train.omissions),
    }
