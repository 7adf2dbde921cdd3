"""Find which value is white in images of more than 8 bits, since their files do not say.

The whole test set decides, because a single image may simply be dark.
"""

import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

from lcabench.benchmark.data.listing import FileListing, printable
from lcabench.benchmark.errors import InputError

USUAL_WHITES = {"16-bit": 65535, "32-bit": 65535, "float": 1}
SCALES = (1, 255, 65535)
MIN_PEAK_SHARE = 1 / 4  # a set that stays below this share of a scale is probably on another, such as 12 bits


def depth_of(picture: Image.Image) -> str | None:
    """A key of `USUAL_WHITES`, or None for an 8-bit image."""
    if picture.mode == "I" and picture.format == "TIFF":
        return "32-bit"
    return {"I": "16-bit", "F": "float"}.get(picture.mode[0])


def choose_whites(test: FileListing, declared: int | None) -> dict[str, int]:
    """The white of each depth for which it is not the usual one."""
    if declared is not None and declared < 1:
        raise InputError(f"--white must be at least 1, not {declared}.")
    whites = {depth: declared or _white(depth, peaks) for depth, peaks in sorted(_peaks(test).items())}
    return {depth: white for depth, white in whites.items() if white != USUAL_WHITES[depth]}


def _peaks(test: FileListing) -> dict[str, dict[str, float]]:
    """For each depth, the largest value in each of its files."""
    peaks: dict[str, dict[str, float]] = defaultdict(dict)
    for path in (file.path for file in test.files if Path(file.path).is_file()):
        try:
            with warnings.catch_warnings(action="ignore"), Image.open(path) as picture:
                if (depth := depth_of(picture)) and (peak := float(np.asarray(picture).max())) > 0:
                    peaks[depth][path] = peak
        except Exception:  # decoding reports a damaged file
            continue
    return peaks


def _white(depth: str, peaks: dict[str, float]) -> int:
    darkest, brightest = min(peaks, key=peaks.__getitem__), max(peaks, key=peaks.__getitem__)
    white = _scale(peaks[brightest])
    advice = "Pass --white with the value that stands for white, such as 255, 4095 or 65535."
    is_plausible = white == 1 or MIN_PEAK_SHARE * white <= peaks[brightest] <= white
    if not is_plausible:
        raise InputError(f"The {depth} images reach {peaks[brightest]:g}, which fits no usual scale. {advice}")
    if depth != "16-bit" and _scale(peaks[darkest]) != white:  # only 16-bit files have a range of their own
        raise InputError(
            f"The {depth} images seem to be on two scales: {printable(darkest)} reaches {peaks[darkest]:g}, and "
            f"{printable(brightest)} reaches {peaks[brightest]:g}. {advice}"
        )
    return white


def _scale(peak: float) -> int:
    return next((scale for scale in SCALES if peak <= scale), SCALES[-1])
