"""Holding torch to float32, whatever the calling program has allowed it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Switch off autocast, and TF32 and bfloat16 in convolutions and products. GPUs convolve in TF32 by default.

    The older `allow_tf32` flags cannot serve: reading them fails once a program has used `fp32_precision`.
    """
    backends: Any = torch.backends
    cpu, gpu = (backends.mkldnn.conv, backends.mkldnn.matmul), (backends.cudnn.conv, backends.cuda.matmul)
    with ExitStack() as undo, torch.autocast(device.type, enabled=False):
        for operation in gpu if device.type == "cuda" else cpu:
            undo.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
            operation.fp32_precision = "ieee"
        yield
