"""Giving each sample of a batch the noise that it would draw alone."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from lcabench.benchmark.runtime.torch_generators import default_generators, seeded


class SharedNoiseError(Exception):
    """Noise was drawn that could not be divided among the samples."""


@contextmanager
def seeded_apart(keys: Sequence[int], passes: Collection[int], device: torch.device) -> Iterator[None]:
    """Like `seeded`, with a key for each sample. A sample takes neighbouring rows, as many as one of `passes`."""
    with seeded(0, device):
        generators = default_generators(device)
        untouched = _states(generators)
        with _RowByRow(keys, passes, generators):
            yield
        if not all(map(torch.equal, untouched, _states(generators))):
            raise SharedNoiseError("it draws noise that does not have a row for each sample")


class _RowByRow(TorchDispatchMode):
    """Runs each random operation once for each sample, on its rows and from its own state of the generators.

    It works beneath `vmap`, autograd and the function modes, so it sees whole batches and they do not see it.
    """

    def __init__(self, keys: Sequence[int], passes: Collection[int], generators: Sequence[torch.Generator]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._keys, self._generators = keys, generators
        self._row_counts = {len(keys) * each for each in passes}
        self._states: dict[int, list[Tensor]] = {}  # of the samples that have drawn

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would spend seconds on importing its compiler

    def __torch_dispatch__(
        self, func: OpOverload, types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if not _is_draw(func) or (shares := self._shares(func, args)) is None:
            return func(*args, **kwargs)
        before, results = _states(self._generators), []
        for sample, share in enumerate(shares):
            self._resume(sample)
            results.append(func(*share, **kwargs))
            self._states[sample] = _states(self._generators)
        _restore(self._generators, before)
        if func._schema.is_mutable:
            return args[0]
        return (
            torch.cat(results) if isinstance(results[0], Tensor) else tuple(map(torch.cat, zip(*results, strict=True)))
        )

    def _shares(self, func: OpOverload, args: Sequence[Any]) -> list[tuple[Any, ...]] | None:
        """The arguments of each sample's draw, if the first axis is the batch."""
        sizes = {place: arg for place, arg in enumerate(args) if func._schema.arguments[place].name == "size"}
        shapes = sizes | {place: arg.shape for place, arg in enumerate(args) if isinstance(arg, Tensor)}
        widest = max(shapes.values(), key=len, default=())
        if not widest or widest[0] not in self._row_counts:
            return None
        samples = len(self._keys)
        columns: list[Sequence[Any]] = [[arg] * samples for arg in args]
        for place, shape in shapes.items():
            if len(shape) == len(widest) and shape[0] == widest[0]:  # the others are broadcast
                rows = shape[0] // samples
                columns[place] = [[rows, *shape[1:]]] * samples if place in sizes else args[place].split(rows)
        return list(zip(*columns, strict=True))

    def _resume(self, sample: int) -> None:
        if sample in self._states:
            _restore(self._generators, self._states[sample])
        else:
            for generator in self._generators:
                generator.manual_seed(self._keys[sample])


@cache
def _is_draw(func: OpOverload) -> bool:
    """Attention and recurrent layers are tagged as random too, for a dropout that is nearly always off."""
    is_layer = any(argument.name.startswith("dropout") for argument in func._schema.arguments)
    has_out = any(argument.is_out for argument in func._schema.arguments)
    return torch.Tag.nondeterministic_seeded in func.tags and not is_layer and not has_out


def _states(generators: Sequence[torch.Generator]) -> list[Tensor]:
    return [generator.get_state() for generator in generators]


def _restore(generators: Sequence[torch.Generator], states: Sequence[Tensor]) -> None:
    for generator, state in zip(generators, states, strict=True):
        generator.set_state(state)
