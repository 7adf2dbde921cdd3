"""List the image and video files that a track is made from."""

import os
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lcabench.benchmark.errors import InputError

IMAGE_SUFFIXES = {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp", ".avif"}
VIDEO_SUFFIXES = {".3gp", ".avi", ".flv", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".ogv", ".webm", ".wmv"}
# These are images and videos too, so a track is partial without them, but they cannot be decoded.
OTHER_IMAGE_SUFFIXES = {
    *(".heic", ".heif", ".hif", ".jxl", ".jp2", ".j2k", ".jpe", ".mpo", ".tga", ".pbm", ".pnm", ".psd", ".exr", ".dcm"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"),
}
OTHER_VIDEO_SUFFIXES = {".mts", ".m2ts", ".mxf", ".vob", ".3g2", ".asf", ".h264", ".hevc"}
MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES | OTHER_IMAGE_SUFFIXES | OTHER_VIDEO_SUFFIXES
CLUTTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r", "$recycle.bin", "lost+found"}


class LabelledFile(NamedTuple):
    path: str
    label: int
    group: str = ""  # videos that were cut from one recording share it; without one, a file stands alone


class Omission(NamedTuple):
    path: str
    reason: str


@dataclass(frozen=True)
class FileListing:
    """One split's files, in an order that is the same on every machine."""

    files: list[LabelledFile]
    expected: int  # in a complete copy
    omissions: list[Omission]


def existing_folder(path: Path) -> Path:
    if not (folder := Path(path).expanduser().absolute()).is_dir():
        raise InputError(f"{path} is not a folder. Unpack the dataset, and give the folder that it is in.")
    return folder


def is_media(path: Path) -> bool:
    return path.suffix.lower() in MEDIA_SUFFIXES


def visible(folder: Path) -> list[os.DirEntry[str]]:
    """The folder's entries, without hidden ones and what file managers leave behind."""
    with os.scandir(folder) as entries:
        kept = [entry for entry in entries if not entry.name.startswith(".") and entry.name.lower() not in CLUTTER]
    return sorted(kept, key=lambda entry: printable(entry.name))


def walk(folder: Path, depth: int, skipping: str | None = None) -> Iterator[Path]:
    """The visible files, nearest first, and any folders that lie deeper than `depth`. Links are followed once."""
    level, seen = [folder], {folder.resolve()}
    for _ in range(depth + 1):
        folders, level = level, []
        for entry in (entry for each in folders for entry in visible(each)):
            if not entry.is_dir():
                yield Path(entry)
            elif entry.name != skipping and (real := Path(entry).resolve()) not in seen:
                seen.add(real)
                level.append(Path(entry))
    yield from level


def printable(name: str) -> str:
    """A file's name as text that can be stored and shown, and that is the same on macOS and Linux."""
    decoded = unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))
    return "".join("\ufffd" if unicodedata.category(each) == "Cc" else each for each in decoded)
