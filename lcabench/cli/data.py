"""`lcabench data`: installing, listing and removing datasets."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from lcabench.benchmark.data.tracks import RESERVED_NAMES, Track, all_tracks, get_track, spelled
from lcabench.benchmark.errors import InputError

NAMED_CLASSES = 30

app = typer.Typer(no_args_is_help=True, help="Install datasets.")


@app.command()
def add(
    track: Annotated[str, typer.Argument(help=f"{', '.join(RESERVED_NAMES)}, or a name for a track of your own.")],
    path: Annotated[
        Path | None, typer.Argument(exists=True, help="The official release, or a folder of labelled images or videos.")
    ] = None,
    split: Annotated[int | None, typer.Option(help="For ucf101 and hmdb51: 1 (the default), 2 or 3.")] = None,
    size: Annotated[
        int | None, typer.Option(help="For your own: a sample's side. Usually 224, or 64 for video.")
    ] = None,
    resize: Annotated[int | None, typer.Option(help="For your own: the short side before the centre is cut.")] = None,
    white: Annotated[int | None, typer.Option(help="For your own: white's value in images of over 8 bits.")] = None,
    label_column: Annotated[str | None, typer.Option(help="For your own: the CSV's column of labels.")] = None,
    as_classes: Annotated[
        bool, typer.Option("--as-classes", help="For your own: PATH's subfolders are the classes, whatever they hold.")
    ] = False,
    ids: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="For imagenet: a list of the images to keep.")
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace a track of this name that differs.")] = False,
    train: Annotated[bool, typer.Option("--train", help="Decode the training set now, not on first use.")] = False,
    train_clips: Annotated[int | None, typer.Option(help="Keep at most so many clips of a training video.")] = None,
) -> None:
    """Install a dataset from PATH, or download it."""
    from lcabench.benchmark.data import cifar10c, datasets
    from lcabench.benchmark.data.source import AddOptions
    from lcabench.benchmark.runtime.progress import progress_bar

    name = spelled(track)
    options = AddOptions(
        split=split,
        size=size,
        resize=resize,
        white=white,
        label_column=label_column,
        as_classes=as_classes,
        ids=ids,
        train_clips=train_clips,
        replace=replace,
    )
    if name == cifar10c.NAME:  # it belongs to CIFAR-10, and is no track itself
        _refuse_other_options(name, asdict(options), ())
        _add_cifar10c(path)
        return
    source = datasets.source_of(name)
    _refuse_other_options(name, asdict(options), source.options)
    if path:
        added, notes = source.add(path, options)
    else:
        with progress_bar(f"Downloading {get_track(name).title}", show=bool(source.archive)) as report:
            source.download(report, options)
        added, notes = get_track(name), []
    test = datasets.load(added)
    print(f"Installed {added.label}: {_contents(added)}.", *notes, sep="\n")
    _print_classes(added, Counter(test.labels.tolist()))
    if train:
        datasets.load(added, "train")


@app.command("list")
def list_(
    track: Annotated[str | None, typer.Argument(help="Show this track's classes, in label order.")] = None,
) -> None:
    """Show which datasets are installed."""
    from lcabench.benchmark.data import cifar10c, datasets

    if track:
        print(*get_track(track).classes, sep="\n")
        return
    for each in all_tracks().values():
        details = f", {each.label}: {_contents(each)}" if each.edition else ""
        print(f"{each.name}: {'installed' if datasets.installed(each) else 'not installed'}{details}")
    print(f"cifar10c: {cifar10c.source()}")


@app.command()
def remove(track: Annotated[str, typer.Argument(help="The track's name.")]) -> None:
    """Delete lcabench's copy of a dataset. Your own files stay, and so do results."""
    from lcabench.benchmark.data import cifar10c, datasets

    if (name := spelled(track)) == cifar10c.NAME:
        cifar10c.remove()
    else:
        datasets.remove(name)
    print(f"Removed {name}.")


def _refuse_other_options(name: str, given: dict[str, object], accepted: tuple[str, ...]) -> None:
    for option, value in given.items():
        if value is not None and value is not False and option not in (*accepted, "replace"):
            raise InputError(f"--{option.replace('_', '-')} does not apply to {name}. See `lcabench data add --help`.")


def _add_cifar10c(path: Path | None) -> None:
    from lcabench.benchmark.data import cifar10c

    if path is None:
        raise InputError(f"Download {cifar10c.RELEASE}, and run `lcabench data add cifar10c PATH`.")
    cifar10c.add(path)
    print("Installed CIFAR-10-C. A running service measures that family again for every entry.")


def _print_classes(track: Track, counts: Counter[int]) -> None:
    found = [f"{name} ({counts[label]:,})" for label, name in enumerate(track.classes) if counts[label]]
    print(f"Classes in label order, with their test samples: {_first_of(found)}.")
    if empty := [name for label, name in enumerate(track.classes) if not counts[label]]:
        print(f"Classes with no test samples: {_first_of(empty)}.")


def _first_of(names: list[str]) -> str:
    rest = f", and {len(names) - NAMED_CLASSES:,} more" if len(names) > NAMED_CLASSES else ""
    return ", ".join(names[:NAMED_CLASSES]) + rest


def _contents(track: Track) -> str:
    samples = f"clips from {track.edition.files:,} videos" if track.video and track.edition else "images"
    return f"{track.test_size:,} test {samples}, {len(track.classes):,} classes, shape {track.shape}"
