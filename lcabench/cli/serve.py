"""`lcabench serve`."""

import logging
import signal
import socket
import sys
import tempfile
from ipaddress import ip_address
from typing import TYPE_CHECKING, Annotated

import typer

from lcabench.benchmark.data.tracks import FIXED
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.runtime.startup import lasting
from lcabench.cli import options
from lcabench.cli.exits import ServiceError
from lcabench.cli.opening import log_to_stderr, open_service, unconfinable

if TYPE_CHECKING:
    from lcabench.server.service import Service

SHUTDOWN_SECONDS = 3


def serve(
    host: Annotated[str, typer.Option(help="0.0.0.0 serves other machines too.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    workers: Annotated[int, typer.Option(min=0, help="Workers to start here; 0 starts none.")] = 1,
    unconfined: options.Unconfined = False,
) -> None:
    """Run the leaderboard, its API and its workers until Ctrl-C."""
    with lasting():
        import uvicorn

        from lcabench.app import create_app
        from lcabench.benchmark.runtime.home import home, make_folder
        from lcabench.server.accounts import users
        from lcabench.server.entries import initial_entries
        from lcabench.workers.sandbox.confinement import obstacle
        from lcabench.workers.supervisor import supervising

    listener = _listen(host, port)
    with open_service(with_storage=True) as service:
        log_to_stderr(service)
        # A proxy makes a server on loopback as public as any other.
        shared = bool(service.settings.public_url) or not ip_address(listener.getsockname()[0]).is_loopback
        if workers and not unconfined and (reason := obstacle()):
            if shared:
                raise ServiceError(unconfinable(reason))
            unconfined = True
            logging.warning("Uploads are read without confinement (%s), so this serves only this machine.", reason)
        tempfile.tempdir = str(make_folder(home() / "spool"))  # for uploads; the system's own may be in memory
        users.create_once(service, users.FIRST_USER)
        if service.settings.examples:
            initial_entries.submit_examples(service)
        initial_entries.update_references(service)  # before the sweeper would queue their new parts
        if service.settings.references:
            initial_entries.load_references(service)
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


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from None


def _greet(service: "Service", host: str, port: int, shared: bool) -> None:
    from lcabench.benchmark.data import datasets
    from lcabench.server.accounts import tokens, users

    host = "localhost" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    address = service.settings.public_url or f"http://{host}:{port}"
    lines = [f"lcabench is at {address}"]
    with service.sessions.begin() as session:
        user = users.first_user(session)
        if not (shared and users.administered(session)):  # others may read a shared service's logs
            lines.append(f"Sign in, once: {tokens.sign_in_link(session, user, address)}")
    lines += [
        f"{track.title} is not installed, and downloads on first use. With no network, "
        f"run `lcabench data add {track.name} PATH`."
        for track in FIXED.values()
        if not datasets.installed(track)
    ]
    print(*lines, "Ctrl-C stops everything.", sep="\n", flush=True)
