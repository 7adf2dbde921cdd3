"""Decode image and video files into samples."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from lcabench.benchmark.data import decoded
from lcabench.benchmark.data.bit_depth import USUAL_WHITES, depth_of
from lcabench.benchmark.data.listing import FileListing, Omission, printable
from lcabench.benchmark.data.tracks import CLIP_FRAMES, Split, Track
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.runtime.progress import progress_bar

if TYPE_CHECKING:
    from av.container import InputContainer

SQUARE_TOLERANCE = 0.01  # encoders leave a pixel aspect this near to 1 when they round a frame's size
MAX_PIXEL_ASPECT = 10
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
    applies_pixel_aspect: bool = False  # the video benchmarks are read as stored, as in their papers
    whites: dict[str, int] = field(default_factory=dict)  # by depth, where they differ from the usual

    def identity(self) -> dict[str, object]:
        """The part of a test set's digest that says how its files were read."""
        return {"video": self.video, "size": self.size, "resize": self.resize, **self.whites}


class DecodedSplit(NamedTuple):
    pixels: Path
    rows: decoded.Index
    moments: NDArray[np.float64]  # for each channel, the sums over samples of the mean pixel and its mean square
    omissions: list[Omission]


class _DecodedFile(NamedTuple):
    samples: int
    moments: NDArray[np.float64]
    problem: str | None = None


def decode_split(
    track: Track, split: Split, listing: FileListing, framing: Framing, scratch: Path, most_clips: int | None = None
) -> DecodedSplit:
    """Decode on every core. Threads hand their samples over in files, so memory stays flat however far they get."""
    from joblib import Parallel, delayed  # slow to import

    files, sample_bytes = listing.files, math.prod(track.shape)
    jobs = (delayed(_write_samples)(file.path, framing, scratch / str(place)) for place, file in enumerate(files))
    # The decoders release Python's lock, and unlike processes, threads cannot outlive a kill.
    pool = Parallel(n_jobs=-1, backend="threading", return_as="generator")
    rows, omissions, moments = [], [], np.zeros((2, 3))
    units: dict[object, int] = {}
    with (
        warnings.catch_warnings(action="ignore"),
        (scratch / "pixels").open("wb") as pixels,
        progress_bar(f"Decoding {track.title}, {split} set") as report,
    ):
        for place, (written, file) in enumerate(zip(pool(jobs), files, strict=True)):
            kept = min(written.samples, most_clips or written.samples)
            with (part := scratch / str(place)).open("rb") as samples:
                for number in range(kept):  # evenly spread over the video
                    samples.seek((2 * number + 1) * written.samples // (2 * kept) * sample_bytes)
                    pixels.write(samples.read(sample_bytes))
            part.unlink()
            if written.problem:
                omissions.append(Omission(file.path, written.problem))
            else:
                rows.append((file.label, kept, units.setdefault((file.label, file.group or place), len(units))))
                moments += written.moments
            report(place + 1, len(files))
    omissions += listing.omissions
    if not rows:
        path, reason = omissions[0]
        raise InputError(
            f"None of the {listing.expected:,} {split} files can be used. The first, {printable(path)}, is {reason}."
        )
    return DecodedSplit(scratch / "pixels", np.array(rows, decoded.INDEX), moments, omissions)


def _write_samples(path: str, framing: Framing, target: Path) -> _DecodedFile:
    """Write the file's samples to `target` one at a time, so that a video's length costs no memory."""
    samples, moments = 0, np.zeros((2, 3))
    with target.open("wb") as file:
        try:
            for sample in _samples(Path(path), framing):
                file.write(sample.tobytes())
                values = sample.reshape(3, -1).astype(np.float32) / 255
                samples, moments = samples + 1, moments + np.stack([values.mean(1), np.square(values).mean(1)])
        except UnusableError as error:
            return _DecodedFile(0, np.zeros_like(moments), str(error))
    return _DecodedFile(samples, moments)


def _open_video(path: Path) -> "InputContainer":
    import av  # slow to import

    return av.open(str(_regular(path).absolute()), container_options={"format_whitelist": CONTAINERS})


def pixel_aspect(path: Path) -> Fraction:
    """How much wider than high a video's pixels are shown."""
    try:
        with _open_video(path) as container:
            stated = container.streams.video[0].sample_aspect_ratio
    except Exception:  # decoding reports a damaged file
        return Fraction(1)
    aspect = Fraction(stated.numerator, stated.denominator) if stated else Fraction(1)
    return aspect if abs(aspect - 1) > SQUARE_TOLERANCE else Fraction(1)


def frames(path: Path, aspect: Fraction = Fraction(1)) -> Iterator[Image.Image]:
    """Every frame, upright. The decoder gives them in presentation order; the timestamps in AVI files do not."""
    import av

    if not 1 / MAX_PIXEL_ASPECT <= aspect <= MAX_PIXEL_ASPECT:
        raise UnusableError(f"undecodable: it claims that its pixels have an aspect of {aspect}")
    with _open_video(path) as container:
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
                if aspect != 1:
                    picture = picture.resize((round(picture.width * aspect), picture.height), Image.Resampling.BILINEAR)
                yield picture.rotate(frame.rotation, expand=True) if frame.rotation else picture


def _image(path: Path, whites: dict[str, int]) -> Image.Image:
    """The image, upright and in 8-bit RGB. Alpha is dropped, as torchvision's loader drops it."""
    with Image.open(_regular(path)) as opened:
        picture = ImageOps.exif_transpose(opened)
        if depth := depth_of(opened):  # Pillow's own conversion would clip these at 255
            white, values = (USUAL_WHITES | whites)[depth], np.asarray(picture, np.float32)
            if not 0 <= values.min() <= values.max() <= white:
                raise UnusableError(f"unreadable: its values lie outside 0 to {white}")
            picture = Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
        return picture.convert("RGB")


def square_side(path: Path) -> int | None:
    """The side of a square image, 0 for any other image, and None for a file that cannot be read."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(_regular(path)) as opened:
            return opened.width if opened.width == opened.height else 0
    except Exception:
        return None


def _samples(path: Path, framing: Framing) -> Iterator[NDArray[np.uint8]]:
    try:
        yield from _clips(path, framing) if framing.video else [fit(_image(path, framing.whites), framing)]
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
    aspect = pixel_aspect(path) if framing.applies_pixel_aspect else Fraction(1)
    fitted = (fit(frame, framing) for frame in frames(path, aspect))
    if len(clip := list(islice(fitted, CLIP_FRAMES))) < CLIP_FRAMES:
        raise UnusableError(f"too short: it has {len(clip)} of a clip's {CLIP_FRAMES} frames")
    while len(clip) == CLIP_FRAMES:
        yield np.stack(clip, axis=1)
        clip = list(islice(fitted, CLIP_FRAMES))


def fit(picture: Image.Image, framing: Framing) -> NDArray[np.uint8]:
    """Do what torchvision's Resize and CenterCrop do, with their rounding."""
    short = min(picture.size)
    if max(picture.size) > MAX_ASPECT * short:
        raise UnusableError(f"too narrow: one side is over {MAX_ASPECT} times the other")
    width, height = (int(framing.resize * side / short) for side in picture.size)
    left, top = (round((side - framing.size) / 2) for side in (width, height))
    resized = np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR))
    return resized[top : top + framing.size, left : left + framing.size].transpose(2, 0, 1)
