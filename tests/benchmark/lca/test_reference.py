"""The layers against codes and gradients that lcapt computed."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open

from lcabench.benchmark.lca.layers import LCAConv2d, LCAConv3d

KEPT = Path(__file__).parent / "lcapt" / "outputs.safetensors"
KEPT_CASES = ["image", "image_signed_valid", "image_hard", "clip", "clip_unpadded_in_time"]
PARTS = ("input", "weight", "code", "cotangent", "gradient")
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
DEVICES = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=GPU)])


@DEVICES
@pytest.mark.parametrize("case", KEPT_CASES)
def test_small_cases_match_lcapt(case, device):
    with safe_open(KEPT, "pt") as file:
        assert sorted(file.metadata()) == sorted(KEPT_CASES)
        assert_matches([file.get_tensor(f"{case}/{part}") for part in PARTS], json.loads(file.metadata()[case]), device)


@DEVICES
@pytest.mark.parametrize("case", CASES)
def test_code_and_gradient_match_lcapt(shared, case, device):
    settings = json.loads((shared / "expected" / "lca.json").read_text())
    assert sorted(settings) == sorted(CASES)
    with np.load(shared / "expected" / "lca.npz") as arrays:
        assert_matches([torch.from_numpy(arrays[f"{case}/{part}"]) for part in PARTS], settings[case], device)


def assert_matches(tensors, options, device):
    images, weight, code, cotangent, gradient = (tensor.to(device) for tensor in tensors)
    if weight.ndim == 4:
        options.pop("pad_time", None)
    kind = LCAConv2d if weight.ndim == 4 else LCAConv3d
    layer = kind(weight.shape[1], len(weight), weight.shape[2:], **options).to(device)
    layer.load_state_dict({"weights": weight, "forward_pass": torch.tensor(1)})

    ours = layer(images.requires_grad_())
    ours.backward(cotangent.float())

    assert (ours - code).abs().max() <= 2e-4 * code.abs().max()
    assert (images.grad - gradient).norm() <= 1e-2 * gradient.norm()
