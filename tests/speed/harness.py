"""Times lcabench beside its peers in one run, on the same inputs and threads, and prints the ratios."""

import platform
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from rich.console import Console
from rich.table import Table

REPEATS = 3
ENOUGH_SECONDS = 3  # a call that has already taken this long in all is not repeated


@dataclass(frozen=True)
class Run:
    """One way of doing a case's work."""

    call: Callable[[], Any]
    items: float = 1  # how much work the call does; a fraction if it is cut short and must be extrapolated
    label: str = ""
    overhead: Callable[[], Any] | None = None  # its time is taken off, before extrapolating
    agrees: Callable[[Any, Any], bool] | None = None  # for a peer's run: given our answer and its own


@dataclass(frozen=True)
class Case:
    """`peers` maps each name to a function that imports the peer and gives its runs. The fastest of all counts."""

    title: str
    ours: Run
    peers: Mapping[str, Callable[[], Iterable[Run]]]
    goal: float | None = None
    note: str = ""


@dataclass(frozen=True)
class Result:
    case: Case
    our_seconds: float  # per item
    peer_seconds: dict[str, float]
    agreements: list[bool]
    absent: list[str]

    def row(self) -> list[str]:
        notes = "; ".join(filter(None, [self.case.note, *(f"{name} is not installed" for name in self.absent)]))
        goal, ours = f"{self.case.goal:g}x" if self.case.goal else "", _duration(self.our_seconds)
        if not self.peer_seconds:
            return [self.case.title, ours, "", "", goal, "", notes]
        peer, seconds = min(self.peer_seconds.items(), key=lambda item: item[1])
        ratio = seconds / self.our_seconds
        if self.case.goal:
            goal += " met" if ratio >= self.case.goal else " MISSED"
        answers = "not compared" if not self.agreements else "agree" if all(self.agreements) else "DIFFER"
        return [self.case.title, ours, f"{_duration(seconds)} ({peer})", f"{ratio:,.1f}x", goal, answers, notes]


def measure(case: Case) -> Result:
    our_seconds, our_answer = _time(case.ours)
    result = Result(case, our_seconds, {}, [], [])
    for name, runs_of in case.peers.items():
        try:
            runs = list(runs_of())
        except ModuleNotFoundError:
            result.absent.append(name)
            continue
        for run in runs:
            seconds, answer = _time(run)
            result.peer_seconds[", ".join(filter(None, [name, run.label]))] = seconds
            if run.agrees:
                result.agreements.append(run.agrees(our_answer, answer))
    return result


def report(cases: Iterable[Case]) -> int:
    """Measure the cases and print their table. Returns the exit status: 1 if any answers differ."""
    console, results = Console(), []
    for case in cases:
        print(f"Timing {case.title}", file=sys.stderr)
        results.append(measure(case))
        print("", *filter(None, results[-1].row()[1:]), sep="  ", file=sys.stderr)  # in case the run is stopped
    title = f"Time per item on {platform.machine()} ({torch.backends.cpu.get_cpu_capability()})"
    title += f", threads: {torch.get_num_threads()}, torch {torch.__version__}"
    table = Table("Work", "lcabench", "Fastest peer", "Ratio", "Goal", "Answers", "Notes", title=title)
    for result in results:
        table.add_row(*result.row())
    if not console.is_terminal:
        console.width = 200
    console.print(table)
    return int(not all(all(result.agreements) for result in results))


def _time(run: Run) -> tuple[float, Any]:
    overhead = fastest(run.overhead)[0] if run.overhead else 0
    seconds, answer = fastest(run.call)
    return (seconds - overhead) / run.items, answer


def fastest(call: Callable[[], Any]) -> tuple[float, Any]:
    """The least seconds that the call takes, and its answer."""
    times = []
    while len(times) < REPEATS and sum(times) < ENOUGH_SECONDS:
        start = time.perf_counter()
        answer = call()
        times.append(time.perf_counter() - start)
    return min(times), answer


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:,.1f} ms" if seconds < 2 else f"{seconds:,.1f} s"
