"""The layers' options and refusals, and the dense form against autograd."""

import pytest
import torch
import torch.nn.functional as F

from lcabench.benchmark.errors import InputError
from lcabench.benchmark.lca.dictionary import update_dictionary
from lcabench.benchmark.lca.layers import LCAConv2d

GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=GPU)]
SOLVERS = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["sparse", "dense"])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def small_layer(**options):
    return LCAConv2d(2, 12, **{"kernel_size": 5, "lambda_": 0.2, "tau": 10, "iterations": 30} | options)


def with_lateral_weights(layer, images):
    """LCA as the paper states it, for unit stride: features inhibit each other through their overlaps."""
    weight, reach = layer.weight, layer.kernel_size[0] - 1
    overlaps = F.conv2d(weight, weight, padding=reach)
    overlaps = overlaps * (1 - F.pad(torch.eye(len(weight))[..., None, None], [reach] * 4)).to(weight)
    drive = F.conv2d(images, weight, padding=reach // 2)
    potential = torch.zeros_like(drive)
    for _ in range(layer.iterations - 1):
        inhibition = F.conv2d((potential - layer.lambda_).relu(), overlaps, padding=reach)
        potential = potential + (drive - potential - inhibition) / layer.tau
    return (potential - layer.lambda_).relu()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("iterations", [3, 9, 10, 30])
def test_gradients_of_the_input_and_a_trainable_dictionary_match_autograd(iterations, device):
    layer = small_layer(stride=1, iterations=iterations, standardize="none").to(device, torch.float64).requires_grad_()
    images = torch.randn(2, 2, 7, 6, dtype=torch.float64, device=device, requires_grad=True)
    ours, expected = layer(images), with_lateral_weights(layer, images)
    cotangent, inputs = torch.randn_like(ours), (images, layer.weight)

    assert expected.any()
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(code, inputs, cotangent) for code in (ours, expected)))


@GPU
def test_a_gpu_agrees_with_the_cpu_over_overlapping_calls():
    layer, batches = small_layer(), [torch.rand(count, 2, 9, 9, requires_grad=True) for count in (3, 1, 3)]
    answers = []
    for device in ("cpu", "cuda"):
        codes = [layer.to(device)(batch.to(device)).cpu() for batch in batches]
        answers.append([*codes, *torch.autograd.grad(sum(code.square().sum() for code in codes), batches)])
    torch.testing.assert_close(*answers, rtol=1e-3, atol=1e-3)


@SOLVERS
@pytest.mark.parametrize("iterations", [12, 600], ids=["growing", "overflowed"])
def test_a_tau_at_which_the_steps_diverge_is_refused(iterations, dtype):
    layer = small_layer(stride=1, tau=1, nonnegative=False, iterations=iterations)
    with pytest.raises(InputError, match=r"diverge at tau=1\. Raise tau"):
        layer(torch.rand(2, 2, 12, 12, dtype=dtype))


@SOLVERS
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_a_sample_that_is_not_finite_spoils_only_its_own_code(poison, dtype):
    layer, images = small_layer(standardize="none"), torch.randn(3, 2, 8, 8, dtype=dtype)
    expected = layer(images)
    images[1, 0, 3, 3] = poison
    code = layer(images)
    assert code[1].isnan().all()
    torch.testing.assert_close(code[[0, 2]], expected[[0, 2]])


@SOLVERS
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_a_dictionary_that_is_not_finite_is_refused(poison, dtype):
    layer = small_layer()
    layer.weight[3, 0, 0, 0] = poison
    with pytest.raises(InputError, match="dictionary holds NaN or infinite"):
        layer(torch.rand(1, 2, 8, 8, dtype=dtype))


def test_a_dictionary_of_another_shape_is_refused():
    layer = small_layer()
    layer.weight.data = torch.rand(12, 3, 5, 5)
    with pytest.raises(InputError, match="does not fit"):
        layer(torch.rand(1, 2, 8, 8))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tau": 0.5}, "tau must be"),
        ({"lambda_": -1}, "lambda must be"),
        ({"iterations": 0}, "iterations must be"),
        ({"kernel_size": 4}, "needs an odd kernel"),
        ({"stride": (1, 2, 2)}, "one each for height, width"),
        ({"threshold": "firm"}, "one of soft, hard"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        small_layer(**options)


@SOLVERS
def test_flat_images_and_empty_batches_have_empty_codes(dtype):
    for count in (2, 0):
        images = torch.full((count, 2, 9, 8), 0.3, dtype=dtype, requires_grad=True)
        code = small_layer()(images)
        code.sum().backward()
        assert torch.equal(code, torch.zeros(count, 12, 5, 4, dtype=dtype))
        assert not images.grad.any()


def test_memory_layout_and_autograd_mode_change_nothing():
    layer, images = small_layer(standardize="none"), torch.randn(2, 2, 9, 8)
    expected = layer(images)
    layer.to(memory_format=torch.channels_last)
    with torch.inference_mode(), torch.autocast("cpu"):
        assert torch.equal(layer(images.contiguous(memory_format=torch.channels_last)), expected)


def test_learning_finds_the_features_that_made_the_images():
    truth = F.normalize(torch.randn(4, 36)).view(4, 1, 6, 6)
    layer = LCAConv2d(1, 8, 6, stride=6, lambda_=0.3, tau=5, iterations=40, standardize="none", padding="valid")
    for _ in range(60):
        causes = F.one_hot(torch.randint(4, (8, 3, 3)), 4).permute(0, 3, 1, 2) * 3.0
        update_dictionary(layer, F.conv_transpose2d(causes, truth, stride=6), rate=0.3)
    assert (truth.flatten(1) @ layer.weight.flatten(1).T).amax(dim=1).min() > 0.95
