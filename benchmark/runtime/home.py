"""Where lcabench keeps its files."""

import os
from pathlib import Path

from platformdirs import user_data_path


def home() -> Path:
    """`LCABENCH_HOME`, or the platform's user data folder."""
    return Path(os.environ.get("LCABENCH_HOME", "").strip() or user_data_path("lcabench")).expanduser().absolute()


def cache_folder() -> Path:
    """What can be made again if it is deleted."""
    return home() / "cache"


def make_folder(folder: Path) -> Path:
    """Create the home, or a folder in it. A new home is closed to the machine's other users."""
    home().mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(parents=True, exist_ok=True)
    return folder
