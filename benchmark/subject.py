"""A model as the protocol sees it: logits and input gradients for any number of samples."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.protocol import PGD_SETTINGS

Loss = Callable[[Tensor, Tensor], Tensor]  # (logits, labels) -> one value a sample

PROBE_SAMPLES = 16
CPU_BATCH_VALUES = 100_000  # a thread's share of a batch: 32 CIFAR-10 images, whose activations stay in cache
GPU_BATCH_VALUES = 1_600_000


@dataclass(frozen=True)
class Batch:
    pixels: Tensor
    labels: Tensor
    keys: Tensor  # one draw key a sample

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Tensor | slice) -> Self:
        return replace(self, pixels=self.pixels[rows], labels=self.labels[rows], keys=self.keys[rows])

    def at(self, pixels: Tensor, draw: int = 0) -> Self:
        """The same samples with other pixels. A randomised model draws other noise for each value of `draw`."""
        return replace(self, pixels=pixels, keys=self.keys ^ draw)


def is_correct(logits: Tensor, labels: Tensor) -> Tensor:
    return (logits.argmax(dim=1) == labels) & ~logits.isnan().any(dim=1)


def best_device(name: str | None = None) -> torch.device:
    """The named device, or the GPU when there is one."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if name != "cpu" else []
    wanted = (name or ("cuda" if gpus else "cpu")).strip().lower()
    if (wanted := "cuda:0" if wanted == "cuda" else wanted) not in ["cpu", *gpus]:
        raise InputError(f"There is no device {name!r} here. Choose from {', '.join(['cpu', *gpus])}.")
    return torch.device(wanted)


class Subject:
    """Runs a model that is in evaluation mode and already on `device`."""

    def __init__(self, model: nn.Module, dataset: Dataset, device: torch.device, batch_size: int | None = None) -> None:
        self.model, self.device = model, device
        self._gives_probabilities = False
        probe = torch.from_numpy(dataset.pixels(range(min(PROBE_SAMPLES, len(dataset))))).to(device)
        values = GPU_BATCH_VALUES if device.type == "cuda" else CPU_BATCH_VALUES * torch.get_num_threads()
        self.batch_size = batch_size or max(1, values // probe[0].numel())
        self._observe(probe, classes=len(dataset.track.classes))

    @property
    def device_name(self) -> str:
        return torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "CPU"

    @torch.no_grad()
    def logits(self, batch: Batch) -> Tensor:
        return torch.cat([self._forward(chunk.pixels) for chunk in self._chunks(batch)])

    def correct(self, batch: Batch) -> Tensor:
        return is_correct(self.logits(batch), batch.labels)

    @torch.enable_grad()
    def gradient(self, batch: Batch, loss: Loss) -> tuple[Tensor, Tensor]:
        """The logits, and the loss's gradient in the pixels. For a randomised model, both are means over passes."""
        passes = PGD_SETTINGS.gradient_passes if self.randomised else 1
        all_logits, gradients = [], []
        for chunk in self._chunks(batch):
            pixels = chunk.pixels.detach().repeat_interleave(passes, dim=0).requires_grad_()
            logits = self._forward(pixels)
            if not logits.requires_grad:
                raise InputError("PGD needs gradients, but the model's output is detached from its input.")
            total = loss(logits, chunk.labels.repeat_interleave(passes)).sum()
            (gradient,) = torch.autograd.grad(total, pixels)
            all_logits.append(logits.detach().unflatten(0, (-1, passes)).mean(dim=1))
            gradients.append(gradient.nan_to_num_(0.0).unflatten(0, (-1, passes)).mean(dim=1))
        return torch.cat(all_logits), torch.cat(gradients)

    def _chunks(self, batch: Batch) -> Iterator[Batch]:
        if not self.randomised:
            yield from (batch[start : start + self.batch_size] for start in range(0, len(batch), self.batch_size))
            return
        # Alone and freshly seeded, a sample meets the same noise whatever batch or shard it is in.
        for row, key in enumerate(batch.keys.tolist()):
            with self._seeded(key):
                yield batch[row : row + 1]

    def _forward(self, pixels: Tensor) -> Tensor:
        output: Tensor = self.model(pixels.clone())  # some models normalise their input in place
        return output.clamp_min(torch.finfo(output.dtype).tiny).log() if self._gives_probabilities else output

    @contextmanager
    def _seeded(self, key: int) -> Iterator[None]:
        gpus = [self.device.index] if self.device.type == "cuda" else []
        with torch.random.fork_rng(gpus):
            for generator in (torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus)):
                generator.manual_seed(key)
            yield

    @torch.no_grad()
    def _observe(self, probe: Tensor, classes: int) -> None:
        """Learn from two passes what the model answers, whether it is randomised, and what a pass costs."""
        with self._seeded(0):
            first = self._forward(probe)
            if not isinstance(first, Tensor) or first.shape != (len(probe), classes):
                found = f"shape {tuple(first.shape)}" if isinstance(first, Tensor) else f"a {type(first).__name__}"
                raise InputError(f"The model must answer {len(probe)} samples with {classes} logits each, not {found}.")
            if first.isnan().any():
                raise InputError("The model's output for clean test samples contains NaN.")
            started = time.perf_counter()
            second = self._forward(probe)
            change = float((first - second).nan_to_num().abs().max())  # also waits for a GPU to finish
            self.seconds_per_pass = (time.perf_counter() - started) / len(probe)
        self.randomised = change > 1e-5 * float(first.nan_to_num(neginf=0).abs().max())
        self._gives_probabilities = bool((first >= 0).all() and ((first.sum(dim=1) - 1).abs() < 1e-4).all())
