"""What a backup holds, and where that lies in an installation."""

import re
from pathlib import Path

from sqlalchemy import make_url

from lcabench.benchmark.errors import InputError
from lcabench.server.settings import Settings
from lcabench.server.storage import MARK, MODELS, UPLOADS

DATABASE, STORAGE = "lcabench.db", "checkpoints"
STORAGE_PARTS = (MARK, MODELS, UPLOADS)
STORED_NAME = rf"{re.escape(MARK)}|{MODELS}/[0-9a-f]{{64}}\.safetensors|{UPLOADS}/[0-9a-f]+(\.companion)?"
MEMBER_NAME = re.compile(rf"{re.escape(DATABASE)}|{STORAGE}/({STORED_NAME})")
PRIVATE_FILE, PRIVATE_FOLDER = 0o600, 0o700


def embedded_paths(settings: Settings) -> tuple[Path, Path]:
    """The database's file and the storage's folder."""
    url = make_url(settings.database_url)
    if url.get_backend_name() != "sqlite" or not url.database or "://" in settings.storage_url:
        raise InputError(
            "This command is for SQLite with a storage folder. For PostgreSQL and S3, see Backup in docs/deploying.md."
        )
    return Path(url.database), Path(settings.storage_url)
