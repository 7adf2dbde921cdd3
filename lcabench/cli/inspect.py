"""`lcabench inspect`."""

from typing import TYPE_CHECKING

from lcabench.benchmark.data.tracks import get_track
from lcabench.cli import options
from lcabench.cli.models import open_model

if TYPE_CHECKING:
    pass


def inspect(
    file: options.Checkpoint,
    track: options.Track = "cifar10",
    settings: options.Settings = None,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Show what a checkpoint is taken to be, and where each setting comes from."""
    from lcabench.cli import display

    card = open_model(file, track, settings, device).card
    if json:
        display.print_json({"track": get_track(track).name, "model": card, "warnings": card.warnings})
    else:
        display.print_card(card)
