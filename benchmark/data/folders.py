"""List a folder of images or videos by class."""

from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from lcabench.benchmark.data.sources import (
    IMAGE_SUFFIXES,
    VIDEO_SUFFIXES,
    Listing,
    Omission,
    Source,
    text,
    visible,
    walk,
)
from lcabench.benchmark.data.tracks import Split
from lcabench.benchmark.errors import InputError

TEST_NAMES = ("test", "testing", "val", "valid", "validation")  # the first that has classes is the test set
TRAIN_NAMES = ("train", "training")
MAX_CLASSES = 30_000  # outcomes keep labels in 16 bits
MAX_FILES = 20_000_000  # in a split
MAX_DEPTH = 8  # of folders inside a class's


@dataclass(frozen=True)
class ClassFolders:
    classes: tuple[str, ...]
    video: bool
    listings: dict[Split, Listing]
    held_out: bool  # the folder has no test set, so one was taken from its training set


def read(folder: Path) -> ClassFolders:
    folders = _split_folders(folder)
    # torchvision's ImageFolder sorts the names as they are stored, and a model trained with it has that order.
    classes = tuple(map(text, sorted(each.name for each in _subfolders(folders.get("train") or folders["test"]))))
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"A track needs 2 to {MAX_CLASSES:,} classes, and {folder} has {len(classes):,}. "
            "Give a folder with one subfolder for each class, or with train/ and test/ folders laid out so."
        )
    labels = {name: label for label, name in enumerate(classes)}
    if len(labels) < len(classes):
        twice = next(name for label, name in enumerate(classes) if labels[name] != label)
        raise InputError(f"Two class folders are both named {twice!r}, in different encodings. Merge them.")
    files = {split: _files(each, labels) for split, each in folders.items()}
    deciding: Split = "test" if "test" in folders else "train"
    suffixes = [Path(source.path).suffix.lower() for source in files[deciding]]
    images, videos = (sum(suffix in known for suffix in suffixes) for known in (IMAGE_SUFFIXES, VIDEO_SUFFIXES))
    if not images + videos:
        known = " ".join(sorted(IMAGE_SUFFIXES) + sorted(VIDEO_SUFFIXES))
        raise InputError(f"The class folders in {folders[deciding]} hold no images or videos. These count: {known}")
    video = videos >= images  # a video may come with a thumbnail
    listings = {split: _listing(sources, video) for split, sources in files.items()}
    if deciding == "train":
        listings = _hold_out(listings["train"], folder)
    return ClassFolders(classes, video, listings, held_out=deciding == "train")


def _hold_out(train: Listing, folder: Path) -> dict[Split, Listing]:
    """A track's framing and statistics come from its test set, so the last file of each class becomes that."""
    classes = [list(sources) for _, sources in groupby(train.sources, key=lambda source: source.label)]
    test = [sources.pop() for sources in classes if len(sources) > 1]
    if not test:
        raise InputError(
            f"{folder} has no test/ or val/ with class folders, and no class has a file to spare. Add one."
        )
    rest = [source for sources in classes for source in sources]
    return {"test": Listing(test, len(test), []), "train": Listing(rest, len(rest), train.omissions)}


def _split_folders(folder: Path) -> dict[Split, Path]:
    inside = {each.name.lower(): each for each in _subfolders(folder)}
    # Test sets without labels are flat, and a class may be called "train".
    test, train = (
        next((inside[name] for name in names if name in inside and _subfolders(inside[name])), None)
        for names in (TEST_NAMES, TRAIN_NAMES)
    )
    if test:
        return {"test": test, "train": train} if train else {"test": test}
    if train and len(_subfolders(train)) >= len(inside):
        return {"train": train}
    if len(inside) == 1 and _subfolders(wrapped := next(iter(inside.values()))):  # as an archive unpacks
        return {"test": wrapped} if wrapped.is_symlink() else _split_folders(wrapped)
    return {"test": folder}


def _subfolders(folder: Path) -> list[Path]:
    return [Path(entry) for entry in visible(folder) if entry.is_dir()]


def _files(folder: Path, labels: dict[str, int]) -> list[Source]:
    sources = []
    for each in _subfolders(folder):
        if (name := text(each.name)) not in labels:
            raise InputError(f"{each} is a class that the training set lacks. Give both the same class folders.")
        for path in walk(each, MAX_DEPTH):
            if path.is_dir():
                raise InputError(f"{path} lies more than {MAX_DEPTH} folders inside its class. Move its files up.")
            sources.append(Source(str(path), labels[name]))
            if len(sources) > MAX_FILES:
                raise InputError(f"{folder} holds more than {MAX_FILES:,} files. Give a part of it.")
    return sorted(sources, key=lambda source: source.label)


def _listing(files: list[Source], video: bool) -> Listing:
    suffixes, reason = (VIDEO_SUFFIXES, "not a video") if video else (IMAGE_SUFFIXES, "not an image")
    sources = [each for each in files if Path(each.path).suffix.lower() in suffixes]
    ignored = [Omission(each.path, reason) for each in files if Path(each.path).suffix.lower() not in suffixes]
    return Listing(sources, len(sources), ignored)
