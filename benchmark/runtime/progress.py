"""Progress bars, on stderr so that stdout holds only results."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

Report = Callable[[float, float], None]  # (done, total)

ESTIMATE_WINDOW_SECONDS = 600  # long enough to span cheap and costly steps


@contextmanager
def progress_bar(title: str, *, show: bool = True) -> Iterator[Report]:
    from rich import progress  # slow to import
    from rich.console import Console

    console = Console(stderr=True)
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with progress.Progress(
        *columns,
        console=console,
        disable=not show,
        redirect_stdout=False,
        refresh_per_second=2,
        speed_estimate_period=ESTIMATE_WINDOW_SECONDS,
    ) as bar:
        task = bar.add_task(title, total=None)
        logged = 0

        def report(done: float, total: float) -> None:
            nonlocal logged
            bar.update(task, completed=done, total=total)
            # A log cannot redraw a bar, so it gets a line for each tenth.
            if show and not console.is_interactive and done < total and (tenths := int(10 * done / total)) > logged:
                logged = tenths
                left = bar.tasks[0].time_remaining
                estimate = f", {timedelta(seconds=left)} left" if left else ""
                console.out(f"{title}: {done / total:.0%}{estimate}", highlight=False)

        yield report
