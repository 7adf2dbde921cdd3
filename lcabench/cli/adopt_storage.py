"""`lcabench adopt-storage`."""

from lcabench.cli.opening import open_service


def adopt_storage() -> None:
    """Make the storage this database's, whatever it belonged to. No file is deleted."""
    from lcabench.server.entries import pairing, retention
    from lcabench.server.storage import MODELS

    with open_service() as service:
        pairing.adopt(service)
        stored = service.storage.all_names()
        with service.sessions() as session:
            needed = retention.needed_files(session)
    missing = [name for name in needed - stored if name.startswith(MODELS)]
    print(f"{service.settings.storage_url} now belongs to this database.")
    print(f"Models that it lacks, which have to be uploaded again: {len(missing):,}")
    print(f"Files in it that no entry needs: {len(stored - needed):,}")
