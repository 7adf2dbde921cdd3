"""Turn one image or video file into samples."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from lcabench.benchmark.data.tracks import CLIP_FRAMES

MAX_ASPECT = 100
# Playlists and the like make FFmpeg open other files and addresses, whatever their suffix.
CONTAINERS = "avi,mov,matroska,flv,mpeg,mpegts,mpegvideo,ogg,asf,m4v"


class UnusableError(Exception):
    """Its message says why a file gives no sample."""


@dataclass(frozen=True)
class Framing:
    video: bool
    size: int
    resize: int  # the short side, before the centre is cut out


class Written(NamedTuple):
    samples: int
    moments: NDArray[np.float64]  # for each channel, the sums over samples of the mean pixel and its mean square
    problem: str | None = None


def write_samples(path: str, framing: Framing, target: Path) -> Written:
    """Write the file's samples to `target` one at a time, so that a video's length costs no memory."""
    samples, moments = 0, np.zeros((2, 3))
    with target.open("wb") as file:
        try:
            for sample in _samples(Path(path), framing):
                file.write(sample.tobytes())
                values = sample.reshape(3, -1).astype(np.float32) / 255
                samples, moments = samples + 1, moments + np.stack([values.mean(1), np.square(values).mean(1)])
        except UnusableError as error:
            return Written(0, np.zeros_like(moments), str(error))
    return Written(samples, moments)


def frames(path: Path) -> Iterator[Image.Image]:
    """Every frame, upright. The decoder gives them in presentation order; the timestamps in AVI files do not."""
    options = {"format_whitelist": CONTAINERS}
    with av.open(str(path.absolute()), container_options=options) as container:
        if not container.streams.video:
            raise UnusableError("undecodable: it has no video stream")
        stream = container.streams.video[0]
        stream.codec_context.thread_count = 1  # each core has a file of its own
        converter = av.video.reformatter.VideoReformatter()
        for packet in container.demux(stream):
            if packet.is_corrupt:
                raise UnusableError("undecodable: it is truncated or damaged")
            for frame in packet.decode():
                assert isinstance(frame, av.VideoFrame)
                picture = Image.fromarray(converter.reformat(frame, format="rgb24").to_ndarray())
                yield picture.rotate(frame.rotation, expand=True) if frame.rotation else picture


def image(path: Path) -> Image.Image:
    """Upright, in 8-bit RGB. Alpha is dropped, as torchvision's loader drops it."""
    with warnings.catch_warnings(action="ignore"), Image.open(path) as opened:
        picture = ImageOps.exif_transpose(opened)
        if picture.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255
            white, values = 1 if picture.mode == "F" else 65535, np.asarray(picture, np.float32)
            if not 0 <= values.min() <= values.max() <= white:
                raise UnusableError(f"unreadable: its values lie outside 0 to {white}")
            picture = Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
        return picture.convert("RGB")


def square_side(path: str) -> int | None:
    """From the header alone. It is 0 for an image that is not square, and None for one that cannot be read."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(_regular(Path(path))) as opened:
            return opened.width if opened.width == opened.height else 0
    except Exception:
        return None


def _samples(path: Path, framing: Framing) -> Iterator[NDArray[np.uint8]]:
    try:
        yield from _clips(_regular(path), framing) if framing.video else [fit(image(_regular(path)), framing)]
    except UnusableError:
        raise
    except Exception as error:  # decoders raise nearly anything on damaged files
        cause = "no known image format" if isinstance(error, UnidentifiedImageError) else getattr(error, "strerror", 0)
        raise UnusableError(f"{'undecodable' if framing.video else 'unreadable'}: {cause or error}") from error


def _regular(path: Path) -> Path:
    if not path.is_file():  # opening a pipe would wait for ever
        raise UnusableError("missing: it is gone, or is not a regular file")
    return path


def _clips(path: Path, framing: Framing) -> Iterator[NDArray[np.uint8]]:
    fitted = (fit(frame, framing) for frame in frames(path))
    if len(clip := list(islice(fitted, CLIP_FRAMES))) < CLIP_FRAMES:
        raise UnusableError(f"too short: it has {len(clip)} of a clip's {CLIP_FRAMES} frames")
    while len(clip) == CLIP_FRAMES:
        yield np.stack(clip, axis=1)
        clip = list(islice(fitted, CLIP_FRAMES))


def fit(picture: Image.Image, framing: Framing) -> NDArray[np.uint8]:
    """torchvision's Resize and CenterCrop, with their rounding."""
    short = min(picture.size)
    if max(picture.size) > MAX_ASPECT * short:
        raise UnusableError(f"too narrow: one side is over {MAX_ASPECT} times the other")
    width, height = (int(framing.resize * side / short) for side in picture.size)
    left, top = (round((side - framing.size) / 2) for side in (width, height))
    resized = np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR))
    return resized[top : top + framing.size, left : left + framing.size].transpose(2, 0, 1)
