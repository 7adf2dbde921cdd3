"""UCF-101 (Soomro, Zamir and Shah), from its videos and official split lists."""

from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from lcabench.benchmark.data.built_in.split_lists import ListedVideo, SplitListSource, lines
from lcabench.benchmark.data.tracks import UCF101, Split
from lcabench.benchmark.errors import InputError

SIZES: dict[int, dict[Split, int]] = {
    1: {"test": 3783, "train": 9537},
    2: {"test": 3734, "train": 9586},
    3: {"test": 3696, "train": 9624},
}


def _listed_videos(lists: dict[str, Path], number: int) -> Iterator[ListedVideo]:
    labels = {name.lower(): label for label, name in enumerate(UCF101.classes)}
    official_numbers = {name: str(label + 1) for name, label in labels.items()}
    for place, words in lines(lists.get("classind.txt")):
        if words[0].lstrip("0") != official_numbers.get(words[-1].lower()):
            raise InputError(
                f"{place} differs from UCF-101's official class order, which this track always has. Restore the file. "
                "A submission can declare another order."
            )
    for split in SIZES[number]:
        for place, words in lines(lists.get(f"{split}list0{number}.txt")):
            path = PureWindowsPath(words[0].lower())  # which takes either kind of slash
            if path.parent.name not in labels:
                raise InputError(f"{place} does not start with a UCF-101 class and a video. Use the official lists.")
            yield ListedVideo(split, labels[path.parent.name], path.name)


SOURCE = SplitListSource(UCF101, SIZES, "testlist0{number}.txt", _listed_videos)
