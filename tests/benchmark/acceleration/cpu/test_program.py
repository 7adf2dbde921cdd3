import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from lcabench.benchmark.acceleration.cpu import layers, program
from lcabench.benchmark.acceleration.cpu.layers import Layer
from lcabench.benchmark.acceleration.cpu.program import Program
from lcabench.benchmark.acceleration.cpu.steps import DEPTHWISE, DIRECT, WINOGRAD
from lcabench.benchmark.runtime.native.simd import LANES

channels = st.sampled_from([1, 3, 5, 16, 17, 32, 40, 64])
sides = st.tuples(st.integers(1, 14), st.integers(1, 14))


def with_gradient(function, x, cotangent=None):
    x = x.detach().requires_grad_()
    y = function(x)
    if cotangent is None:
        cotangent = torch.randn(y.shape[1:], generator=torch.Generator().manual_seed(0)).to(y).expand_as(y)
    return y.detach(), torch.autograd.grad(y, x, cotangent)[0]


def assert_matches(ours, exact, x, tolerance=5e-6):
    """`exact` runs in float64."""
    for found, expected in zip(with_gradient(ours, x), with_gradient(exact, x.double()), strict=True):
        assert found.shape == expected.shape
        assert (found - expected).abs().max() <= tolerance * expected.abs().max() + 1e-7


def check_convolution(shape, weight, stride, padding, groups=1, samples=3, channels_last=False):
    bias, (top, left, bottom, right) = torch.randn(len(weight)), padding
    ours = Program(layers.convolve(Layer(shape), weight, bias, stride, padding, groups), None, channels_last)

    def exact(x):
        return F.conv2d(F.pad(x, (left, right, top, bottom)), weight.double(), bias.double(), stride, groups=groups)

    x = torch.randn(samples, *shape)
    assert_matches(ours, exact, x.contiguous(memory_format=torch.channels_last) if channels_last else x)
    return ours


