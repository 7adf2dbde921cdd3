"""Restoring a backup. It is unpacked and checked before anything is touched, and what it replaces is kept."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from zipfile import ZipFile

from lcabench.benchmark.data.files import reading
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.runtime.home import home
from lcabench.server.backups.layout import (
    DATABASE,
    MEMBER_NAME,
    PRIVATE_FILE,
    PRIVATE_FOLDER,
    STORAGE,
    STORAGE_PARTS,
    embedded_paths,
)
from lcabench.server.db.base import now
from lcabench.server.settings import Settings

# SQLite would replay a killed server's log over whatever database it finds beside it.
SQLITE_SUFFIXES = ("", "-wal", "-shm", "-journal")


def restore(settings: Settings, archive: Path, may_replace: bool) -> Path | None:
    """Returns the folder that holds what was replaced, if anything was."""
    database, storage = embedded_paths(settings)
    places = {f"{DATABASE}{suffix}": Path(f"{database}{suffix}") for suffix in SQLITE_SUFFIXES}
    places |= {f"{STORAGE}/{part}": storage / part for part in STORAGE_PARTS}
    with tempfile.TemporaryDirectory(dir=home(), prefix=".restoring-") as folder:
        unpacked = Path(folder)
        _unpack(archive, unpacked)
        _check_database(archive, unpacked / DATABASE)
        _require_stopped(database)
        aside = None
        if present := {name: place for name, place in places.items() if place.exists()}:
            if not may_replace:
                raise InputError(f"{next(iter(present.values()))} exists. Pass --replace to set it aside.")
            aside = Path(tempfile.mkdtemp(dir=home(), prefix=f"replaced-{now():%Y-%m-%d}-"))
            for name, place in present.items():
                _move(place, aside / name)
        for name, place in reversed(places.items()):  # the database last, so that it never lacks its files
            if (unpacked / name).exists():
                _move(unpacked / name, place)
    return aside


def _unpack(archive: Path, folder: Path) -> None:
    with reading(archive), ZipFile(archive) as zipped:
        members = [member for member in zipped.infolist() if not member.is_dir()]
        if strange := [member.filename for member in members if not MEMBER_NAME.fullmatch(member.filename)]:
            raise InputError(f"{archive} is not from `lcabench backup`: it holds {strange[0]!r}.")
        if (size := sum(member.file_size for member in members)) > shutil.disk_usage(folder).free:
            raise InputError(f"{archive} unpacks to {size:,} bytes, and {home()} has less room.")
        for member in members:
            zipped.extract(member, folder)
    for path in folder.rglob("*"):
        path.chmod(PRIVATE_FOLDER if path.is_dir() else PRIVATE_FILE)


def _check_database(archive: Path, database: Path) -> None:
    try:
        with closing(sqlite3.connect(database)) as connection:
            connection.execute("SELECT 1 FROM alembic_version, evaluations LIMIT 1")
            (verdict,) = connection.execute("PRAGMA integrity_check").fetchone()
    except sqlite3.DatabaseError as error:
        verdict = str(error)
    if verdict != "ok":
        raise InputError(f"{archive} holds no sound lcabench database: {verdict}.")


def _require_stopped(database: Path) -> None:
    """SQLite grants the exclusive mode only while nobody else has the database open."""
    if not database.exists():
        return
    try:
        with closing(sqlite3.connect(database, timeout=0)) as connection:
            connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; ROLLBACK")
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname.startswith("SQLITE_BUSY"):  # any other error is damage, which a restore is for
            raise InputError(f"{database} is in use. Stop the server and its workers first.") from None


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
    shutil.move(source, target)
