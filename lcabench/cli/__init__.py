"""The `lcabench` command. Each command imports what it needs when it runs, so that all of them start quickly."""

import gc
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from lcabench.benchmark.errors import InputError
from lcabench.benchmark.runtime.startup import spin_briefly
from lcabench.cli import (
    adopt_storage,
    backup,
    data,
    evaluate,
    export,
    gate,
    import_,
    inspect,
    migrate,
    serve,
    submit,
    train,
    user,
    verify,
    worker,
)
from lcabench.cli.exits import Exit, ServiceError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    *(serve.serve, worker.worker, migrate.migrate, backup.backup, backup.restore, adopt_storage.adopt_storage),
    *(inspect.inspect, evaluate.evaluate, train.train),
    *(submit.submit, gate.gate, verify.verify, export.export),
):
    app.command()(command)
app.command("import")(import_.import_)
app.add_typer(user.app, name="user")
app.add_typer(data.app, name="data")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(version("lcabench"))
        raise typer.Exit


@app.callback()
def lcabench(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """A self-hosted robustness leaderboard that runs the LCANets protocol."""


def main() -> None:
    spin_briefly()
    try:
        app()
    except (InputError, ServiceError, OSError) as error:
        print(f"lcabench: {error}", file=sys.stderr)
        sys.exit(Exit.BAD_INPUT if isinstance(error, InputError) else Exit.FAILURE)
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(Exit.FAILURE)  # Python's own status, 1, would say that a gate had failed
    finally:
        gc.freeze()  # or Python would search every module for garbage on its way out
