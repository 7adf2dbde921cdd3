"""LCA beside lcapt: `python -m tests.speed.lca`. Needs lcapt importable and `lcabench data add cifar10`."""

import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from copy import deepcopy
from functools import partial
from multiprocessing import get_context

import psutil
import torch

from lcabench.benchmark import lca
from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.tracks import CIFAR10
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.lca.dictionary import update_dictionary
from lcabench.benchmark.lca.layers import LCAConv2d, LCAConv3d
from tests.speed.harness import Case, Run, fastest, report

BATCH = 48
PEER_BATCHES = (1, 2, 4, 8, 16)  # larger ones are no faster, and with a gradient need gigabytes


def cases():
    torch.manual_seed(0)
    lca.prepare()
    pixels = torch.from_numpy(datasets.load(CIFAR10).pixels(slice(None)))
    unseen, lessons = pixels[:5000], pixels[5000:]
    for lambda_ in (1.0, 0.25, 0.5):
        batches = (lessons[torch.randint(len(lessons), (8,))] for _ in range(100))
        layer = learned(LCAConv2d(3, 128, lambda_=lambda_, standardize="sample"), batches)
        layer.lambda_ = 0.5
        images = clean_noisy_and_attacked(layer, unseen)
        yield image_case(f"LCA, dictionary learned at lambda {lambda_}", layer, images, gradient=False, goal=150)
        memory = f"{extra_memory(layer, images) / len(images) / 1e6:.1f} MB per image"
        yield image_case("  with gradient", layer, images, gradient=True, goal=120, note=memory)
    for title, variant, batch in [("lambda 0.1", altered(layer, lambda_=0.1), BATCH), ("batch of one", layer, 1)]:
        yield image_case(f"LCA, {title}", variant, images, gradient=False, goal=50, batch=batch)
        yield image_case("  with gradient", variant, images, gradient=True, goal=50, batch=batch)
    yield image_case("LCA, random dictionary", LCAConv2d(3, 128, standardize="sample"), images, gradient=False)
    yield video_case(unseen, lessons)


def image_case(title, layer, images, *, gradient, goal=None, batch=BATCH, note=""):
    def lcapt_runs():
        sizes = {best_batch(layer, images, gradient)} if batch > 1 else {1}
        if gradient and batch > 1:
            sizes.add(4)  # a short trial hides what a large batch's history costs in memory
        for size in sizes:
            theirs = images[: max(size, 3)]
            call = partial(apply, as_lcapt(layer), theirs, gradient, size)
            yield Run(call, len(theirs), f"batch {size}", agrees=agree)

    ours = Run(partial(apply, layer, images, gradient, batch), len(images))
    return Case(title, ours, {"lcapt": lcapt_runs}, goal, note)


def best_batch(layer, images, gradient):
    """lcapt's fastest batch size, judged on a few iterations. Its time does not depend on the data."""
    peer = as_lcapt(altered(layer, iterations=10))
    return min(PEER_BATCHES, key=lambda size: fastest(partial(apply, peer, images[:size], gradient, size))[0] / size)


def video_case(unseen, lessons):
    layer = LCAConv3d(3, 256, (5, 9, 9), (1, 2, 2), tau=250, standardize="sample")
    layer = learned(layer, (panning_clip(lessons, frames=5, side=20) for _ in range(60)))
    clip = panning_clip(unseen, frames=12, side=64)

    def lcapt_runs():
        # In so few iterations no unit would reach the paper's lambda, and the codes compared would be empty.
        short, shorter = (altered(layer, lambda_=0.05, iterations=count) for count in (4, 2))
        yield Run(
            partial(apply, as_lcapt(short), clip, True, 1),
            items=(short.iterations - shorter.iterations) / layer.iterations,
            label="extrapolated",
            overhead=partial(apply, as_lcapt(shorter), clip, True, 1),
            agrees=lambda _, theirs: agree(apply(short, clip, True, 1), theirs),
        )

    ours, memory = Run(partial(apply, layer, clip, True, 1)), f"{extra_memory(layer, clip) / 1e9:.2f} GB"
    return Case("LCA, one video clip with gradient", ours, {"lcapt": lcapt_runs}, goal=500, note=memory)


