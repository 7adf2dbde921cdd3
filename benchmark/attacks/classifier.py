"""A model as the protocol sees it: logits and input gradients for any number of samples."""

import copy
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Self, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from lcabench.benchmark.acceleration.optimise import optimised, runs_in_flat_memory
from lcabench.benchmark.acceleration.passes import repeated
from lcabench.benchmark.attacks.settings import PGD_SETTINGS
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.runtime.precision import full_precision
from lcabench.benchmark.runtime.sample_noise import SharedNoiseError, seeded_apart
from lcabench.benchmark.runtime.torch_generators import seeded

Loss = Callable[[Tensor, Tensor], Tensor]  # (logits, labels) -> one value a sample
T = TypeVar("T")

PROBE_SAMPLES = 16
CALL_VALUES = 300_000  # bounds the calls that the batch size does not: two clips, or two 224-pixel images
CPU_BATCH_VALUES = 100_000  # a thread's share of a batch: 32 CIFAR-10 images, whose activations stay in cache
FLAT_MEMORY_FACTOR = 6  # larger batches spread the cost of each call, where they keep no more activations
GPU_BATCH_VALUES = 1_600_000  # halved until it fits the card
GPU_LEAST_BATCH = 32  # for large samples
ROUNDING = 1e-5  # a change in the logits below this share of the largest is not behaviour
GRADIENT_ROUNDING = 1e-2  # of its length: rounding may switch a few units on or off
NOISE_PROBES = 3  # the samples on which a randomised model must answer together as it does alone

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Batch:
    pixels: Tensor
    labels: Tensor
    keys: Tensor  # one draw key a sample, on the host, where the generators are

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Tensor | slice) -> Self:
        keys = self.keys[rows if isinstance(rows, slice) else rows.cpu()]
        return replace(self, pixels=self.pixels[rows], labels=self.labels[rows], keys=keys)

    def at(self, pixels: Tensor, draw: int = 0) -> Self:
        """The same samples with other pixels. A randomised model draws other noise for each value of `draw`."""
        return replace(self, pixels=pixels, keys=self.keys ^ draw)

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        return cls(*(torch.cat([getattr(batch, name) for batch in batches]) for name in ("pixels", "labels", "keys")))


def is_correct(logits: Tensor, labels: Tensor) -> Tensor:
    return (logits.argmax(dim=1) == labels) & ~logits.isnan().any(dim=1)


