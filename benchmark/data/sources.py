"""The image and video files that a track is made from."""

import os
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

IMAGE_SUFFIXES = {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp", ".avif"}
VIDEO_SUFFIXES = {".3gp", ".avi", ".flv", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".ogv", ".webm", ".wmv"}
CLUTTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r", "$recycle.bin", "lost+found"}


class Source(NamedTuple):
    path: str
    label: int
    group: str = ""  # videos that were cut from one recording share it; without one, a file stands alone


class Omission(NamedTuple):
    path: str
    reason: str


@dataclass(frozen=True)
class Listing:
    """One split's files, in an order that is the same on every machine."""

    sources: list[Source]
    expected: int  # in a complete copy
    omissions: list[Omission]


def visible(folder: Path) -> list[os.DirEntry[str]]:
    """The folder's entries, without hidden ones and what file managers leave behind."""
    with os.scandir(folder) as entries:
        kept = [entry for entry in entries if not entry.name.startswith(".") and entry.name.lower() not in CLUTTER]
    return sorted(kept, key=lambda entry: text(entry.name))


def walk(folder: Path, depth: int) -> Iterator[Path]:
    """The visible files, nearest first, and any folders that lie deeper than `depth`. Links are followed once."""
    level, seen = [folder], {folder.resolve()}
    for _ in range(depth + 1):
        folders, level = level, []
        for entry in (entry for each in folders for entry in visible(each)):
            if not entry.is_dir():
                yield Path(entry)
            elif (real := Path(entry).resolve()) not in seen:
                seen.add(real)
                level.append(Path(entry))
    yield from level


def text(name: str) -> str:
    """A file's name as text that can be stored and shown, and that is the same on macOS and Linux."""
    decoded = unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))
    return "".join("\ufffd" if unicodedata.category(each) == "Cc" else each for each in decoded)
