"""Fetching a dataset on its first use, for the job that needs it."""

import time
from dataclasses import replace

from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.tracks import get_track
from lcabench.server.queue import leases
from lcabench.server.queue.leases import Lease
from lcabench.server.service import Service
from lcabench.workers.sandbox.processes import Watch

ACTIVITY_SECONDS = 1


def download_for(service: Service, lease: Lease, watch: Watch) -> None:
    """Show the progress on the job's entry, and put the job back in the queue once its dataset is installed."""
    track, said = get_track(lease.evaluation.entry.track), 0.0

    def free_of_charge() -> Lease:
        """The time kept no other user waiting, so it does not count against the owner's turns."""
        return replace(lease, started=time.monotonic())

    def report(done: int, total: int) -> None:
        nonlocal said
        watch()
        if time.monotonic() - said > ACTIVITY_SECONDS:
            said = time.monotonic()
            leases.say(service, free_of_charge(), f"Downloading {track.title}: {done / max(total, 1):.0%}")

    datasets.download(track, report)
    leases.say(service, free_of_charge(), None)
    leases.release(service, free_of_charge())