def best_device(name: str | None = None) -> torch.device:
    """The named device, or the GPU when there is one."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if name != "cpu" else []
    wanted = (name or ("cuda" if gpus else "cpu")).strip().lower()
    if (wanted := "cuda:0" if wanted == "cuda" else wanted) not in ["cpu", *gpus]:
        raise InputError(f"There is no device {name!r} here. Choose from {', '.join(['cpu', *gpus])}.")
    return torch.device(wanted)


def _portions(passes: int, batch: Batch) -> list[int]:
    """The passes over each sample, split into calls of a bounded size. A sample's noise depends on this split."""
    most = max(1, CALL_VALUES // batch.pixels.shape[1:].numel())
    return [min(most, passes - done) for done in range(0, passes, most)]


def _first_logit(logits: Tensor, _: Tensor) -> Tensor:
    return logits.flatten(1)[:, 0]


def _agree(ours: Tensor, theirs: Tensor, tolerance: float, order: float) -> bool:
    ours, theirs = (each.double().nan_to_num(0, 0, 0).flatten() for each in (ours, theirs))
    return bool((ours - theirs).norm(order) <= tolerance * theirs.norm(order))


class Classifier:
    """Runs a model that is in evaluation mode and already on `device`. If it is `frozen`, a faster copy runs.

    It learns the model's ways from the first of the `examples`: a dataset, or the pixels of two samples or more.
    """

    def __init__(
        self,
        model: nn.Module,
        examples: Dataset | Tensor,
        device: torch.device,
        batch_size: int | None = None,
        *,
        frozen: bool = True,
    ) -> None:
        if batch_size is not None and batch_size < 1:
            raise InputError(f"The batch size must be at least 1, not {batch_size}.")
        self.model, self.original, self.device = model, model, device
        self._gives_probabilities = False
        self._batchable: WeakKeyDictionary[nn.Module, bool] = WeakKeyDictionary()  # shared with its wrapped copies
        classes = None
        if isinstance(examples, Dataset):
            classes = len(examples.track.classes)
            examples = torch.from_numpy(examples.pixels(slice(PROBE_SAMPLES)))
        values = examples[0].numel()
        self.probe = probe = examples[: min(PROBE_SAMPLES, max(2, CALL_VALUES // values))].to(device, copy=True)
        if device.type == "cuda":
            self.batch_size = batch_size or max(GPU_LEAST_BATCH, GPU_BATCH_VALUES // values)
        else:
            self.batch_size = batch_size or max(1, CPU_BATCH_VALUES * torch.get_num_threads() // values)
        with full_precision(device), self.seeded(0):  # seeded, so that the caller's own generator is left as it was
            self.randomised, self._gives_probabilities = self._observe(probe, classes)
            self.model = optimised(model, probe) if frozen else model
        if batch_size is None and device.type == "cpu" and runs_in_flat_memory(self.model):
            self.batch_size *= FLAT_MEMORY_FACTOR
        self.seconds_per_pass = self._time()

    @property
    def device_name(self) -> str:
        return torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "CPU"

    @torch.no_grad()
    def logits(self, batch: Batch) -> Tensor:
        return torch.cat(self._in_chunks(batch, lambda chunk: self._forward(chunk.pixels)))

    @torch.no_grad()
    def trials(self, batch: Batch, passes: int) -> Tensor:
        """A randomised model's logits, by (sample, pass)."""

        portions = _portions(passes, batch)

        def repeat(chunk: Batch) -> Tensor:
            return torch.cat([self._forward(chunk.pixels, some).unflatten(0, (-1, some)) for some in portions], dim=1)

        return torch.cat(self._in_chunks(batch, repeat, portions))

    def correct(self, batch: Batch) -> Tensor:
        return is_correct(self.logits(batch), batch.labels)

    def gradient(
        self, batch: Batch, loss: Loss, *, repaired: bool = True, passes: int = PGD_SETTINGS.gradient_passes
    ) -> tuple[Tensor, Tensor]:
        """The logits, and the loss's gradient in the pixels. For a randomised model, both are means over `passes`."""
        portions = _portions(passes, batch) if self.randomised else [1]
        parts = self._in_chunks(batch, lambda chunk: self._backward(chunk, loss, portions), portions)
        logits, gradients = zip(*parts, strict=True)
        gradient = torch.cat(gradients)
        return torch.cat(logits), gradient.nan_to_num_(0.0) if repaired else gradient

    def wrapped(self, wrapper: Callable[[nn.Module], nn.Module]) -> Self:
        """This classifier, with its model inside a module that computes the same function."""
        classifier = copy.copy(self)
        classifier.model = wrapper(self.model)
        return classifier

    def running(self, model: nn.Module) -> Self:
        """This classifier's batches and draws around another module, whose output is taken as it comes."""
        classifier = self.wrapped(lambda _: model)
        classifier._gives_probabilities = False
        return classifier

    def _in_chunks(self, batch: Batch, compute: Callable[[Batch], T], portions: Sequence[int] = (1,)) -> list[T]:
        """`compute` calls the model once for each of the `portions`, with so many passes over each sample."""
        results: list[T] = []
        start, passes = 0, max(portions)
        while start < len(batch):
            chunk = batch[start : start + max(1, self.batch_size // passes)]
            if self.randomised and len(chunk) > 1 and not self._can_batch():
                chunk = chunk[:1]
            try:
                with self._noise_of(chunk, portions):
                    result = compute(chunk)
            except torch.OutOfMemoryError:
                if len(chunk) == 1:
                    raise
                self.batch_size = len(chunk) * passes // 2
            except SharedNoiseError as error:  # on a branch that the probe did not take
                self._stop_batching(str(error))
            else:
                results.append(result)
                start += len(chunk)
        return results

    def _noise_of(self, chunk: Batch, portions: Sequence[int]) -> AbstractContextManager[None]:
        """Each sample meets the noise that it would alone and freshly seeded, whatever batch or shard it is in."""
        if not self.randomised:
            return nullcontext()
        keys = chunk.keys.tolist()
        return seeded_apart(keys, portions, self.device) if len(keys) > 1 else self.seeded(keys[0])

    def _can_batch(self) -> bool:
        """Whether this randomised model answers samples together as it does alone. Each model is tried once."""
        if self.model not in self._batchable:
            self._batchable[self.model] = True
            try:
                # With two numbers of rows, since another axis may be as long as one of them by chance.
                if not all(self._batches_faithfully(passes) for passes in (1, 2)):
                    self._stop_batching("it answers otherwise in a batch")
            except Exception as error:  # a caller's own module may do anything
                self._stop_batching(str(error))
        return self._batchable[self.model]

    def _stop_batching(self, reason: str) -> None:
        if all(self._batchable.values()):  # the attacks' views of a model would only repeat its warning
            log.warning("This randomised model runs one sample at a time, which is slower: %.200s", reason)
        self._batchable[self.model] = False

    def _batches_faithfully(self, passes: int) -> bool:
        probe = self._probe_batch[:NOISE_PROBES]

        def run(chunk: Batch) -> tuple[Tensor, Tensor]:
            with full_precision(self.device), self._noise_of(chunk, [passes]):
                return self._differentiate(chunk, _first_logit, passes)

        logits, gradient = run(probe)
        alone = [run(probe[row : row + 1]) for row in range(len(probe))]
        own_logits, own_gradient = map(torch.cat, zip(*alone, strict=True))
        return _agree(logits, own_logits, ROUNDING, torch.inf) and _agree(gradient, own_gradient, GRADIENT_ROUNDING, 2)

    @property
    def _probe_batch(self) -> Batch:
        rows = torch.arange(len(self.probe))
        return Batch(self.probe, torch.zeros_like(rows, device=self.device), keys=rows)

    def _forward(self, pixels: Tensor, passes: int = 1) -> Tensor:
        output = repeated(self.model, pixels, passes)
        if isinstance(output, Tensor) and not output.is_floating_point():  # such as one-hot answers
            output = output.float()
        return output.clamp_min(torch.finfo(output.dtype).tiny).log() if self._gives_probabilities else output

    def _backward(self, chunk: Batch, loss: Loss, portions: Sequence[int]) -> tuple[Tensor, Tensor]:
        if not self.randomised:
            return self._differentiate(chunk, loss)
        answers, gradients = zip(*(self._differentiate(chunk, loss, some) for some in portions), strict=True)
        logits = torch.cat([each.unflatten(0, (len(chunk), -1)) for each in answers], dim=1)
        return logits.mean(dim=1), torch.stack(gradients).sum(dim=0) / sum(portions)

    @torch.enable_grad()
    def _differentiate(self, chunk: Batch, loss: Loss, passes: int = 1) -> tuple[Tensor, Tensor]:
        pixels = chunk.pixels.detach().requires_grad_()
        logits = self._forward(pixels, passes)
        total = loss(logits, chunk.labels.repeat_interleave(passes, dim=0)).sum()
        # A model that cuts the tape has a gradient of zero, which the checks then notice.
        (gradient,) = torch.autograd.grad(
            total if total.requires_grad else 0 * pixels.sum(), pixels, materialize_grads=True
        )
        return logits.detach(), gradient

    def seeded(self, key: int) -> AbstractContextManager[None]:
        return seeded(key, self.device)

    @torch.no_grad()
    def _answer(self, probe: Tensor, key: int) -> Tensor:
        with self.seeded(key):
            return self._forward(probe)

    def _observe(self, probe: Tensor, classes: int | None) -> tuple[bool, bool]:
        """Check the model's answers, and tell whether it is randomised and whether it gives probabilities."""
        first = self._answer(probe, key=0)
        if classes is None and isinstance(first, Tensor) and first.ndim == 2:
            classes = max(2, first.shape[1])
        if not isinstance(first, Tensor) or first.shape != (len(probe), classes):
            found = f"shape {tuple(first.shape)}" if isinstance(first, Tensor) else f"a {type(first).__name__}"
            raise InputError(
                f"The model must answer {len(probe)} samples with {classes or 'a row of'} logits each, not {found}."
            )
        if first.isnan().any():
            raise InputError("The model's output for clean test samples contains NaN.")
        rounding = ROUNDING * first.nan_to_num(posinf=0, neginf=0).abs().max()

        def differs(answer: Tensor, rows: slice = slice(None)) -> bool:
            return bool(((answer[rows] - first[rows]).nan_to_num().abs() > rounding).any())

        randomised = differs(self._answer(probe, key=1))
        other_mates = probe.clone()
        other_mates[1::2] = 1 - probe[1::2] / 2
        # Noise that torch's seed does not fix would pass for an effect of the mates.
        repeatable = not (randomised and differs(self._answer(probe, key=0)))
        if repeatable and differs(self._answer(other_mates, key=0), slice(0, None, 2)):
            raise InputError(
                "The model's answer for an image depends on the other images in its batch, so it has no score. "
                "Use batch-norm's running statistics, and take no mean, maximum or softmax across the batch."
            )
        return randomised, bool((first >= 0).all() and ((first.sum(dim=1) - 1).abs() < 1e-4).all())

    def _time(self) -> float:
        probe = self._probe_batch
        if self.randomised and not (self.batch_size > 1 and self._can_batch()):
            probe = probe[:1]
        seconds = []
        for _ in range(2):  # the first pass may still be choosing kernels
            started = time.perf_counter()
            self.logits(probe).cpu()
            seconds.append(time.perf_counter() - started)
        return min(seconds) / len(probe)
