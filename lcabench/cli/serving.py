"""Commands that run the service."""

import logging
import signal
import socket
import sys
import tempfile
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lcabench.benchmark.data.tracks import FIXED
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.startup import lasting
from lcabench.cli import options
from lcabench.cli.exits import ServiceError
from lcabench.cli.opening import open_service

if TYPE_CHECKING:
    from lcabench.server.service import Service

SHUTDOWN_SECONDS = 3

Unconfined = Annotated[
    bool, typer.Option("--unconfined", help="Read uploads without confinement. Only for uploaders whom you trust.")
]


def serve(
    host: Annotated[str, typer.Option(help="0.0.0.0 serves other machines too.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    workers: Annotated[int, typer.Option(min=0, help="Workers to start here; 0 starts none.")] = 1,
    unconfined: Unconfined = False,
) -> None:
    """Run the leaderboard, its API and its workers until Ctrl-C."""
    with lasting():
        import uvicorn

        from lcabench.app import create_app
        from lcabench.benchmark.home import home, make_folder
        from lcabench.server import accounts, shipped
        from lcabench.workers.confinement import obstacle
        from lcabench.workers.supervisor import supervising

    listener = _listen(host, port)
    with open_service() as service:
        _log_to_stderr(service)
        # A proxy makes a server on loopback as public as any other.
        shared = bool(service.settings.public_url) or not ip_address(listener.getsockname()[0]).is_loopback
        if workers and not unconfined and (reason := obstacle()):
            if shared:
                raise ServiceError(_unconfinable(reason))
            unconfined = True
            logging.warning("Uploads are read without confinement (%s), so this serves only this machine.", reason)
        tempfile.tempdir = str(make_folder(home() / "spool"))  # for uploads; the system's own may be in memory
        accounts.create_once(service, accounts.FIRST_USER)
        if service.settings.examples:
            shipped.submit_examples(service)
        if service.settings.references:
            shipped.load_references(service)
        service.broker.wake()  # creates the embedded broker's tables before workers race to
        config = uvicorn.Config(
            create_app(service),
            log_config=None,
            access_log=False,  # sign-in links would appear in it
            forwarded_allow_ips=service.settings.trusted_proxies,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
        for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # uvicorn raises these again when it has stopped
            signal.signal(stop, lambda *_: sys.exit(0))
        with supervising(workers, ["--unconfined"] * unconfined):
            _greet(service, host, listener.getsockname()[1], shared)
            uvicorn.Server(config).run([listener])


def worker(
    device: options.Device = None,
    unconfined: Unconfined = False,
    alive_file: Annotated[Path | None, typer.Option(help="Touched at each heartbeat, for a health check.")] = None,
    supervised: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """Evaluate queued models until Ctrl-C."""
    from lcabench.workers.confinement import die_with_parent, obstacle

    if supervised:
        die_with_parent()
    elif not unconfined and (reason := obstacle()):
        raise ServiceError(_unconfinable(reason))

    with lasting():
        from lcabench.workers.worker import run_worker

    with open_service() as service:
        _log_to_stderr(service)
        run_worker(service, device, confined=not unconfined, alive_file=alive_file)


def migrate() -> None:
    """Bring the database up to this release. Every command that opens it does so too."""
    with open_service():
        print("The database is up to date.")


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from None


def _greet(service: "Service", host: str, port: int, shared: bool) -> None:
    from lcabench.benchmark.data import datasets
    from lcabench.server import accounts, tokens

    host = "localhost" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    address = service.settings.public_url or f"http://{host}:{port}"
    lines = [f"lcabench is at {address}"]
    with service.sessions.begin() as session:
        user = accounts.first_user(session)
        if not (shared and accounts.administered(session)):  # others may read a shared service's logs
            lines.append(f"Sign in, once: {tokens.sign_in_link(session, user, address)}")
    lines += [
        f"{track.title} is not installed, and downloads on first use. With no network, "
        f"run `lcabench data add {track.name} PATH`."
        for track in FIXED.values()
        if not datasets.installed(track)
    ]
    print(*lines, "Ctrl-C stops everything.", sep="\n", flush=True)


def _unconfinable(reason: str) -> str:
    return (
        f"Uploads cannot be confined on this machine ({reason}). Use Linux 5.13 or later with Landlock and "
        "libseccomp, or pass --unconfined if you trust everyone who has an account."
    )


def _log_to_stderr(service: "Service") -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    logging.getLogger("lcabench").setLevel(service.settings.log_level)
