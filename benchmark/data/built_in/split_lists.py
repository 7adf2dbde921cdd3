"""Read the official split lists of a video benchmark, and find the videos that they name."""

import codecs
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from lcabench.benchmark.data.editions import EditionSource, install_files
from lcabench.benchmark.data.files import reading
from lcabench.benchmark.data.listing import (
    VIDEO_SUFFIXES,
    FileListing,
    LabelledFile,
    Omission,
    existing_folder,
    visible,
    walk,
)
from lcabench.benchmark.data.media import Framing
from lcabench.benchmark.data.source import Added, AddOptions
from lcabench.benchmark.data.tracks import CLIP_SIDE, Split, Track
from lcabench.benchmark.errors import InputError

# What follows the name of the recording that a video was cut from.
CUT = re.compile(r"(_c\d+|_[a-z]_[a-z]{2}_np\d+_[a-z]{2}_[a-z]{3}_\d+)$")
DEPTH = 5
MAX_LIST_BYTES = 2**24


class ListedVideo(NamedTuple):
    split: Split | None
    label: int
    name: str


class SplitListSource(EditionSource):
    options = ("split", "train_clips")

    def __init__(
        self,
        track: Track,
        sizes: dict[int, dict[Split, int]],
        test_list: str,
        listed_videos: Callable[[dict[str, Path], int], Iterator[ListedVideo]],
    ) -> None:
        """`listed_videos` reads one numbered split from the text files, which it gets by their lower-case names."""
        super().__init__(track.name)
        self.track, self.sizes, self.test_list, self.listed_videos = track, sizes, test_list, listed_videos

    def add(self, path: Path, options: AddOptions) -> Added:
        number = 1 if options.split is None else options.split
        with reading(path):
            listings = self.read(existing_folder(path), number)
        return install_files(self.track, Framing(True, CLIP_SIDE, CLIP_SIDE), listings, options, number)

    def read(self, folder: Path, number: int) -> dict[Split, FileListing]:
        """Labels come from the lists, so the videos may lie anywhere in `folder`. The lists may also lie beside it."""
        title = self.track.title
        if number not in self.sizes:
            raise InputError(f"{title} has the splits 1 to {max(self.sizes)}, not {number}.")
        files = list(walk(folder, DEPTH))[::-1]  # of two files with one name, the nearer counts
        lists = {path.name.lower(): path for path in files if path.suffix.lower() == ".txt"}
        listed = list(self.listed_videos(lists, number)) or list(self.listed_videos(_lists_beside(folder), number))
        named = {each._replace(name=_key(each.name)) for each in listed}
        if not any(each.split == "test" for each in named):
            test_list = self.test_list.format(number=number)
            raise InputError(f"{folder} holds no {test_list} with test videos. Unpack {title}'s split lists into it.")

        videos = _find({each.name for each in named}, [path for path in files if path.suffix.lower() in VIDEO_SUFFIXES])
        listings: dict[Split, FileListing] = {}
        for split, size in self.sizes[number].items():
            wanted = sorted((each.label, _group(each.name), each.name) for each in named if each.split == split)
            if len(wanted) > size:
                raise InputError(
                    f"The lists name {len(wanted):,} {split} videos, and {title}'s split {number} has {size:,}. "
                    "Use the official lists, or add the videos as a track of your own."
                )
            found = [LabelledFile(str(videos[name]), label, group) for label, group, name in wanted if name in videos]
            missing = [Omission(name, "missing") for _, _, name in wanted if name not in videos]
            listings[split] = FileListing(found, size, missing)
        if not listings["test"].files:
            packed = next((path for path in files if path.suffix.lower() in (".rar", ".zip")), None)
            advice = f"Unpack {packed} and the like" if packed else "Give the folder that holds both videos and lists"
            raise InputError(f"{folder} holds none of the test videos of {title}'s split {number}. {advice}.")
        return listings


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


def lines(path: Path | None) -> Iterator[tuple[str, list[str]]]:
    """The place and the words of each line that has any."""
    if path is None:
        return
    if path.stat().st_size > MAX_LIST_BYTES:
        raise InputError(f"{path} is too large to be a list of files. Use the official lists.")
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
