"""Where lcabench keeps its files."""

import os
from contextlib import suppress
from pathlib import Path

from platformdirs import user_data_path


def home() -> Path:
    """`LCABENCH_HOME`, or the platform's user data folder. A new one is closed to the machine's other users."""
    path = Path(os.environ.get("LCABENCH_HOME", "").strip() or user_data_path("lcabench")).expanduser().absolute()
    if not path.exists():
        with suppress(OSError):  # whatever has to write there will report it
            path.mkdir(mode=0o700, parents=True)
    return path


def cache_folder() -> Path:
    """What can be made again if it is deleted."""
    return home() / "cache"
