"""Faulty and hostile files each get a message that names the cause."""

import contextlib
import io
import json
import os
import pickle
import random
import re
import warnings
import zipfile

import pytest
import torch
from safetensors.torch import save, save_file

from lcabench import export_model
from lcabench.benchmark.checkpoints.formats import containers
from lcabench.benchmark.checkpoints.limits import MAX_FILE_BYTES, MAX_NESTING
from lcabench.benchmark.checkpoints.loading import convert
from lcabench.benchmark.checkpoints.settings import parse_settings
from lcabench.benchmark.data.tracks import DIGITS
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.network import Network
from lcabench.benchmark.models.presets import describe_resnet
from lcabench.benchmark.training.dictionary_files import read_dictionary
from tests.benchmark.checkpoints import authors


def saved(content, **options):
    torch.save(content, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


@pytest.fixture
def refusal(tmp_path, digits):
    """The message with which conversion refuses these bytes, or this object once saved."""

    def refuse(content):
        (tmp_path / "in").write_bytes(content if isinstance(content, bytes) else saved(content))
        with pytest.raises(InputError) as caught:
            convert(tmp_path / "in", tmp_path / "out", digits, {})
        assert not (tmp_path / "out").exists()
        return str(caught.value)

    return refuse


def for_digits(net):
    stem = next(module for module in net.modules() if isinstance(module, torch.nn.Conv2d))
    stem.weight.data = stem.weight.data[:, :1]
    return net.state_dict()


@pytest.mark.parametrize("make", [authors.ResNet, authors.PreActResNet, authors.DenseNet])
def test_every_missing_key_is_named(make, refusal):
    weights = for_digits(make())
    for key in weights:
        if not key.endswith("num_batches_tracked"):
            message = refusal(save({other: x.contiguous() for other, x in weights.items() if other != key}))
            assert re.match(rf"Missing from the file: .*{re.escape(key)}", message), key


def test_a_head_without_bias_is_taken_on_the_users_word(digits_net, opened):
    weights = {key: x for key, x in digits_net.state_dict().items() if key != "linear.bias"}
    assert opened(weights, "head.bias=no").backbone.head.linear.bias is None


@pytest.mark.parametrize(
    ("key", "shape"),
    [
        ("temperature", ()),
        ("extra.weight", (3,)),
        ("extra.weight", (3, 3)),
        ("extra.weight", (4, 4, 3, 3)),
        ("aux.weight", (10, 16)),
        ("layer1.0.alpha", (1,)),
        ("layer1.0.conv1.scale", (8,)),
        ("layer2.1.se.fc1.weight", (4, 16)),
        ("layer2.1.conv3.weight", (16, 16, 3, 3)),
        ("layer9.0.conv1.weight", (16, 16, 3, 3)),
        ("layer2.1.conv1.bias", (16,)),
    ],
)
def test_a_surplus_key_is_named(key, shape, digits_net, refusal):
    assert re.match(f"Surplus in the file: {key}", refusal(digits_net.state_dict() | {key: torch.ones(shape)}))


def test_wrong_classes_shapes_and_values_each_have_a_message(digits_net, refusal):
    weights = digits_net.state_dict()
    assert "has 100 classes" in refusal(authors.ResNet(channels=1, classes=100).state_dict())
    assert "3 channel(s)" in refusal(authors.ResNet().state_dict())
    assert "linear.weight has the shape (10, 25)" in refusal(weights | {"linear.weight": torch.ones(10, 25)})
    assert "NaN or infinite values, in bn1.bias" in refusal(weights | {"bn1.bias": torch.full((8,), torch.nan)})
    assert "negative variance" in refusal(weights | {"bn1.running_var": -torch.ones(8)})
    assert "not floating-point" in refusal(weights | {"conv1.weight": weights["conv1.weight"].to(torch.int8)})
    assert "sparse" in refusal(weights | {"linear.weight": weights["linear.weight"].to_sparse()})


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("dump", [saved, lambda x: saved(x, _use_new_zipfile_serialization=False), pickle.dumps])
def test_a_pickle_that_would_run_code_does_not(dump, digits_net, refusal, tmp_path):
    mark = tmp_path / "mark"
    for call in (Call(os.mkdir, str(mark)), Call(exec, f"open({str(mark)!r}, 'w')")):
        assert "run code" in refusal(dump({"state_dict": digits_net.state_dict(), "extra": call}))
    assert not mark.exists()


def test_a_function_of_another_package_is_never_called(digits_net, opened, tmp_path):
    mark = tmp_path / "mark"
    opened({"state_dict": digits_net.state_dict(), "extra": Call(torch.save, 1, str(mark))})
    assert not mark.exists()


def test_archives_that_hold_code_are_refused(refusal):
    module, scripted, exported = torch.nn.Linear(64, 10), io.BytesIO(), io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.jit.save(torch.jit.script(module), scripted)
        torch.export.save(torch.export.export(module, (torch.ones(1, 64),)), exported)
    assert re.search("TorchScript.*ONNX", refusal(scripted.getvalue()))
    assert re.search(r"\.pt2.*ONNX", refusal(exported.getvalue()))
    assert "whole pickled module" in refusal({"model": module, "epoch": 3})


def test_small_files_that_ask_for_much_memory_are_refused(digits_net, refusal):
    weights = digits_net.state_dict()
    with zipfile.ZipFile(bomb := io.BytesIO(saved(weights)), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data/999", bytes(50_000_000))
    assert "would unpack to" in refusal(bomb.getvalue())
    assert "declares 10,000,000,000,000" in refusal(weights | {"linear.weight": torch.ones(1).expand(10, 10**12)})
    assert "run code" in refusal({"state_dict": weights, "extra": Call(bytearray, 10**12)})
    assert "declares" in refusal(weights | {"linear.weight": Call(torch.FloatTensor, 10, 10**7)})
    shared = torch.ones(100, 1000)
    assert "more than the file holds" in refusal({f"{n}.weight": shared for n in range(1000)})
    header = json.dumps({"w": {"dtype": "F32", "shape": [10**12], "data_offsets": [0, 4 * 10**12]}}).encode()
    assert "damaged" in refusal(len(header).to_bytes(8, "little") + header)


def test_a_description_cannot_claim_more_than_its_file_holds(refusal):
    description = describe_resnet(DIGITS, (65_536,) * 8, (20,) * 8).model_dump(mode="json")
    content = save({"w": torch.ones(1)}, {"lcabench": json.dumps({"description": description})})
    assert refusal(content).startswith("Missing from the file")
    assert "description in this file is not valid" in refusal(save({}, {"lcabench": "[" * 100_000}))


def test_nesting_is_followed_up_to_its_limit(digits_net, opened, refusal):
    nested, repeated = digits_net.state_dict(), []
    for _ in range(MAX_NESTING):
        nested, repeated = {"in": nested}, [repeated] * 100
    assert opened(nested).card.architecture == "ResNet-14 (8/16/24)"
    assert f"within {MAX_NESTING} levels" in refusal({"in": nested})
    assert "no state_dict" in refusal(repeated)


def test_a_file_over_the_size_limit_is_not_read(opened, tmp_path):
    with (tmp_path / "large").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="over the limit of 2 GiB"):
        opened(tmp_path / "large")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"\n<!DOCTYPE html>", "web page"),
        (b"hello", "not a checkpoint"),
        (saved({"a": 1})[:-30], "cut short"),
        (saved({"a": 1}, pickle_protocol=4), "pickle_protocol"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_common_mistake_is_named(content, message, refusal):
    assert message in refusal(content)


def test_one_flipped_bit_in_a_zip_is_noticed(digits_net, refusal):
    content = bytearray(saved(digits_net.state_dict()))
    content[content.index(digits_net.linear.weight.detach().numpy().tobytes())] ^= 1
    assert "checksum" in refusal(bytes(content))


@pytest.mark.parametrize("container", ["zip", "legacy", "safetensors", "described"])
def test_mutated_bytes_are_read_or_refused(container, digits_net, digits, tmp_path):
    path, chance = tmp_path / "in", random.Random(container)
    if container == "described":
        export_model(Network(describe_resnet(DIGITS, (4, 8), (1, 1))), path)
    elif container == "safetensors":
        save_file(digits_net.state_dict(), path)
    else:
        torch.save(digits_net.state_dict(), path, _use_new_zipfile_serialization=container == "zip")
    original, refused = path.read_bytes(), 0
    for _ in range(100):
        content = bytearray(original)
        for _ in range(chance.choice([1, 1, 5])):
            at = chance.choice([1, 1, -1]) * chance.randrange(4000)  # the structure is at both ends
            content[at] = chance.choice([chance.randrange(256), *b"0129"])
        path.write_bytes(content)
        try:
            convert(path, tmp_path / "out", digits, {})
        except InputError:
            refused += 1
    assert refused > 30


def test_mutated_state_dicts_are_inspected_or_refused(digits_net, opened):
    chance = random.Random(0)
    changes = [
        lambda key, x: (key, x[..., None]),
        lambda key, x: (key, x.flatten()[:0]),
        lambda key, x: (key, x[..., :1] if x.ndim else -x),
        lambda key, x: (key, x * 0),
        lambda key, x: (key, x * 1e30),
        lambda key, x: (key, x.bool()),
        lambda key, x: (key.replace("1", "7"), x),
        lambda key, x: (key.replace("conv", "shortcut"), x),
        lambda key, x: (key.partition(".")[2], x),
        lambda key, x: (key + "s", x),
    ]
    for _ in range(40):
        weights = digits_net.state_dict()
        key, change = chance.choice(list(weights)), chance.choice(changes)
        for other in [other for other in weights if other.startswith(key[: chance.choice([None, None, 8])])]:
            weights.update([change(other, weights.pop(other))])
        with contextlib.suppress(InputError):
            assert opened(weights)(torch.rand(2, 1, 8, 8)).shape == (2, 10)


def test_settings_are_read_as_people_type_them():
    typed = ["Mean = (0.5, 0.4, 0.3)", "lca_standardise=Sample", "claimed-accuracy=91.5%", " "]
    assert parse_settings(typed) == {"mean": "0.5,0.4,0.3", "lca.standardize": "sample", "claimed_accuracy": "91.5"}


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("lca.lamda=1", "Did you mean lca.lambda"),
        ("std=0", "takes values"),
        ("mean=1,1,1", "3 values for 1 channel"),
        ("lca.lambda=1", "does not apply"),
        ("strides=1,2", "3 stages"),
    ],
)
def test_a_setting_that_does_not_fit_is_refused(setting, message, digits_net, opened):
    with pytest.raises(InputError, match=message):
        opened(digits_net.state_dict(), setting)


