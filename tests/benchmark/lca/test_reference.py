"""The layers against codes and gradients that lcapt computed."""

import json

import numpy as np
import pytest
import torch

from lcabench.benchmark.lca.layers import LCAConv2d, LCAConv3d

CASES = [
    "paper",
    "lambda_0.1",
    "lambda_1",
    "noisy_per_channel",
    "stride_1_oblong",
    "not_unit_norm",
    "video",
    "signed",
    "valid_even_kernel",
    "hard",
    "video_no_time_pad",
]
GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=GPU)])
@pytest.mark.parametrize("case", CASES)
def test_code_and_gradient_match_lcapt(shared, case, device):
    settings = json.loads((shared / "expected" / "lca.json").read_text())
    assert sorted(settings) == sorted(CASES)
    with np.load(shared / "expected" / "lca.npz") as arrays:
        images, weight, code, cotangent, gradient = (
            torch.from_numpy(arrays[f"{case}/{name}"]).to(device)
            for name in ("input", "weight", "code", "cotangent", "gradient")
        )
    options = settings[case]
    if weight.ndim == 4:
        del options["pad_time"]
    kind = LCAConv2d if weight.ndim == 4 else LCAConv3d
    layer = kind(weight.shape[1], len(weight), weight.shape[2:], **options).to(device)
    layer.load_state_dict({"weights": weight, "forward_pass": torch.tensor(1)})

    ours = layer(images.requires_grad_())
    ours.backward(cotangent.float())

    assert (ours - code).abs().max() <= 2e-4 * code.abs().max()
    assert (images.grad - gradient).norm() <= 1e-2 * gradient.norm()