def residual_network(width=24, side=9):
    """A program with every kind of step, and the same network in torch."""
    torch.manual_seed(0)
    stem, first, second = (torch.randn(width, inputs, 3, 3) / (3 * inputs**0.5) for inputs in (3, width, width))
    scale, shift, head = torch.randn(width), torch.randn(width), torch.randn(10, width * (side // 4) ** 2)
    same = None, (1, 1), (1, 1, 1, 1)
    x = layers.share(layers.relu(layers.convolve(Layer((3, side, side)), stem, *same)))
    y = layers.convolve(layers.relu(layers.convolve(layers.rescale(x, scale, shift), first, *same)), second, *same)
    y = layers.average(layers.relu(layers.add(y, x)), (4, 4), (4, 4))

    def exact(x):
        def conv(x, weight):
            return F.conv2d(x, weight.to(x), padding=1)

        x = conv(x, stem).relu()
        y = conv(conv(x * scale.view(-1, 1, 1) + shift.view(-1, 1, 1), first).relu(), second)
        return F.avg_pool2d((y + x).relu(), 4).flatten(1) @ head.to(x).T

    return Program(layers.linear(layers.flatten(y), head, None), exact), exact


@settings(max_examples=60)
@given(channels, channels, sides, st.tuples(*[st.integers(0, 2)] * 4), st.integers(1, 11), st.booleans())
def test_a_3x3_convolution_and_its_gradient_match_torch(inputs, outputs, sides, padding, samples, channels_last):
    torch.manual_seed(0)
    shape = (inputs, sides[0] + 2, sides[1] + 2)
    check_convolution(shape, torch.randn(outputs, inputs, 3, 3), (1, 1), padding, 1, samples, channels_last)


@settings(max_examples=60)
@given(channels, channels, sides, st.data())
def test_any_kernel_and_stride_match_torch(inputs, outputs, sides, data):
    torch.manual_seed(0)
    padding = data.draw(st.tuples(*[st.integers(0, 3)] * 4))
    kernel = [data.draw(st.integers(1, min(7, sides[axis] + padding[axis] + padding[axis + 2]))) for axis in (0, 1)]
    stride = data.draw(st.tuples(st.integers(1, 3), st.integers(1, 3)))
    groups = data.draw(st.sampled_from([1, inputs]))
    weight = torch.randn(outputs, inputs, *kernel) if groups == 1 else torch.randn(inputs, 1, *kernel)
    check_convolution((inputs, *sides), weight, stride, padding, groups, data.draw(st.integers(1, 11)))


@pytest.mark.parametrize(("width", "side"), [(16, 32), (64, 8), (160, 7)])
def test_the_usual_layers_use_winograd_and_stay_accurate(width, side):
    torch.manual_seed(0)
    ours = check_convolution((width, side, side), torch.randn(width, width, 3, 3), (1, 1), (1, 1, 1, 1), samples=11)
    assert ours.forward.steps[:, 0].tolist() == ours.backward.steps[:, 0].tolist() == [WINOGRAD]


def test_fused_layers_match_torch():
    ours, exact = residual_network()
    assert set(ours.forward.steps[:, 0]) == {DIRECT, DEPTHWISE, WINOGRAD}
    assert_matches(ours, exact, torch.randn(5, 3, 9, 9))


@pytest.mark.parametrize("threads", [1, 3])
def test_a_sample_has_the_same_bits_in_any_batch_and_on_any_threads(threads, monkeypatch, request):
    ours, _ = residual_network()
    x = torch.randn(45, 3, 9, 9)
    alone = [torch.cat(parts) for parts in zip(*(with_gradient(ours, each) for each in x.split(1)), strict=True)]
    monkeypatch.setattr(program, "THREAD_PRODUCTS", 1)
    before = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(before))
    torch.set_num_threads(threads)
    for rows in (torch.randperm(45), torch.arange(7)):
        for found, expected in zip(with_gradient(ours, x[rows]), alone, strict=True):
            assert found.equal(expected[rows])


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_a_bad_value_stays_in_its_sample_and_its_call(poison):
    ours, _ = residual_network()
    x, cotangent = torch.randn(5, 3, 9, 9), torch.randn(5, 10)
    expected = with_gradient(ours, x, cotangent)
    bad_x, bad_cotangent = x.clone(), cotangent.clone()
    bad_x[2, 1, 4, 4] = bad_cotangent[2, 0] = poison
    for found, clean in zip(with_gradient(ours, bad_x, bad_cotangent), expected, strict=True):
        assert not found[2].isfinite().all()
        assert found[[0, 1, 3, 4]].equal(clean[[0, 1, 3, 4]])
    assert all(map(torch.equal, with_gradient(ours, x, cotangent), expected))


def test_gradients_can_be_taken_late_twice_and_of_themselves():
    ours, exact = residual_network()
    x = torch.randn(2, 3, 9, 9, requires_grad=True)
    total = ours(x).square().sum()
    with_gradient(ours, torch.randn(2, 3, 9, 9))
    first, second = (torch.autograd.grad(total, x, retain_graph=True)[0] for _ in range(2))
    assert first.equal(second)

    def slope(function):
        return lambda x: torch.autograd.grad(function(x).square().sum(), x, create_graph=True)[0]

    assert (first - slope(exact)(x)).abs().max() < 1e-5 * first.abs().max()
    assert_matches(slope(ours), slope(exact), x)


def test_other_inputs_still_get_their_answer():
    ours, exact = residual_network()
    wide = torch.randn(4, 3, 9, 18)
    for x in (wide[..., ::2], wide[:1, :, :, :9].expand(3, -1, -1, -1), wide[..., :10], wide[..., :9].double()):
        torch.testing.assert_close(ours(x), exact(x), atol=1e-4, rtol=0)
    assert ours(torch.empty(0, 3, 9, 9)).shape == (0, 10)


@pytest.mark.parametrize(("lanes", "features"), [(8, "+avx,+avx2,+fma"), (4, "")])
@pytest.mark.slow
def test_narrower_vectors_give_the_same_answers(lanes, features, tmp_path, request):
    """The code is written once for any width, so a host runs the narrower ones that it has too."""
    script = f"""
from lcabench.benchmark.runtime.native.simd import LANES
from tests.benchmark.acceleration.cpu import test_program
assert LANES == {min(lanes, LANES)}
test_program.test_fused_layers_match_torch()
test_program.test_the_usual_layers_use_winograd_and_stay_accurate(160, 7)
"""
    features = features if lanes <= LANES else ""
    narrow = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=os.environ | narrow, cwd=request.config.rootpath, check=True)
