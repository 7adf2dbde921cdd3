"""What an LCANet's first layer has learned, and what it makes of a few images or clips."""

import base64
import math

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.lca.dense import synthesise
from lcabench.benchmark.lca.layers import LCAConv
from lcabench.benchmark.models.network import Network
from lcabench.benchmark.results.document import LcaReport
from lcabench.benchmark.results.pictures import png, png_base64

MEASURED_IMAGES = 32
MEASURED_VALUES = 600_000  # four clips, which cost far more than 32 small images
SHOWN_IMAGES = 8
SHOWN_FEATURES = 512


@torch.no_grad()
def report_on_lca(model: Network, dataset: Dataset) -> LcaReport | None:
    if not isinstance(layer := model.frontend, LCAConv):
        return None
    count = min(MEASURED_IMAGES, max(1, MEASURED_VALUES // dataset.images[0].size), len(dataset))
    rows = np.arange(count) * (len(dataset) // count if dataset.track.edition else 1)  # files are sorted by class
    images = model.normalize(torch.from_numpy(dataset.pixels(rows)).to(layer.weight.device))
    canvas = layer.canvas(images)
    code = layer.encode(canvas)
    crop = [-max(edge, 0) for edge in layer.edges(images.shape[2:])]
    inputs, rebuilt = F.pad(canvas, crop), F.pad(synthesise(code, layer.weight, layer.stride), crop)
    shown = [each[:SHOWN_IMAGES] for each in (inputs, rebuilt)]
    if dataset.track.video:  # a clip's first and middle frames
        shown = [_side_by_side(each[:, :, [0, each.shape[2] // 2]]) for each in shown]
    scale, columns = _reach(shown[0]), len(shown[0])
    return LcaReport(
        sparsity=float((code == 0).float().mean()),
        reconstruction_error=float((inputs - rebuilt).norm() / inputs.norm().clamp_min(1e-12)),
        dictionary=base64.b64encode(feature_sheet(layer.weight)).decode(),
        inputs=png_base64(_sheet(shown[0] / scale, columns)),
        reconstructions=png_base64(_sheet(shown[1] / scale, columns)),
    )


def feature_sheet(weight: Tensor, zoom: int = 1) -> bytes:
    """A PNG of a dictionary, with each feature at full contrast. A feature for clips is a strip of its frames."""
    features = weight[:SHOWN_FEATURES].repeat_interleave(zoom, -1).repeat_interleave(zoom, -2)
    frames = features.shape[2] if features.ndim == 5 else 1
    features = _side_by_side(features) if features.ndim == 5 else features
    return png(_sheet(features / _reach(features), columns=math.ceil(math.sqrt(2 * len(features) / frames))))


def _side_by_side(clips: Tensor) -> Tensor:
    return clips.movedim(2, 3).flatten(3)


def _reach(tiles: Tensor) -> Tensor:
    return tiles.abs().amax(dim=(1, 2, 3), keepdim=True).clamp_min(1e-12)


def _sheet(tiles: Tensor, columns: int) -> NDArray[np.float32]:
    """Tiles with values from -1 to 1, in rows, on white."""
    framed = F.pad((tiles + 1) / 2, (0, 1, 0, 1, 0, 0, 0, -len(tiles) % columns), value=1)
    grid: Tensor = framed.unflatten(0, (-1, columns)).permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)
    return grid[:, :-1, :-1].cpu().numpy()
