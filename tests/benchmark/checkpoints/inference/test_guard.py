"""A reading that the labels or the statistics speak against is a question, which a setting answers."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.transforms import Normalize

from lcabench import export_model, load_model
from lcabench.benchmark.checkpoints.inference.labels import hint_for
from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.data.tracks import DIGITS
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.pretrained.examples import EXAMPLES
from tests.benchmark.checkpoints import authors

CPU = torch.device("cpu")
RAW, AS_THEY_ARE = ((0.0,), (1.0,)), ("mean=0", "std=1")


def small():
    return authors.ResNet(widths=(8, 16), depth=2, channels=1)


def trained(net, steps=120, **options):
    return authors.train(net, datasets.load(DIGITS, "train"), RAW, steps, augment=False, **options)


def with_outputs(net, order):
    net = copy.deepcopy(net)
    net.linear.load_state_dict({key: tensor[order] for key, tensor in net.linear.state_dict().items()})
    return net


@pytest.mark.parametrize("order", [[3, 7, 0, 1, 9, 8, 2, 4, 6, 5], [0, 1, 2, 5, 4, 3, 6, 7, 8, 9]])
def test_another_class_order_is_asked_about(order, digits_net, digits, opened):
    weights, names = with_outputs(digits_net, order).state_dict(), ",".join(map(str, order))
    with pytest.raises(InputError, match=f"another order of the classes, perhaps {names}. Set classes"):
        opened(weights)
    authors.assert_same_function(opened(weights, f"classes={names}"), digits_net, RAW, digits)


def test_a_public_file_with_another_class_order(shared, cifar10, opened):
    with pytest.raises(InputError, match="perhaps horse,frog,deer,truck,cat,ship,airplane,bird,dog,automobile"):
        opened(shared / "more-checkpoints" / "other_class_order.pth", dataset=cifar10)


def test_class_folders_that_a_model_orders_as_numbers():
    names, labels = tuple(sorted(map(str, range(12)))), np.arange(120) % 12
    images = np.array([int(names[label]) for label in labels], np.uint8).reshape(-1, 1, 1, 1).repeat(8, 2).repeat(8, 3)
    dataset = Dataset(replace(DIGITS, classes=names), images, labels)
    unit = dataset.pixels([1]).max()

    def reads_the_number(pixels):
        return F.one_hot((pixels[:, 0, 0, 0] / unit).round().long(), 12).float()

    assert "perhaps 0,1,2,3,4,5,6,7,8,9,10,11" in hint_for(reads_the_number, dataset, CPU)


def test_a_model_at_chance_is_taken_once_its_accuracy_is_claimed(digits_net, opened):
    weights = digits_net.state_dict() | {"linear.bias": 1000 * torch.eye(10)[3]}
    with pytest.raises(InputError, match=r"near chance.*claimed_accuracy"):
        opened(weights)
    assert opened(weights, "claimed_accuracy=10").card.warnings == []


def test_a_loose_fit_is_a_question(digits_net, opened):
    net = copy.deepcopy(digits_net).requires_grad_(False)
    for norm in [x for stage in net.stages for x in stage.modules() if isinstance(x, nn.BatchNorm2d)]:
        # The statistics move, and the scale and shift make up for it.
        norm.running_var *= 1.2**2
        norm.weight *= 1.2
        norm.running_mean += 0.17 * norm.running_var.sqrt()
        norm.bias += 0.17 * norm.weight
    weights = net.state_dict()
    with pytest.raises(InputError, match=r"only loosely.*claimed_accuracy"):
        opened(weights, "activation=relu")
    assert "only loosely" in opened(weights, "activation=relu", "claimed_accuracy=88").card.warnings[-1]


def rewired(block, before, after):
    def forward(x):
        total = before(block.bn2(block.conv2(F.relu(block.bn1(block.conv1(x)))))) + block.shortcut(x)
        return after(total)

    block.forward = forward


def test_a_last_block_without_its_relu_is_asked_about(digits, opened):
    source = authors.ResNet(widths=(16, 32), channels=1)
    rewired(source.layer2[-1], nn.Identity(), nn.Identity())
    weights = trained(source, steps=300).state_dict()
    with pytest.raises(InputError, match=r"Set head\.activation=false"):
        opened(weights)
    assert_same_logits(opened(weights, "head.activation=false"), source, digits)


@pytest.mark.parametrize(
    ("place", "before", "after"),
    [("before_sum", F.relu, nn.Identity()), ("both", F.relu, F.relu), ("none", nn.Identity(), nn.Identity())],
)
def test_the_place_of_each_blocks_relu_is_inferred(place, before, after, digits, opened):
    source = small()
    for block in (*source.layer1, *source.layer2):
        rewired(block, before, after)
    network = opened(trained(source).state_dict())
    assert authors.values(network)["block.activation"] == place
    assert_same_logits(network, source, digits)


def assert_same_logits(network, source, dataset):
    pixels = torch.from_numpy(dataset.pixels(range(16)))
    torch.testing.assert_close(network(pixels), source(pixels), atol=1e-4, rtol=0)


def enlarging(net, side):
    net.register_forward_pre_hook(lambda _, x: F.interpolate(x[0], side, mode="bilinear"))
    return net


def test_a_declared_resize_gives_the_sources_function_and_survives_an_export(digits, opened, tmp_path):
    source = trained(enlarging(small(), 16), steps=110, batch=32)
    with pytest.raises(InputError, match=r"(?i)set resize"):
        opened(source.state_dict(), *AS_THEY_ARE)
    network = load_model(export_model(opened(source.state_dict(), "resize=16", *AS_THEY_ARE), tmp_path / "model"))
    authors.assert_same_function(network, source, RAW, digits)


def test_the_labels_show_a_resize_that_the_statistics_were_not_asked_about(opened):
    source = authors.ResNet(widths=(4, 12, 24, 32), depth=1, channels=1, pool=True)
    source.conv1 = authors.conv(1, 4, kernel=7, stride=2)
    weights = trained(enlarging(source, 224), steps=100, batch=12).state_dict()
    usual = ("stem.stride=2", "stem.pool=max3", "strides=1,2,2,2", "claimed_accuracy=15")
    with pytest.raises(InputError, match="enlarged to 224 pixels"):
        opened(weights, *usual, *AS_THEY_ARE)


def test_an_average_that_is_kept_as_a_list_is_offered(digits_net, opened):
    average = [1.01 * weight.detach() for weight in digits_net.parameters()]
    content = {"model": digits_net.state_dict(), "ema": {"decay": 0.99, "shadow_params": average}}
    assert "set network to ema.shadow_params" in opened(content).card.warnings[0]
    torch.testing.assert_close(opened(content, "network=ema.shadow_params").backbone.head.linear.bias, average[-1])


@pytest.fixture(scope="module")
def for_normalised_input():
    return authors.train(small(), datasets.load(DIGITS, "train"), (DIGITS.mean, DIGITS.std), 120, augment=False)


def test_a_module_gets_a_hint_only_if_it_needs_one(for_normalised_input, digits_net, digits):
    state = torch.get_rng_state()
    assert "normalisation of its training" in hint_for(for_normalised_input, digits, CPU)
    assert hint_for(nn.Sequential(Normalize(DIGITS.mean, DIGITS.std), for_normalised_input), digits, CPU) is None
    assert hint_for(lambda pixels: torch.randn(len(pixels), 10), digits, CPU) is None
    assert torch.get_rng_state().equal(state)
    assert "another order" in hint_for(with_outputs(digits_net, [1, 0, *range(2, 10)]), digits, CPU)


def test_an_export_that_forgot_its_normalisation_is_asked_about(for_normalised_input, digits, opened, tmp_path):
    path = export_model(for_normalised_input, tmp_path / "model.onnx", track="digits")
    with pytest.raises(InputError, match="Set mean and std"):
        opened(path)
    network = opened(path, f"mean={DIGITS.mean[0]}", f"std={DIGITS.std[0]}")
    assert_same_logits(network, nn.Sequential(Normalize(DIGITS.mean, DIGITS.std), for_normalised_input), digits)


def test_the_new_settings_stay_out_of_a_description_that_lacks_them():
    text = load_model(EXAMPLES["digits-resnet"].path).description.model_dump_json()
    assert not any(field in text for field in ("resize", "block_activation", "head_activation"))
