"""Right settings or a question, and never a wrong function."""

from contextlib import suppress

import pytest
import torch
import torch.nn.functional as F

from lcabench.benchmark.errors import InputError
from tests.benchmark.checkpoints import authors
from tests.benchmark.checkpoints.authors import DATASET, IMAGENET, KUANGLIU, RAW


@pytest.mark.slow
@pytest.mark.parametrize("constants", [RAW, KUANGLIU])
def test_a_network_trained_against_pgd_gets_its_constants(constants, cifar10, opened):
    source = authors.PreActResNet(widths=(12, 16))
    authors.train(source, cifar10, constants, steps=40, batch=32, radius=8 / 255, settle=20)
    authors.assert_same_function(opened(source.state_dict(), dataset=cifar10), source, constants, cifar10)


@pytest.mark.parametrize("steps", [2, 10, 25])
def test_a_briefly_trained_network_gets_its_constants_or_a_question(steps, cifar10, opened):
    source = authors.train(authors.ResNet(), cifar10, DATASET, steps, batch=32)
    with suppress(InputError):
        assert opened(source.state_dict(), dataset=cifar10).card.std == DATASET[1]
    network = opened(source.state_dict(), f"mean={DATASET[0]}", f"std={DATASET[1]}", dataset=cifar10)
    authors.assert_same_function(network, source, DATASET, cifar10)


def test_an_authors_own_constants_are_asked_for(cifar10, opened):
    source = authors.calibrated(authors.ResNet(), cifar10, ((0.45,) * 3, (0.3,) * 3))
    with pytest.raises(InputError, match="Set mean and std"):
        opened(source.state_dict(), dataset=cifar10)
    assert opened(source.state_dict(), "mean=0.45", "std=0.3", dataset=cifar10).card.warnings == []


def test_a_new_network_is_asked_for_its_constants(opened):
    with pytest.raises(InputError, match=r"statistics do not tell\. Set mean and std"):
        opened(authors.ResNet(channels=1).state_dict())


def test_half_of_other_constants_is_not_completed(digits_net, opened):
    with pytest.raises(InputError, match="Set std as well"):
        opened(digits_net.state_dict(), "mean=0.5")


def test_the_same_keys_without_shortcuts_are_refused(cifar10, opened):
    source = authors.ResNet(keyless="both")
    for block in (block for stage in source.stages for block in stage):
        block.forward = lambda x, b=block: F.relu(b.bn2(b.conv2(F.relu(b.bn1(b.conv1(x))))))
    weights = authors.calibrated(source, cifar10, IMAGENET).state_dict()
    weights |= {key: torch.tensor(50_000) for key in weights if key.endswith("tracked")}
    with pytest.raises(InputError, match=r"No known settings reproduce.*ONNX"):
        opened(weights, dataset=cifar10)


def test_a_resized_input_does_not_pass_for_another_stride(cifar10, opened):
    source = authors.ResNet()
    source.register_forward_pre_hook(lambda _, x: F.interpolate(x[0], 64, mode="bilinear"))
    weights = authors.calibrated(source, cifar10, IMAGENET, batches=2).state_dict()
    weights |= {key: torch.tensor(50_000) for key in weights if key.endswith("tracked")}
    with pytest.raises(InputError, match=r"(enlarges|resizes) its input"):
        opened(weights, f"mean={IMAGENET[0]}", f"std={IMAGENET[1]}", dataset=cifar10)


def test_a_network_for_bgr_images_is_refused(cifar10, opened):
    source = authors.ResNet(widths=(32,), depth=1)
    source.register_forward_pre_hook(lambda _, x: x[0].flip(1))
    with pytest.raises(InputError, match="BGR"):
        opened(authors.calibrated(source, cifar10, RAW, batches=8).state_dict(), "mean=0", "std=1", dataset=cifar10)


def test_a_wrong_declaration_wins_with_a_warning(digits_net, opened):
    network = opened(digits_net.state_dict(), "activation=swish")
    assert authors.values(network)["activation"] == "silu"
    assert network.card.warnings == ["The batch-norm statistics suggest activation=relu, not silu as declared."]


def test_the_card_is_the_same_each_time(digits_net, opened):
    first = opened(digits_net.state_dict()).card
    torch.manual_seed(1)
    state = torch.get_rng_state()
    assert opened(digits_net.state_dict()).card == first
    assert torch.get_rng_state().equal(state)
