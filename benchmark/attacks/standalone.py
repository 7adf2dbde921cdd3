"""`lcabench.attack`: the worst-case attack, for a caller's own module and tensors."""

from math import isfinite
from numbers import Real
from zlib import crc32

import torch
from torch import Tensor, nn

from lcabench.benchmark.attacks.borrowing import borrowed, device_of
from lcabench.benchmark.attacks.classifier import Batch, Classifier
from lcabench.benchmark.attacks.norms import NORMS, Budget
from lcabench.benchmark.attacks.worst_case import CLEAR_WIN, worst_case
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.runtime.draws import draw_key

LEAST_PROBES = 2  # to tell whether a sample's answer depends on its batch
COARSE_TYPES = (torch.bfloat16, torch.float16)
COARSE_CLEAR_WIN = 0.05  # of the logits' range, to outlast the rounding of those types
SHARES = (0.9, 0.95, 0.97, 0.98, 0.99, 0.995, 1)  # of an L2 change, of which the largest that fits is kept


def attack(model: nn.Module, pixels: Tensor, labels: Tensor, norm: str = "linf", radius: float = 8 / 255) -> Tensor:
    """Images within `radius` of `pixels`, misclassified wherever the attack found such an image.

    `model` maps [0, 1] pixels to logits. It runs on its own device, in evaluation mode, and is left as it was.
    The result has the shape, type and device of `pixels`.
    """
    budget = _budget(norm, radius)
    _check(model, pixels, labels)
    if not len(pixels):
        return pixels.detach().clone()
    home = device_of(model) or pixels.device
    coarse = any(tensor.dtype in COARSE_TYPES for tensor in (pixels, *model.parameters()))
    with borrowed(model, str(home) if home.type == "cuda" else "cpu") as device:
        start = pixels.detach().to(device, torch.float32, copy=True)
        batch = Batch(start, labels.to(device, torch.int64, copy=True), _keys(start))
        classifier = _classifier(model, start, device)
        classes = classifier.logits(batch[:1]).shape[1]
        if not ((batch.labels >= 0) & (batch.labels < classes)).all():
            raise InputError(f"The model tells {classes} classes apart, so the labels must be from 0 to {classes - 1}.")
        found = worst_case(classifier, batch, budget, clear_win=COARSE_CLEAR_WIN if coarse else CLEAR_WIN).pixels
        if pixels.dtype != found.dtype:
            found = _in_type_of(pixels.detach().to(device), found, budget)
        return found.to(pixels.device)


def _budget(norm: str, radius: float) -> Budget:
    if not isinstance(norm, str) or norm.lower() not in NORMS:
        raise InputError(f"The norm must be 'linf' or 'l2', not {norm!r}.")
    if isinstance(radius, Tensor) and radius.numel() == 1:
        radius = radius.item()
    if isinstance(radius, bool) or not isinstance(radius, Real) or not isfinite(radius) or radius < 0:
        raise InputError(f"The radius must be one number, zero or more, not {radius!r}.")
    if norm.lower() == "linf" and radius > 1:
        raise InputError(f"An L∞ radius of {radius} is more than the whole range of a pixel. Try {radius} / 255.")
    return Budget(norm.lower(), float(radius))


def _check(model: nn.Module, pixels: Tensor, labels: Tensor) -> None:
    if not isinstance(model, nn.Module):
        raise InputError(f"attack takes an nn.Module, not {type(model).__name__}. load_model reads one from a file.")
    for name, value in (("pixels", pixels), ("labels", labels)):
        if not isinstance(value, Tensor):
            raise InputError(f"The {name} must be a tensor, not {type(value).__name__}. torch.as_tensor makes one.")
    if pixels.ndim not in (4, 5) or 0 in pixels.shape[1:]:
        raise InputError(
            f"The pixels must be a batch of images (N, C, H, W) or of clips (N, C, T, H, W), not {tuple(pixels.shape)}."
        )
    if not pixels.is_floating_point():
        raise InputError(f"The pixels must be floats from 0 to 1, not {pixels.dtype}. Divide 8-bit values by 255.")
    if not ((pixels >= 0) & (pixels <= 1)).all():
        raise InputError(
            f"The pixels must be from 0 to 1, and these are from {pixels.min():.7g} to {pixels.max():.7g}. "
            "Put any normalisation inside the model."
        )
    if labels.shape != (len(pixels),):
        raise InputError(f"The labels must be {len(pixels)} class numbers in a row, not shape {tuple(labels.shape)}.")
    if len(labels) and (labels.is_floating_point() or labels.is_complex()):
        raise InputError(f"The labels must be integers, not {labels.dtype}.")


def _keys(pixels: Tensor) -> Tensor:
    """From each sample's own values, so that its draws are the same in any batch."""
    return torch.tensor([draw_key(crc32(sample.tobytes())) for sample in pixels.cpu().numpy()])


def _classifier(model: nn.Module, pixels: Tensor, device: torch.device) -> Classifier:
    examples = pixels if len(pixels) >= LEAST_PROBES else torch.cat([pixels, 1 - pixels])
    try:
        return Classifier(model, examples, device)
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError):
            raise
        raise InputError(f"The model cannot take float32 pixels of shape {tuple(pixels.shape)}: {error}") from error


def _in_type_of(pixels: Tensor, found: Tensor, budget: Budget) -> Tensor:
    """The images, rounded so that the budget holds in that type too."""
    norm, exact = NORMS[budget.norm], pixels.double()
    wanted = norm.project(found.double(), exact, budget.radius).where(found != pixels.float(), exact)
    nearest = wanted.to(pixels.dtype)
    images = nearest.where((nearest - exact).abs() <= (wanted - exact).abs(), nearest.nextafter(pixels))
    for share in SHARES if budget.norm == "l2" else ():  # rounding every pixel inward would waste much of its length
        rounded = exact.lerp(wanted, share).to(pixels.dtype)
        images = rounded.where(norm.length(rounded - exact) <= budget.radius, images)
    return images
