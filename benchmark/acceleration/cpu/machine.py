"""Runs a routine on a few samples. Importing this compiles the kernels, or loads them from numba's cache."""

from pathlib import Path

import numba
import numpy as np
from llvmlite import ir

from lcabench.benchmark.acceleration.cpu import direct, winograd
from lcabench.benchmark.acceleration.cpu.assembly import Port, Routine
from lcabench.benchmark.acceleration.cpu.direct import Floats
from lcabench.benchmark.acceleration.cpu.steps import DIRECT, WINOGRAD, step_at
from lcabench.benchmark.runtime.native.caching import compile_cached
from lcabench.benchmark.runtime.native.simd import INDEX, LANES, ZEROS, Code, emitted, kernel

NO_TAPE, RECORD, PLAY = range(3)


def _run(
    routine: Routine,
    memory: Floats,
    samples: tuple[int, int, int],
    source: Floats,
    target: Floats,
    planar: tuple[bool, bool],
    tape: Floats,
    taping: int,
) -> None:
    """`samples` is a start, a stop and how many go through the steps together. `planar` is torch's default layout."""
    start, stop, chunk = samples
    scratch, arenas = memory[: routine.scratch], memory[routine.scratch :]
    for first in range(start, stop, chunk):
        count = min(chunk, stop - first)
        for i in range(count):
            arena = i * routine.pitch
            _clear(arenas, arena, routine.zeros, LANES)
            _enter(routine.entry, arenas, arena, source, first + i, planar[0])
            if taping == PLAY:
                _copy(arenas, arena + routine.zeros, tape, (first + i) * routine.tape, routine.tape)
        for index in range(len(routine.steps)):
            step = step_at(routine.steps, index)
            if step.kind == WINOGRAD:
                winograd.convolve(step, routine.constants, routine.tables, arenas, routine.pitch, count, scratch)
            elif step.kind == DIRECT:
                direct.dense(step, routine.constants, routine.tables, arenas, routine.pitch, count)
            else:
                direct.depthwise(step, routine.constants, routine.tables, arenas, routine.pitch, count)
        for i in range(count):
            arena = i * routine.pitch
            _leave(routine.exit, arenas, arena, target, first + i, planar[1])
            if taping == RECORD:
                _copy(tape, (first + i) * routine.tape, arenas, arena + routine.zeros, routine.tape)


@kernel
def _enter(port: Port, arenas: Floats, arena: int, source: Floats, sample: int, planar: bool) -> None:
    place, size, pitch = arena + port.place, port.channels * port.pixels, -(-port.channels // LANES) * LANES
    if pitch == port.channels and not planar:
        _copy(arenas, place, source, sample * size, size)
        return
    _clear(arenas, place + pitch - LANES, port.pixels * pitch, pitch)  # the lanes past the last channel
    across, along = (port.pixels, 1) if planar else (1, port.channels)
    for channel in range(port.channels):
        _move(arenas, place + channel, pitch, source, sample * size + channel * across, along, port.pixels)


@kernel
def _leave(port: Port, arenas: Floats, arena: int, target: Floats, sample: int, planar: bool) -> None:
    place, size, pitch = arena + port.place, port.channels * port.pixels, -(-port.channels // LANES) * LANES
    if pitch == port.channels and not planar:
        _copy(target, sample * size, arenas, place, size)
        return
    across, along = (port.pixels, 1) if planar else (1, port.channels)
    for channel in range(port.channels):
        _move(target, sample * size + channel * across, along, arenas, place + channel, pitch, port.pixels)


@emitted()
def _clear(code: Code, target: ir.Value, start: ir.Value, length: ir.Value, stride: ir.Value) -> None:
    """Zero one vector in every `stride` values."""
    with code.loop(code.builder.udiv(length, stride)) as i:
        code.store(ZEROS, code.at(target, i, stride), start)


@emitted()
def _copy(code: Code, target: ir.Value, to: ir.Value, source: ir.Value, start: ir.Value, length: ir.Value) -> None:
    with code.loop(code.builder.udiv(length, INDEX(LANES))) as i:
        code.store(code.load(code.at(source, i, LANES), start), code.at(target, i, LANES), to)


@emitted()
def _move(code: Code, target: ir.Value, to: ir.Value, pitch: ir.Value, *arguments: ir.Value) -> None:
    source, start, stride, count = arguments
    with code.loop(count) as i:
        code.builder.store(code.item(code.at(source, i, stride), start), code.at(code.at(target, i, pitch), to))


_FLOATS, _PORT = np.empty(0, np.float32), Port(0, 0, 0)
_ROUTINE = Routine(np.empty((1, 1), np.int64), np.empty(0, np.int32), _FLOATS, _PORT, _PORT, 0, 0, 0, 0, 0)
_EXAMPLES = _ROUTINE, _FLOATS, (0, 0, 0), _FLOATS, _FLOATS, (True, True), _FLOATS, 0
run = compile_cached(_run, Path(__file__).parent, *map(numba.typeof, _EXAMPLES))
