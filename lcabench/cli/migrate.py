"""`lcabench migrate`."""

from lcabench.cli.opening import open_service


def migrate() -> None:
    """Bring the database up to this release. Every command that opens it does so too."""
    with open_service():
        print("The database is up to date.")
