"""A frozen LCA layer's codes for a training set, computed once."""

import hashlib

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.data.files import replacing
from lcabench.benchmark.models.network import Network
from lcabench.benchmark.runtime.home import cache_folder
from lcabench.benchmark.runtime.progress import progress_bar
from lcabench.benchmark.training.loop import TrainingRun

PART_VALUES = 1_536_000  # of pixels: 500 CIFAR-10 images


class Codes:
    """Codes are nine tenths zeros, so they are kept sparse. Each part is a file, named by all that it depends on."""

    @torch.no_grad()
    def __init__(self, model: Network, dataset: Dataset, run: TrainingRun) -> None:
        def encode(rows: slice) -> Tensor:
            return model.features(torch.from_numpy(dataset.pixels(rows)).to(run.device)).cpu()

        size, parts = max(1, PART_VALUES // dataset.images[0].size), []
        layer = hashlib.sha256(model.description.model_dump_json(include={"mean", "std", "frontend"}).encode())
        layer.update(run.device.type.encode() + model.get_parameter("frontend.weight").cpu().numpy().tobytes())
        with progress_bar(f"Coding the training set for {run.title}") as report:
            for start in range(0, len(dataset), size):
                name = hashlib.sha256(layer.digest() + dataset.images[start : start + size].tobytes()).hexdigest()
                if not (path := cache_folder() / "training" / "codes" / f"{name[:32]}.npz").exists():
                    part = sparse.csr_array(encode(slice(start, start + size)).flatten(1).numpy())
                    with replacing(path) as draft:
                        sparse.save_npz(draft, part, compressed=False)
                    report(min(start + size, len(dataset)), len(dataset))
                parts.append(sparse.load_npz(path))
        self._table, self._shape = sparse.vstack(parts, "csr"), encode(slice(1)).shape[1:]

    def __getitem__(self, rows: NDArray[np.int64]) -> Tensor:
        return torch.from_numpy(self._table[rows].toarray()).view(-1, *self._shape)
