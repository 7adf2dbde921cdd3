"""Decode a split into the cache that `decoded.py` reads: a test set at once, a training set on its first use."""

import json
import math
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock
from joblib import Parallel, delayed
from numpy.typing import NDArray

from lcabench.benchmark.data import decoded
from lcabench.benchmark.data.decoding import Framing, write_samples
from lcabench.benchmark.data.files import data_folder, replacing
from lcabench.benchmark.data.sources import Listing, Omission, Source, text
from lcabench.benchmark.data.tracks import BUILT_IN, Split, Track, cache_file
from lcabench.benchmark.errors import InputError, MissingDataError
from lcabench.benchmark.runtime.home import make_folder
from lcabench.benchmark.runtime.progress import progress_bar

FEW_FILES = 16  # starting processes would take longer than decoding these
NAMED_OMISSIONS = 10  # for each reason


@dataclass(frozen=True)
class Made:
    pixels: Path
    index: decoded.Index
    moments: NDArray[np.float64]
    omissions: list[Omission]


def order_training_set(track: Track, listing: Listing, framing: Framing, most_clips: int | None) -> None:
    """Note what to decode when training first asks for it. What is decoded already stays, if it is the same."""
    sizes = [path.stat().st_size if (path := Path(each.path)).is_file() else 0 for each in listing.sources]
    order = json.dumps(
        {"framing": asdict(framing), "most_clips": most_clips, "sources": listing.sources, "sizes": sizes}
    )
    order_file = cache_file(track, "train", "json")
    if order_file.is_file() and order_file.read_text() == order:
        return
    for suffix in ("index", "pixels", "omitted"):
        cache_file(track, "train", suffix).unlink(missing_ok=True)
    with replacing(order_file) as draft:
        draft.write_text(order)


def decode_training_set(track: Track) -> None:
    order_file = cache_file(track, "train", "json")
    with workshop(track.name) as scratch:
        if cache_file(track, "train", "index").is_file():  # another process has just made it
            return
        if not order_file.is_file():
            raise MissingDataError(
                f"The {track.name} track has no training set. Add it again, from a folder that has one"
                + ("." if track.name in BUILT_IN else " in train/, beside test/ or val/.")
            )
        order = json.loads(order_file.read_bytes())
        sources = [Source(*each) for each in order["sources"]]
        if gone := [source.path for source in sources if not Path(source.path).exists()]:
            raise MissingDataError(
                f"{len(gone):,} of the training files of {track.name} are gone, such as {text(gone[0])}. "
                f"Run `lcabench data add {track.name} PATH` on the place where they are now."
            )
        made = decode(track, "train", sources, Framing(**order["framing"]), scratch, order["most_clips"])
        keep(made, track, "train")
        report_omissions(track, "train")


def decode(
    track: Track, split: Split, sources: Sequence[Source], framing: Framing, scratch: Path, most: int | None = None
) -> Made:
    """Processes hand their samples over in files, so memory stays flat however far they run ahead."""
    jobs = (delayed(write_samples)(each.path, framing, scratch / str(place)) for place, each in enumerate(sources))
    pool = Parallel(n_jobs=-1 if len(sources) > FEW_FILES else 1, return_as="generator")
    rows, omissions, moments = [], [], np.zeros((2, 3))
    units: dict[object, int] = {}
    with (scratch / "pixels").open("wb") as pixels, progress_bar(f"Decoding {track.title}, {split} set") as report:
        for place, (written, source) in enumerate(zip(pool(jobs), sources, strict=True)):
            kept = min(written.samples, most or written.samples)
            with (part := scratch / str(place)).open("rb") as file:
                for number in range(kept):  # evenly spread over the video
                    file.seek((2 * number + 1) * written.samples // (2 * kept) * math.prod(track.shape))
                    pixels.write(file.read(math.prod(track.shape)))
            part.unlink()
            if written.problem:
                omissions.append(Omission(source.path, written.problem))
            else:
                rows.append((source.label, kept, units.setdefault((source.label, source.group or place), len(units))))
                moments += written.moments
            report(place + 1, len(sources))
    if not rows:
        path, reason = omissions[0]
        raise InputError(
            f"None of the {len(sources):,} {split} files can be used. The first, {text(path)}, is {reason}."
        )
    return Made(scratch / "pixels", np.array(rows, decoded.INDEX), moments, omissions)


def keep(made: Made, track: Track, split: Split) -> None:
    with replacing(cache_file(track, split, "pixels")) as draft:
        made.pixels.rename(draft)
    lines = (f"{text(path)}\t{text(reason)}\n" for path, reason in made.omissions)
    cache_file(track, split, "omitted").write_bytes("".join(lines).encode())
    with replacing(cache_file(track, split, "index")) as draft, draft.open("wb") as file:
        np.save(file, made.index)


def report_omissions(track: Track, split: Split) -> None:
    by_reason = defaultdict(list)
    for line in (omitted := cache_file(track, split, "omitted")).read_bytes().splitlines():
        path, _, reason = line.decode().partition("\t")
        kind, _, detail = reason.partition(": ")
        by_reason[kind].append(f"{path} ({detail})" if detail else path)
    for kind, names in by_reason.items():
        more = [f"and {len(names) - NAMED_OMISSIONS:,} more, named in {omitted}"] * (len(names) > NAMED_OMISSIONS)
        heading = f"Left out of the {split} set, {kind}: {len(names):,}"
        print(heading, *names[:NAMED_OMISSIONS], *more, sep="\n  ", file=sys.stderr)


@contextmanager
def workshop(name: str) -> Iterator[Path]:
    """A folder for drafts, for one process at a time."""
    try:
        with FileLock(make_folder(data_folder()) / f".{name}.lock"):
            for abandoned in data_folder().glob(f".{name}.draft.*"):
                shutil.rmtree(abandoned)
            with tempfile.TemporaryDirectory(dir=data_folder(), prefix=f".{name}.draft.") as scratch:
                yield Path(scratch)
    except OSError as error:
        raise InputError(
            f"Cannot write to {data_folder()}: {error.strerror}. Make room, or set LCABENCH_HOME."
        ) from error
