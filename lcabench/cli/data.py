"""`lcabench data`: installing, listing and removing datasets."""

from pathlib import Path
from typing import Annotated

import typer

from lcabench.benchmark.data.tracks import BUILT_IN, FIXED, Track, all_tracks, get_track, spelled
from lcabench.benchmark.errors import InputError

app = typer.Typer(no_args_is_help=True, help="Install datasets.")


@app.command()
def add(
    track: Annotated[str, typer.Argument(help="cifar10, cifar10c, ucf101, hmdb51, or a name for a track of your own.")],
    path: Annotated[
        Path | None, typer.Argument(exists=True, help="The official release, or a folder of images or videos by class.")
    ] = None,
    split: Annotated[int | None, typer.Option(help="For ucf101 and hmdb51: 1 (the default), 2 or 3.")] = None,
    size: Annotated[
        int | None, typer.Option(help="For your own: a sample's side. Usually 224, or 64 for video.")
    ] = None,
    resize: Annotated[int | None, typer.Option(help="For your own: the short side before the centre is cut.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace a track of this name that differs.")] = False,
    train: Annotated[bool, typer.Option("--train", help="Decode the training set now, not on first use.")] = False,
    train_clips: Annotated[int | None, typer.Option(help="Keep at most so many clips of a training video.")] = None,
) -> None:
    """Install a dataset from PATH, or download it."""
    name = spelled(track)
    if split is not None and (name not in BUILT_IN or name in FIXED):
        raise InputError("--split applies only to ucf101 and hmdb51.")
    if (size, resize) != (None, None) and name in (*BUILT_IN, "cifar10c"):
        raise InputError(f"The size of {name} is fixed. For another, add the files under a name of your own.")
    if name == "cifar10c":
        _add_cifar10c(path)
    elif name in FIXED:
        _add_release(FIXED[name], path)
    elif path is None:
        raise InputError(f"{get_track(name).title} cannot be downloaded. Run `lcabench data add {name} PATH`.")
    else:
        from lcabench.benchmark.data import caching, preparation

        if name in BUILT_IN:
            added = preparation.add_official(
                name, path, 1 if split is None else split, train_clips, may_replace=replace
            )
        else:
            added = preparation.add_own(name, path, size, resize, train_clips, may_replace=replace)
        print(f"Installed {added.track.label}: {_contents(added.track)}.")
        print(f"Each is resized to a short side of {added.framing.resize}, and its centre is kept.")
        if added.held_out:
            print("The folder has no test/ or val/, so the last file of each class is held out as the test set.")
        if added.replaced:
            print("It replaces other data, whose results rank apart. A running service measures its entries again.")
        if train:
            caching.decode_training_set(added.track)
        if added.training:
            found, expected = len(added.training.sources), added.training.expected
            count = f"{found:,} files" if found == expected else f"partial, {found:,} of {expected:,} files"
            print(f"Training set: {count}" + ("." if train else ", to be decoded when training first needs them."))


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
    from lcabench.benchmark.data import datasets

    datasets.remove(track)
    print(f"Removed {spelled(track)}.")


def _add_cifar10c(path: Path | None) -> None:
    from lcabench.benchmark.data import cifar10c

    if path is None:
        raise InputError(f"Download {cifar10c.RELEASE}, and run `lcabench data add cifar10c PATH`.")
    cifar10c.add(path)
    print("Installed CIFAR-10-C. A running service measures that family again for every entry.")


def _add_release(track: Track, path: Path | None) -> None:
    from lcabench.benchmark.data import datasets

    splits = datasets.add(track, path) if path else datasets.download_with_bar(track)
    print(f"Installed {track.title}: {' and '.join(splits)}.")


def _contents(track: Track) -> str:
    assert track.edition is not None
    samples = f"clips from {track.edition.files:,} videos" if track.video else "images"
    return f"{track.test_size:,} test {samples}, {len(track.classes):,} classes, shape {track.shape}"
