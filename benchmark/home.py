"""Where lcabench keeps its files."""

import os
from pathlib import Path

from platformdirs import user_data_path


def home() -> Path:
    """`LCABENCH_HOME`, or the platform's user data folder."""
    return Path(os.environ.get("LCABENCH_HOME") or user_data_path("lcabench")).expanduser().absolute()


def cache_folder() -> Path:
    """What can be made again if it is deleted."""
    return home() / "cache"
