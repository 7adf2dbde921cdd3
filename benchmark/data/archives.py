"""Find a dataset's files in a folder or an archive."""

import tarfile
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path, PurePath
from typing import IO

FOLDER_DEPTH = 3
ZIP_MAGIC = b"PK\x03\x04"
COMPRESSED_MAGIC = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ")


def is_archive(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(512)
    return head.startswith((ZIP_MAGIC, *COMPRESSED_MAGIC)) or head[257:262] == b"ustar"


def find(folder: Path, names: Collection[str]) -> list[Path]:
    """The files with one of these names in or a little below `folder`, nearest first."""
    patterns = ("*/" * depth + name for depth in range(FOLDER_DEPTH + 1) for name in names)
    return [path for pattern in patterns for path in sorted(folder.glob(pattern)) if path.is_file()]


def members(archive: IO[bytes], names: Collection[str]) -> Iterator[tuple[str, IO[bytes]]]:
    """The members of a zip or tar archive that have one of these names, in any folder. Nothing is unpacked."""
    is_zip = archive.read(len(ZIP_MAGIC)) == ZIP_MAGIC
    archive.seek(0)
    if is_zip:
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                name = entry.filename.replace("\\", "/").rpartition("/")[2]
                if name in names:
                    with zipped.open(entry) as zipped_file:
                        yield name, zipped_file
        return
    with tarfile.open(fileobj=archive, mode="r:*") as tar:
        for member in tar:
            name = PurePath(member.name).name
            if name in names and member.isfile() and (file := tar.extractfile(member)):
                yield name, file