def test_a_newer_format_is_refused_by_name_and_an_unmarked_one_is_the_first(refusal, opened, tmp_path):
    network = Network(describe_resnet(DIGITS, (4, 8), (1, 1)))
    header = json.loads(containers.read(export_model(network, tmp_path / "model")).metadata["lcabench"])
    assert header.pop("version") == 1
    save_file(network.state_dict(), tmp_path / "unmarked", {"lcabench": json.dumps(header)})
    assert opened(tmp_path / "unmarked").card == opened(tmp_path / "model").card

    newer = json.dumps({"version": 2, "description": "of another shape"})
    assert "model file has format version 2" in refusal(save(network.state_dict(), {"lcabench": newer}))
    save_file({"weight": torch.ones(1)}, tmp_path / "dictionary", {"lcabench.dictionary": newer})
    with pytest.raises(InputError, match="dictionary file has format version 2"):
        read_dictionary(tmp_path / "dictionary", (1,))


def test_another_kind_of_file_is_named_with_the_lines_that_work(refusal, opened, tmp_path):
    transformer = {"cls_token": torch.ones(1, 1, 8), "head.weight": torch.ones(10, 8)}
    hidden = torch.nn.Sequential(authors.conv(1, 4), torch.nn.BatchNorm2d(4), torch.nn.Linear(256, 32))
    assert re.search("seems to be a transformer.*load_state_dict.*export_model", refusal(transformer), re.DOTALL)
    assert "hidden linear layers" in refusal(hidden.append(torch.nn.Linear(32, 10)).state_dict())
    with zipfile.ZipFile(keras := io.BytesIO(), "w") as archive:
        archive.writestr("model.weights.h5", "")
    assert re.search("Keras.*format='onnx'", refusal(keras.getvalue()))
    with pytest.raises(InputError, match="is a folder"):
        opened(tmp_path)
