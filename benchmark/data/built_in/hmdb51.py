"""HMDB-51 (Kuehne et al.), from its videos and official split lists."""

from collections.abc import Iterator
from pathlib import Path

from lcabench.benchmark.data.built_in.split_lists import ListedVideo, SplitListSource, lines
from lcabench.benchmark.data.tracks import HMDB51, Split
from lcabench.benchmark.errors import InputError

SIZES: dict[int, dict[Split, int]] = {number: {"test": 1530, "train": 3570} for number in (1, 2, 3)}
TAGS: dict[str, Split | None] = {"0": None, "1": "train", "2": "test"}


def _listed_videos(lists: dict[str, Path], number: int) -> Iterator[ListedVideo]:
    for label, name in enumerate(HMDB51.classes):
        for place, (*video, tag) in lines(lists.get(f"{name}_test_split{number}.txt")):
            if not video or tag not in TAGS:
                raise InputError(f"{place} is not a video's name followed by 0, 1 or 2. Use the official lists.")
            yield ListedVideo(TAGS[tag], label, " ".join(video))


SOURCE = SplitListSource(HMDB51, SIZES, "<class>_test_split{number}.txt", _listed_videos)
