import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.overrides import TorchFunctionMode
from torchvision.models import MobileNetV2
from torchvision.models.resnet import BasicBlock

from lcabench.benchmark.acceleration.optimise import optimised, runs_in_flat_memory
from lcabench.benchmark.data.tracks import CIFAR10
from lcabench.benchmark.models.description import LCAFrontend
from lcabench.benchmark.models.network import Network
from lcabench.benchmark.models.presets import describe_resnet
from tests import onnx_graphs
from tests.onnx_graphs import logits_and_gradient, normal

PROBE, UNSEEN = torch.rand(9, 3, 32, 32, generator=torch.Generator().manual_seed(0)).split([4, 5])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Calls(TorchFunctionMode):
    """The names of the torch functions that a forward pass calls."""

    def __init__(self, model, pixels=UNSEEN):
        super().__init__()
        self.names = []
        with self:
            model(pixels)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.names.append(function.__name__)
        return function(*args, **kwargs or {})


def trained(model):
    """With batch-norm that does something."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            for values in (module.running_var, module.weight.data):
                values.uniform_(0.5, 1.5)
            for values in (module.running_mean, module.bias.data):
                values.normal_(std=0.2)
    return model.eval()


def checked(model, probe=PROBE, unseen=UNSEEN):
    """The optimised copy, once it has matched the model on images that it was not probed with."""
    faster = optimised(model, probe)
    assert faster is not model
    (logits, gradient), (expected, slope) = (logits_and_gradient(each, unseen) for each in (faster, model))
    assert (logits - expected).abs().max() <= 1e-5 * expected.abs().max()
    # Rounding flips a ReLU now and then, which changes that sample's gradient by more than rounding.
    errors = (gradient - slope).flatten(1).norm(dim=1) / slope.flatten(1).norm(dim=1)
    assert errors.median() < 1e-4
    assert errors.max() < 5e-2
    return faster


def resnet(frontend=None, keyless=False, **changes):
    description = describe_resnet(CIFAR10, (16, 32), (1, 2), frontend)
    if keyless:
        bare = {"projection": None, "projection_norm": False}
        stages = description.backbone.stages
        changes["stages"] = tuple(tuple(block.model_copy(update=bare) for block in stage) for stage in stages)
    backbone = description.backbone.model_copy(update=changes)
    return trained(Network(description.model_copy(update={"backbone": backbone})))


class Own(nn.Module):
    """A caller's network, whose `forward` is the function given."""

    def __init__(self, forward):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU())
        self.conv, self.norm = nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16)
        self.head = nn.Linear(16 * 16 * 16, 10)
        self.middle = forward
        trained(self)

    def forward(self, pixels):
        return self.head(self.middle(self, self.stem(pixels)).flatten(1))


@settings(max_examples=12)
@given(
    keyless=st.booleans(),
    preactivation=st.booleans(),
    shortcut=st.sampled_from(["subsample", "average"]),
    shortcut_input=st.sampled_from(["activated", "raw"]),
    padding=st.sampled_from(["symmetric", "end"]),
    activation=st.sampled_from(["relu", "relu", "silu"]),
    stem_pool=st.sampled_from(["none", "max3"]),
    head_grid=st.integers(1, 3),
)
def test_every_kind_of_resnet_keeps_its_logits_and_gradients(**options):
    torch.manual_seed(0)
    model = resnet(**options, final_norm=options["preactivation"])
    assert Calls(checked(model)).names.count("conv2d") < Calls(model).names.count("conv2d")


def test_a_plain_resnet_becomes_one_program_and_is_left_as_it_was():
    model = resnet(keyless=True)
    before, calls = copy.deepcopy(model.state_dict()), Calls(model).names
    assert runs_in_flat_memory(checked(model))
    assert not runs_in_flat_memory(model)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert Calls(model).names == calls
    assert all(parameter.requires_grad for parameter in model.parameters())


def test_the_backbone_behind_an_lca_layer_is_accelerated():
    model = resnet(LCAFrontend(features=16, iterations=30, tau=20)).requires_grad_(False)
    assert "conv2d" not in Calls(checked(model)).names


def test_torchvision_models_keep_their_logits_and_gradients():
    blocks = nn.Conv2d(3, 32, 3, padding="same"), BasicBlock(32, 32), nn.MaxPool2d(8), nn.Flatten(), nn.Linear(512, 10)
    calls = Calls(checked(trained(nn.Sequential(*blocks)))).names
    assert (calls.count("conv2d"), calls.count("batch_norm")) == (1, 0)
    checked(trained(MobileNetV2(10, width_mult=0.5, inverted_residual_setting=[[1, 16, 1, 1], [6, 24, 2, 2]])))


def test_a_view_that_needs_the_default_layout_is_still_accelerated():
    model = Own(lambda self, x: self.norm(self.conv(x)).view(len(x), -1))
    assert Calls(checked(model)).names.count("conv2d") == 1


