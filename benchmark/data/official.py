"""Read the official split lists of UCF-101 and HMDB-51, and find the videos that they name."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from lcabench.benchmark.data.sources import VIDEO_SUFFIXES, Listing, Omission, Source, visible, walk
from lcabench.benchmark.data.tracks import UCF101, Split, Track
from lcabench.benchmark.errors import InputError

SIZES: dict[str, dict[int, dict[Split, int]]] = {
    "ucf101": {1: {"test": 3783, "train": 9537}, 2: {"test": 3734, "train": 9586}, 3: {"test": 3696, "train": 9624}},
    "hmdb51": {split: {"test": 1530, "train": 3570} for split in (1, 2, 3)},
}
HMDB51_TAGS: dict[str, Split | None] = {"0": None, "1": "train", "2": "test"}
# What follows the name of the recording that a video was cut from.
CUT = re.compile(r"(_c\d+|_[a-z]_[a-z]{2}_np\d+_[a-z]{2}_[a-z]{3}_\d+)$")
DEPTH = 5
MAX_LIST_BYTES = 2**24


class _Named(NamedTuple):
    split: Split | None
    label: int
    video: str


def read(track: Track, folder: Path, number: int) -> dict[Split, Listing]:
    """Labels come from the lists, so the videos may lie anywhere in `folder`. The lists may also lie beside it."""
    if number not in SIZES[track.name]:
        raise InputError(f"{track.title} has the splits 1, 2 and 3, not {number}.")
    files = list(walk(folder, DEPTH))[::-1]  # of two files with one name, the nearer counts
    lists = {path.name.lower(): path for path in files if path.suffix.lower() == ".txt"}
    name_videos = _ucf101 if track.name == UCF101.name else _hmdb51
    named = {*name_videos(track, lists, number)} or {*name_videos(track, _lists_beside(folder), number)}
    if not any(each.split == "test" for each in named):
        wanted = f"testlist0{number}.txt" if track.name == UCF101.name else f"<class>_test_split{number}.txt"
        raise InputError(f"{folder} holds no {wanted} with test videos. Unpack {track.title}'s split lists into it.")

    videos = _find({each.video for each in named}, [path for path in files if path.suffix.lower() in VIDEO_SUFFIXES])
    listings: dict[Split, Listing] = {}
    for split, size in SIZES[track.name][number].items():
        wanted_videos = sorted((each.label, _group(each.video), each.video) for each in named if each.split == split)
        if len(wanted_videos) > size:
            raise InputError(
                f"The lists name {len(wanted_videos):,} {split} videos, and {track.title}'s split {number} has "
                f"{size:,}. Use the official lists, or add the videos as a track of your own."
            )
        found = [Source(str(videos[video]), label, group) for label, group, video in wanted_videos if video in videos]
        missing = [Omission(video, "missing") for _, _, video in wanted_videos if video not in videos]
        listings[split] = Listing(found, size, missing)
    if not listings["test"].sources:
        packed = next((path for path in files if path.suffix.lower() in (".rar", ".zip")), None)
        advice = f"Unpack {packed} and the like" if packed else "Give the folder that holds both videos and lists"
        raise InputError(f"{folder} holds none of the test videos of {track.title}'s split {number}. {advice}.")
    return listings


def _ucf101(track: Track, lists: dict[str, Path], number: int) -> Iterator[_Named]:
    labels = {name.lower(): label for label, name in enumerate(track.classes)}
    for place, words in _lines(lists.get("classind.txt")):
        if words[0].lstrip("0") != str(labels.get(words[-1].lower(), -2) + 1):
            raise InputError(
                f"{place} differs from UCF-101's official class order, which this track always has. Restore the file. "
                "A submission can declare another order."
            )
    splits: tuple[Split, ...] = ("test", "train")
    for split in splits:
        for place, words in _lines(lists.get(f"{split}list0{number}.txt")):
            path = PureWindowsPath(words[0].lower())  # which takes either kind of slash
            if path.parent.name not in labels:
                raise InputError(f"{place} does not start with a UCF-101 class and a video. Use the official lists.")
            yield _Named(split, labels[path.parent.name], _key(path.name))


def _hmdb51(track: Track, lists: dict[str, Path], number: int) -> Iterator[_Named]:
    for label, name in enumerate(track.classes):
        for place, (*video, tag) in _lines(lists.get(f"{name}_test_split{number}.txt")):
            if not video or tag not in HMDB51_TAGS:
                raise InputError(f"{place} is not a video's name followed by 0, 1 or 2. Use the official lists.")
            yield _Named(HMDB51_TAGS[tag], label, _key(" ".join(video)))


def _lists_beside(folder: Path) -> dict[str, Path]:
    """The lists come in an archive of their own, which is often unpacked next to the videos."""
    lists: dict[str, Path] = {}
    for entry in visible(folder.resolve().parent):
        with suppress(PermissionError):
            files = (
                walk(Path(entry), 1) if entry.is_dir() and re.search("(?i)split|list", entry.name) else [Path(entry)]
            )
            lists |= {path.name.lower(): path for path in files}
    return lists


def _lines(path: Path | None) -> Iterator[tuple[str, list[str]]]:
    """The place and the words of each line that has any."""
    if path is None:
        return
    if path.stat().st_size > MAX_LIST_BYTES:
        raise InputError(f"{path} is too large to be a split list. Use the official lists.")
    content = path.read_bytes()
    encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    for number, line in enumerate(content.decode(encoding, errors="replace").splitlines(), start=1):
        if words := line.split():
            yield f"Line {number} of {path}", words


def _find(names: set[str], files: list[Path]) -> dict[str, Path]:
    """Some mirrors strip the punctuation from names. That is overlooked unless it is all that tells two apart."""
    exact = {_key(path.name): path for path in files}
    stripped = {_bare(name): path for name, path in exact.items()}
    alike = Counter(map(_bare, names))
    found = {name: stripped.get(_bare(name)) if alike[_bare(name)] == 1 else None for name in names} | exact
    return {name: path for name, path in found.items() if path}


def _key(name: str) -> str:
    """A video's name without its case and format."""
    return (name.rpartition(".")[0] or name).lower()


def _bare(video: str) -> str:
    return re.sub(r"\W", "", video)


def _group(video: str) -> str:
    return CUT.sub("", _bare(video))