def apply(layer, inputs, gradient, batch):
    """The codes, and if asked the input gradients of their sum of squares."""
    answers = []
    for part in inputs.split(batch):
        part = part.detach().requires_grad_(gradient)
        code = layer(part)
        answers.append((code.detach(), *(torch.autograd.grad(code, part, code.detach()) if gradient else ())))
    return [torch.cat(parts) for parts in zip(*answers, strict=True)]


def agree(ours, theirs):
    code, *gradients = (mine[: len(other)] - other for mine, other in zip(ours, theirs, strict=True))
    codes_agree = code.abs().max() < 2e-4 * theirs[0].abs().max()
    return bool(codes_agree) and all(error.norm() < 1e-2 * theirs[1].norm() for error in gradients)


def as_lcapt(layer):
    from lcapt.lca import LCAConv2D, LCAConv3D

    kind = LCAConv2D if isinstance(layer, LCAConv2d) else LCAConv3D
    with tempfile.TemporaryDirectory() as folder:
        settings = layer.kernel_size, layer.stride, layer.lambda_, layer.tau
        peer = kind(layer.out_channels, layer.in_channels, folder, *settings, lca_iters=layer.iterations)
    peer.assign_weight_values(layer.weight.view(peer.weights.shape), normalize=False)
    return peer.requires_grad_(False)


def altered(layer, **settings):
    layer = deepcopy(layer)
    vars(layer).update(settings)
    return layer


def learned(layer, batches):
    for batch in batches:
        update_dictionary(layer, batch, rate=0.1)
    return layer


def clean_noisy_and_attacked(layer, pixels):
    """A third of each, interleaved. The attack is PGD at 8/255, driving the code away from the clean one."""
    clean, noisy, start = pixels[:BATCH].chunk(3)
    noisy = (noisy + 0.08 * torch.randn_like(noisy)).clamp(0, 1)
    radius, original = 8 / 255, layer(start)
    attacked = start + radius * (2 * torch.rand_like(start) - 1)
    for _ in range(10):
        (slope,) = torch.autograd.grad((layer(attacked.requires_grad_()) - original).square().sum(), attacked)
        attacked = (attacked.detach() + radius / 4 * slope.sign()).clamp(start - radius, start + radius).clamp(0, 1)
    return torch.stack([clean, noisy, attacked], dim=1).flatten(0, 1)


def panning_clip(pixels, frames, side):
    """A camera's drift across a wall of nine images."""
    tiles = pixels[torch.randint(len(pixels), (3, 3))]
    wall = tiles.permute(2, 0, 3, 1, 4).reshape(3, 96, 96)
    top, left = torch.randint(frames, 96 - side - frames, (2,))
    down, right = torch.randint(-1, 2, (2,))
    shots = [wall[:, top + t * down :, left + t * right :][:, :side, :side] for t in range(frames)]
    return torch.stack(shots, dim=1)[None]


def extra_memory(layer, inputs):
    """The most bytes that a pass with gradient adds to a fresh process, which has no freed memory to reuse."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_watch_memory, layer, inputs).result()


def _watch_memory(layer, inputs):
    apply(altered(layer, iterations=2), inputs[:1, ..., :16, :16], True, 1)  # loads the code
    process = psutil.Process()
    before = peak = process.memory_info().rss
    with ThreadPoolExecutor(1) as thread:
        job = thread.submit(apply, layer, inputs, True, len(inputs))
        while not job.done():
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.002)
        job.result()
    return peak - before


if __name__ == "__main__":
    try:
        sys.exit(report(cases()))
    except InputError as error:
        sys.exit(str(error))
