"""`lcabench data`: installing datasets."""

import re
from pathlib import Path
from typing import Annotated

import typer

from lcabench.benchmark.data.tracks import TRACKS, get_track
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.progress import progress_bar

app = typer.Typer(no_args_is_help=True, help="Install datasets.")


@app.command()
def add(
    track: Annotated[str, typer.Argument(help="cifar10, or cifar10c for the official CIFAR-10-C files.")],
    path: Annotated[Path | None, typer.Argument(exists=True, help="The official release, packed or unpacked.")] = None,
) -> None:
    """Install a dataset from PATH, or download it."""
    from lcabench.benchmark.data import cifar10c, datasets

    name = re.sub(r"[\s_-]", "", track.lower())
    if name == "cifar10c":
        if path is None:
            raise InputError(f"Download {cifar10c.RELEASE}, and run `lcabench data add cifar10c PATH`.")
        cifar10c.add(path)
        print("Installed CIFAR-10-C. A running service measures that family again for every entry.")
        return
    chosen = get_track(name)
    if path:
        splits = datasets.add(chosen, path)
    else:
        with progress_bar(f"Downloading {chosen.title}") as report:
            splits = datasets.download(chosen, report)
    print(f"Installed {chosen.title}: {' and '.join(splits)}.")


@app.command("list")
def list_() -> None:
    """Show which datasets are installed."""
    from lcabench.benchmark.data import cifar10c, datasets

    for track in TRACKS.values():
        print(f"{track.name}: {'installed' if datasets.installed(track) else 'not installed'}")
    print(f"cifar10c: {cifar10c.source()}")