def test_a_branch_that_the_probe_never_takes_survives():
    model = Own(lambda self, x: self.norm(self.conv(x)) if len(x) <= len(PROBE) else self.conv(x[..., :8]).tile(2))
    checked(model)


def test_a_branch_on_the_callers_own_state_is_not_frozen():
    class Switched(Own):
        normalising = True

        def forward(self, pixels):
            x = self.conv(self.stem(pixels))
            return self.head((self.norm(x) if self.normalising else x).flatten(1))

    model = Switched(None)
    faster = checked(model)
    model.normalising = faster.normalising = False
    torch.testing.assert_close(faster(UNSEEN), model(UNSEEN), rtol=0, atol=1e-5)


def test_custom_gradients_and_cut_tapes_survive():
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, gradient: -gradient)

    def forward(self, x):
        with torch.no_grad():
            hidden = self.conv(x)
        return Reversed.apply(self.conv(x)) + hidden

    checked(Own(forward))


@pytest.mark.parametrize(
    "name", ["backbone.stage0.0.branch.conv0", "backbone.stage0.0.branch.norm0", "backbone.stage1"]
)
def test_hooks_still_run(name):
    model, seen = resnet(), []
    model.get_submodule(name).register_full_backward_hook(lambda _, gradients, __: (-3 * gradients[0],))
    checked(model)
    model = resnet()
    model.get_submodule(name).register_forward_hook(lambda *_: seen.append(name))
    faster = checked(model)
    seen.clear()
    faster(UNSEEN)
    assert seen == [name]


def test_a_relu_that_changes_its_callers_tensor_still_does():
    model = Own(lambda self, x: self.branch(y := self.conv(x)) + y)
    model.branch = nn.Sequential(nn.ReLU(inplace=True), nn.Conv2d(16, 16, 3, padding=1))
    checked(model)


def test_steps_remain_torch_calls():
    model = Own(lambda self, x: torch.sign(self.conv(torch.round(4 * x))) + x.floor())
    assert {"sign", "round", "floor"} <= set(Calls(optimised(model, PROBE)).names)


def test_a_randomised_model_keeps_drawing_the_same_noise():
    model = Own(lambda self, x: self.norm(self.conv(x + torch.randn_like(x))))
    faster = optimised(model, PROBE)
    assert Calls(faster).names.count("conv2d") == 1
    for seed in (1, 2):
        expected, found = (torch.manual_seed(seed) and each(UNSEEN) for each in (model, faster))
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-5)


def test_weights_that_the_model_itself_changes_are_not_frozen():
    def forward(self, x):
        self.conv.weight.data = torch.randn(self.conv.weight.shape) / 12
        return self.conv(x)

    model = Own(forward)
    assert optimised(model, PROBE) is model


def test_a_copy_that_answers_otherwise_is_dropped():
    model = Own(lambda self, x: self.norm(self.conv(x)) * (1 + ("forward" in vars(self.conv))))
    assert optimised(model, PROBE) is model


GRAPH_TENSORS = {
    "w0": normal(64, 4, 3, 3) / 6,
    "w1": normal(64, 64, 3, 3) / 24,
    "b": normal(64),
    "variance": 1 + normal(64) ** 2,
    "mean": normal(4, 1, 1),
    "dense": normal(10, 64) / 8,
    "offset": normal(10),
}
GRAPH = """
    centred = Sub(x, mean)
    c0 = Conv<pads = [1, 1, 1, 1]>(centred, w0, b)
    r0 = Relu(c0)
    c1 = Conv<pads = [0, 1, 2, 1]>(r0, w1)
    n1 = BatchNormalization(c1, variance, b, b, variance)
    r1 = {activation}(n1)
    sum = Add(r1, r0)
    p = AveragePool<kernel_shape = [3, 2], strides = [2, 2]>(sum)
    g = GlobalAveragePool(p)
    f = Flatten(g)
    y = Gemm<transB = 1, alpha = 0.5>(f, dense, offset)
"""


@pytest.mark.parametrize("activation", ["Relu", "Tanh"])
def test_onnx_graphs_are_accelerated_whole_or_in_part(activation, tmp_path):
    graph = onnx_graphs.graph(GRAPH.format(activation=activation), **GRAPH_TENSORS)
    model, pixels = onnx_graphs.network(onnx_graphs.imported(graph, tmp_path)), torch.from_numpy(onnx_graphs.PIXELS)
    faster = checked(model, pixels[:2], pixels[2:])
    assert runs_in_flat_memory(faster) == (activation == "Relu")
    assert Calls(faster, pixels).names.count("conv2d") == (0 if activation == "Relu" else 1)
    expected = onnx_graphs.answers(graph, onnx_graphs.PIXELS)
    torch.testing.assert_close(faster(pixels), torch.from_numpy(expected), rtol=0, atol=1e-5)
