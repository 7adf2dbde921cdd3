"""(2+1)D convolutions, whose three layers take the place of one."""

from dataclasses import dataclass

from lcabench.benchmark.checkpoints.state_dicts.layers import SavedLayer
from lcabench.benchmark.models.description import Conv

# How the paths of the spatial convolution, the batch-norm and the temporal convolution end.
ENDINGS = (
    *((f"conv{n}_s", f"bn{n}_s", f"conv{n}_t") for n in (1, 2)),  # 3D-ResNets-PyTorch
    (".0", ".1", ".3"),  # torchvision
    ("_space", "_norm", "_time"),  # ours
)


@dataclass(frozen=True, eq=False)
class Factored(SavedLayer):
    """Its `tensors` are the temporal convolution's."""

    space: SavedLayer
    norm: SavedLayer
    time: SavedLayer

    @property
    def reads(self) -> int:
        return self.space.reads

    @property
    def kernel(self) -> int:
        return self.space.kernel

    @property
    def parts(self) -> list[SavedLayer]:
        return [self.space, self.norm, self.time]

    def as_conv(self, channels: int) -> Conv:
        return Conv(**super().as_conv(channels).model_dump(), inner=self.space.width)


def joined(layers: list[SavedLayer]) -> list[SavedLayer]:
    """The layers, with each such trio as one."""
    by_path, replaced = {layer.path: layer for layer in layers}, dict[SavedLayer, SavedLayer | None]()
    for space in layers:
        for first, *others in ENDINGS:
            root = space.path.removesuffix(first)
            norm, time = (by_path.get(root + ending) for ending in others)
            if root != space.path and norm and time and _are_factors(space, norm, time):
                path = root if first == ".0" else space.path
                replaced |= {space: Factored(path, "conv", time.tensors, space, norm, time), norm: None, time: None}
    return [kept for layer in layers if (kept := replaced.get(layer, layer))]


def _are_factors(space: SavedLayer, norm: SavedLayer, time: SavedLayer) -> bool:
    return (
        (space.kind, norm.kind, time.kind) == ("conv", "norm", "conv")
        and space.tensors.keys() == time.tensors.keys()
        and space.weight.ndim == 5
        and (space.frames, time.kernel) == (1, 1)
    )
