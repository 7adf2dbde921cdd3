"""`lcabench worker`."""

from pathlib import Path
from typing import Annotated

import typer

from lcabench.benchmark.runtime.startup import lasting
from lcabench.cli import options
from lcabench.cli.exits import ServiceError
from lcabench.cli.opening import log_to_stderr, open_service, unconfinable


def worker(
    device: options.Device = None,
    unconfined: options.Unconfined = False,
    alive_file: Annotated[Path | None, typer.Option(help="Touched at each heartbeat, for a health check.")] = None,
    supervised: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """Evaluate queued models until Ctrl-C."""
    from lcabench.workers.sandbox.confinement import die_with_parent, obstacle

    if supervised:
        die_with_parent()
    elif not unconfined and (reason := obstacle()):
        raise ServiceError(unconfinable(reason))

    with lasting():
        from lcabench.workers.worker import run_worker

    with open_service(with_storage=True) as service:
        log_to_stderr(service)
        run_worker(service, device, confined=not unconfined, alive_file=alive_file)
