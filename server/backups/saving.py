"""Writing a backup while the service runs. The database is read as it is, so a backup can precede a migration."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from zipfile import ZipFile

from lcabench.benchmark.data.files import replacing
from lcabench.benchmark.errors import InputError
from lcabench.server.backups.layout import DATABASE, MEMBER_NAME, PRIVATE_FILE, STORAGE, embedded_paths
from lcabench.server.entries import pairing
from lcabench.server.service import Service
from lcabench.server.storage import MARK, MODELS, companion_name, model_name, upload_name

ATTEMPTS = 10
TABLES = "SELECT name FROM sqlite_master"
UNREAD = "SELECT id FROM {entries} WHERE model_hash IS NULL"
CONVERTED = "SELECT converted_sha256 FROM {entries} WHERE converted_sha256 IS NOT NULL"


def save(service: Service, target: Path) -> list[str]:
    """Returns the models that the database names and the storage has lost."""
    database, storage = embedded_paths(service.settings)
    if not database.is_file():
        raise InputError(f"There is no database at {database}. Check LCABENCH_HOME.")
    if target.exists():
        raise InputError(f"{target} exists. Choose another name.")
    try:
        _require_paired(service, database)
        with replacing(target) as draft, ZipFile(draft, "w", strict_timestamps=False) as archive:
            draft.chmod(PRIVATE_FILE)
            files, snapshot = _Files(archive, storage), draft.with_name(f"{draft.name}.db")
            _snapshot_with_uploads(database, snapshot, files)
            archive.write(snapshot, DATABASE)
            for name in (MARK, *service.storage.names(MODELS)):  # a model outlives its entry by an hour
                files.add(name)
            return sorted(set(map(model_name, _of_entries(snapshot, CONVERTED))) - files.added)
    except sqlite3.DatabaseError as error:
        raise InputError(f"{database} cannot be backed up: {error}.") from None


class _Files:
    def __init__(self, archive: ZipFile, storage: Path) -> None:
        self._archive, self._storage = archive, storage
        self.added: set[str] = set()

    def add(self, name: str) -> None:
        if name not in self.added and MEMBER_NAME.fullmatch(member := f"{STORAGE}/{name}"):
            with suppress(FileNotFoundError):
                self._archive.write(self._storage / name, member)
                self.added.add(name)

    def add_uploads(self, ids: set[str]) -> set[str]:
        """Returns the ids of those that are gone."""
        for each in ids:
            self.add(companion_name(each))  # first, because it is deleted last
            self.add(upload_name(each))
        return {each for each in ids if upload_name(each) not in self.added}


def _snapshot_with_uploads(database: Path, snapshot: Path, files: _Files) -> None:
    """An upload is deleted once it is read, so a snapshot is taken again if a worker got to one of its own first."""
    for _ in range(ATTEMPTS):
        files.add_uploads(_of_entries(database, UNREAD))
        with closing(sqlite3.connect(database)) as source, closing(sqlite3.connect(snapshot)) as copy:
            source.backup(copy)
        gone = files.add_uploads(_of_entries(snapshot, UNREAD))
        if gone <= _of_entries(database, UNREAD):
            return
    raise InputError("Uploads come and go too quickly for a whole backup. Try again, or stop the server first.")


def _require_paired(service: Service, database: Path) -> None:
    migrated = "installation" in _column(database, TABLES)
    paired = _column(database, "SELECT id FROM installation WHERE paired") if migrated else set()
    if paired or service.storage.has(MARK):
        pairing.require_mark(service, next(iter(paired), None))


def _of_entries(database: Path, query: str) -> set[str]:
    """Before entries had a table of their own, each was a row of `evaluations`."""
    table = "entries" if "entries" in _column(database, TABLES) else "evaluations"
    return _column(database, query.format(entries=table))


def _column(database: Path, query: str) -> set[str]:
    with closing(sqlite3.connect(database)) as connection:
        return {value for (value,) in connection.execute(query)}
