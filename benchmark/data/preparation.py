"""Prepare a track of one's own from a folder of images or videos."""

from pathlib import Path

from lcabench.benchmark.data import media, tracks
from lcabench.benchmark.data.bit_depth import choose_whites
from lcabench.benchmark.data.editions import EditionSource, install_files
from lcabench.benchmark.data.files import reading
from lcabench.benchmark.data.layouts import folders
from lcabench.benchmark.data.listing import FileListing, existing_folder
from lcabench.benchmark.data.media import Framing
from lcabench.benchmark.data.source import Added, AddOptions
from lcabench.benchmark.data.tracks import CLIP_FRAMES, CLIP_SIDE, Track
from lcabench.benchmark.errors import InputError

IMAGE_SIZE = 224
MIN_SIZE, MAX_IMAGE_SIZE, MAX_VIDEO_SIZE = 8, 512, 224
CROP_SHARE = 224 / 256


class OwnSource(EditionSource):
    options = ("size", "resize", "white", "label_column", "as_classes", "train_clips")

    def add(self, path: Path, options: AddOptions) -> Added:
        if not tracks.NAME.fullmatch(self.name) or self.name in tracks.RESERVED_NAMES:
            raise InputError(
                f"{self.name!r} cannot name a track. Use up to 32 of a-z, 0-9, - and _, starting with a letter or "
                "digit, and no built-in track's name."
            )
        with reading(path):
            layout = folders.read(existing_folder(path), options)
        if layout.video:
            framing = _clip_framing(options)
            shape: tuple[int, ...] = (3, CLIP_FRAMES, framing.size, framing.size)
        else:
            framing = _image_framing(layout.listings["test"], options)
            shape = (3, framing.size, framing.size)
        track = Track(self.name, self.name, shape, layout.classes, test_size=0, mean=(), std=())
        added = install_files(track, framing, layout.listings, options)
        return Added(added.track, layout.notes + added.notes)


def add_own(name: str, folder: Path, size: int | None = None, *, may_replace: bool = False) -> Added:
    return OwnSource(tracks.spelled(name)).add(folder, AddOptions(size=size, replace=may_replace))


def _clip_framing(options: AddOptions) -> Framing:
    size = _size(options, CLIP_SIDE, MAX_VIDEO_SIZE)
    return Framing(True, size, _resize(options, size, size), applies_pixel_aspect=True)


def _image_framing(test: FileListing, options: AddOptions) -> Framing:
    side = _common_side(test)
    size = _size(options, side if MIN_SIZE <= side <= IMAGE_SIZE else IMAGE_SIZE, MAX_IMAGE_SIZE)
    is_cropped_already = side == size
    resize = _resize(options, size, size if is_cropped_already else round(size / CROP_SHARE))
    return Framing(False, size, resize, whites=choose_whites(test, options.white))


def _size(options: AddOptions, usual: int, largest: int) -> int:
    if options.size is not None and not MIN_SIZE <= options.size <= largest:
        raise InputError(f"The size must be from {MIN_SIZE} to {largest} pixels, not {options.size}.")
    return options.size or usual


def _resize(options: AddOptions, size: int, usual: int) -> int:
    if options.resize is not None and not size <= options.resize <= 2 * size:
        raise InputError(f"--resize must be from the size, {size}, to twice that, not {options.resize}.")
    return options.resize or usual


def _common_side(test: FileListing) -> int:
    """The side that all readable images have if they are square and alike, or else 0."""
    sides = (side for file in test.files if (side := media.square_side(Path(file.path))) is not None)
    first = next(sides, 0)
    return first if first and all(side == first for side in sides) else 0
