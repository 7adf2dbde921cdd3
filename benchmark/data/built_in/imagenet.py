"""The validation set of ImageNet (ILSVRC 2012), in synset folders or flat with a file of labels."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from lcabench.benchmark.data.built_in.split_lists import lines
from lcabench.benchmark.data.class_names import IMAGENET_SYNSETS
from lcabench.benchmark.data.editions import EditionSource, install_files
from lcabench.benchmark.data.files import reading
from lcabench.benchmark.data.listing import (
    IMAGE_SUFFIXES,
    FileListing,
    LabelledFile,
    Omission,
    existing_folder,
    visible,
    walk,
)
from lcabench.benchmark.data.media import Framing
from lcabench.benchmark.data.source import Added, AddOptions
from lcabench.benchmark.data.tracks import IMAGENET
from lcabench.benchmark.errors import InputError

VALIDATION_SIZE = 50_000
FRAMING = Framing(video=False, size=224, resize=256)
DEPTH = 6  # Kaggle's copy has ILSVRC/Data/CLS-LOC/val/SYNSET, and may be inside one more folder
LABELS = {synset: label for label, synset in enumerate(IMAGENET_SYNSETS)}
IMAGE_ID = re.compile(r"ILSVRC2012_val_(\d{8})", re.IGNORECASE)
SYNSET = re.compile(r"(?<![a-z\d])n\d{8}(?!\d)")
LABELS_FILE = re.compile(r".*(val|label).*\.(csv|tsv|txt)", re.IGNORECASE)


class ImageNetSource(EditionSource):
    options = ("ids",)

    def add(self, path: Path, options: AddOptions) -> Added:
        with reading(path):
            folder = existing_folder(path)
            files = list(walk(folder, DEPTH, skipping="train"))[::-1]  # of two files with one id, the nearer counts
            images = {number: file for file in files if (number := _number(file.name)) and _is_image(file)}
            if not images:
                raise InputError(
                    f"{folder} holds no image with a name like ILSVRC2012_val_00000001.JPEG. Unpack the validation "
                    "set into it, or add other images as a track of your own."
                )
            labels = _labels(folder, files, images)
            wanted = _listed_ids(options.ids, labels) if options.ids else None
        track = replace(IMAGENET, title=f"{IMAGENET.title}, list of {len(wanted):,}") if wanted else IMAGENET
        return install_files(track, FRAMING, {"test": _listing(images, labels, wanted)}, options)


def _listing(images: dict[int, Path], labels: dict[int, int], wanted: list[int] | None) -> FileListing:
    """The images in the list's order, or else by class and id, as torchvision orders them."""
    files, omissions = [], []
    for number in wanted or sorted(images, key=lambda number: (labels.get(number, 0), number)):
        if number not in images:
            omissions.append(Omission(_name(number), "missing"))
        elif number not in labels:
            omissions.append(Omission(str(images[number]), "unlabelled"))
        else:
            files.append(LabelledFile(str(images[number]), labels[number]))
    return FileListing(files, len(wanted) if wanted else VALIDATION_SIZE, omissions)


def _labels(folder: Path, files: list[Path], images: dict[int, Path]) -> dict[int, int]:
    """Each image's class, from its synset folder or from the label files in or beside `folder`."""
    labels = {number: LABELS[file.parent.name] for number, file in images.items() if file.parent.name in LABELS}
    if len(labels) < len(images):
        beside = [Path(entry) for entry in visible(folder.parent)]
        for candidates in (files, beside):
            for path in candidates:
                if LABELS_FILE.fullmatch(path.name) and path.is_file():
                    _merge(labels, _labels_in(path))
            if labels:
                break
    if labels.keys().isdisjoint(images):
        raise InputError(
            f"The images in {folder} have no labels. Sort them into folders such as n01440764, or add a labels.csv "
            "with each image's name and synset, or Kaggle's LOC_val_solution.csv. Files of class numbers are not "
            "read, because the development kit and most libraries number the classes differently."
        )
    return labels


def _labels_in(path: Path) -> Iterator[tuple[str, int, str]]:
    """The place, image id and synset of each line that has both."""
    rows = [(place, " ".join(words)) for place, words in lines(path)]
    is_bare_column = len(rows) == VALIDATION_SIZE and all(SYNSET.fullmatch(text) for _, text in rows)
    for position, (place, text) in enumerate(rows, start=1):
        if (number := position if is_bare_column else _number(text)) and (synset := SYNSET.search(text)):
            yield place, number, synset[0]


def _merge(labels: dict[int, int], stated: Iterator[tuple[str, int, str]]) -> None:
    for place, number, synset in stated:
        if synset not in LABELS:
            raise InputError(f"{place} has {synset}, which is none of ImageNet's 1,000 classes.")
        if labels.setdefault(number, LABELS[synset]) != LABELS[synset]:
            raise InputError(
                f"{place} labels {_name(number)} as {synset}, and its folder or another line as "
                f"{IMAGENET_SYNSETS[labels[number]]}. Use the official labels."
            )


def _listed_ids(path: Path, labels: dict[int, int]) -> list[int]:
    """The ids in the list's order. Any synsets that it states must agree with `labels`."""
    numbers = []
    for place, words in lines(path):
        if not (number := _number(" ".join(words))):
            raise InputError(f"{place} names no validation image. Write one a line, as ILSVRC2012_val_00000001.")
        numbers.append(number)
    if not numbers:
        raise InputError(f"{path} is empty. Write one image a line, as ILSVRC2012_val_00000001.")
    _merge(labels, _labels_in(path))
    return list(dict.fromkeys(numbers))


def _number(text: str) -> int | None:
    found = IMAGE_ID.search(text)
    return int(found[1]) if found and int(found[1]) <= VALIDATION_SIZE else None


def _name(number: int) -> str:
    return f"ILSVRC2012_val_{number:08}"


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


SOURCE = ImageNetSource(IMAGENET.name)
