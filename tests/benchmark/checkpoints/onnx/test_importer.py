import json

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch

from lcabench.benchmark.checkpoints.onnx.files import find_companion, is_onnx
from lcabench.benchmark.checkpoints.onnx.importer import import_onnx
from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.tracks import DIGITS
from tests.onnx_graphs import PIXELS, TOY, answers, classifier, graph, imported, logits_and_gradient, network, normal

LINEAR = answers(classifier())


def run(result, pixels=PIXELS):
    return network(result)(torch.from_numpy(pixels)).numpy()


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["vnncomp_resnet2b.onnx", "marabou_small_nhwc.onnx"])
def test_public_files_get_their_recorded_counts(name, shared, cifar10):
    manifest = json.loads((shared / "checkpoints" / "manifest.json").read_text())
    entry = next(entry for entry in manifest["files"] if entry["file"] == name)
    result = import_onnx(shared / "checkpoints" / name, None, cifar10)
    mean, std = (np.float32(entry[key]).reshape(3, 1, 1) for key in ("mean", "std"))

    predictions = run(result, (cifar10.pixels(slice(1000)) - mean) / std).argmax(axis=1)

    assert (predictions == cifar10.labels[:1000]).sum() == entry["measured_correct_first_1000"]
    assert result.normalisation is None


def test_content_decides_what_is_onnx(shared, tmp_path):
    for path in (shared / "checkpoints").iterdir():
        assert is_onnx(path) == (path.suffix == ".onnx")
    for content in (b"", b"\x08", b"<!doctype html>", (0x120708).to_bytes(8, "little") + b"{}"):
        (tmp_path / "model.onnx").write_bytes(content)
        assert not is_onnx(tmp_path / "model.onnx")


@pytest.mark.parametrize("batch", ["N", 1, 2, 5, 64])
def test_any_declared_batch_size_runs_on_any_other(batch, tmp_path):
    size = -1 if batch == "N" else batch
    model = classifier("h = Reshape(x, to)", inputs=f"float[{batch},4,9,8] x", to=[size, 288])
    result = imported(model, tmp_path)
    assert result.description.batch == 1
    for count in (0, 1, 7):
        assert_close(run(result, PIXELS[:count]), LINEAR[:count])


def test_a_batch_size_that_cannot_be_rewritten_is_padded(tmp_path):
    body = "a, b, c = Split<axis=0, num_outputs=3>(x)\n h = Concat<axis=0>(a, b, c)"
    result = imported(classifier(body, inputs="float[3,4,9,8] x"), tmp_path)
    found, expected = (logits_and_gradient(network(one), PIXELS) for one in (result, imported(classifier(), tmp_path)))
    assert result.description.batch == 3
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("body", ["h = Reshape(x, one_row)", "h = Squeeze(x)"])
def test_a_free_batch_size_that_does_not_hold_for_every_size(body, tmp_path):
    result = imported(classifier(body, inputs="float[N,4,9,8] x", one_row=[1, -1]), tmp_path)
    assert_close(run(result), LINEAR)


def test_channels_last(tmp_path):
    model = classifier(inputs="float[N,9,8,4] x")
    assert_close(run(imported(model, tmp_path)), answers(model, PIXELS.transpose(0, 2, 3, 1)))


@pytest.mark.parametrize("shape", [(64,), (8, 8), (8, 8, 1)])
def test_one_channel_may_be_flat(shape, tmp_path):
    digits = datasets.load(DIGITS)
    pixels = digits.pixels(slice(5))
    model = classifier(inputs=f"float[N,{','.join(map(str, shape))}] x", features=64)
    assert_close(run(imported(model, tmp_path, digits), pixels), answers(model, pixels.reshape(5, *shape)))


@pytest.mark.parametrize(("name", "dtype"), [("float16", np.float16), ("double", np.float64)])
def test_other_floats_run_as_float32(name, dtype, tmp_path):
    head = normal(288, 10).astype(dtype)
    model = classifier(inputs=f"{name}[1,4,9,8] x", outputs=f"{name}[1,10] y", head=head)
    expected = PIXELS.reshape(7, -1) @ head.astype(float)
    np.testing.assert_allclose(run(imported(model, tmp_path)), expected, atol=1e-4)


def test_a_file_from_the_newest_onnx_package(tmp_path):
    model = classifier()
    model.ir_version = onnx.IR_VERSION
    assert_close(run(imported(model, tmp_path)), LINEAR)


def test_names_that_look_alike_stay_apart(tmp_path):
    model = classifier("a = Mul(x, a_b)\n h = Add(a, second)", a_b=2.0, second=3.0)
    model.graph.initializer[-1].name = model.graph.node[1].input[1] = "a.b"
    assert_close(run(imported(model, tmp_path)), answers(model))


def test_tensors_can_be_stored(tmp_path):
    body = "t = Transpose(w)\n a = MatMul(x, w)\n b = MatMul(a, t)\n e = Expand(two, to)\n h = Mul(b, e)"
    result = imported(classifier(body, w=normal(8, 8), two=2.0, to=[9, 8]), tmp_path)
    torch.testing.assert_close(safetensors.torch.load(safetensors.torch.save(result.tensors)), result.tensors)


def test_weights_in_a_second_file(tmp_path):
    onnx.save(classifier(), tmp_path / "m.onnx", save_as_external_data=True, location="m.onnx.data")
    assert find_companion(tmp_path / "m.onnx") == tmp_path / "m.onnx.data"

    source, companion = (tmp_path / "m.onnx").rename(tmp_path / "checkpoint"), tmp_path / "companion"
    (tmp_path / "m.onnx.data").rename(companion)
    (tmp_path / "m.onnx.data").write_bytes(bytes(companion.stat().st_size))  # what the graph names is a decoy now
    assert find_companion(source) is None
    assert_close(run(import_onnx(source, companion, TOY)), LINEAR)


def test_a_stale_second_file_is_not_a_companion(tmp_path):
    onnx.save(classifier(), tmp_path / "m.onnx")
    (tmp_path / "m.onnx.data").write_bytes(b"old weights")
    assert find_companion(tmp_path / "m.onnx") is None


def test_the_logits_are_found_among_several_outputs(tmp_path):
    assert_close(run(imported(classifier(outputs="float[1,288] flat, float[1,10] y"), tmp_path)), LINEAR)
    model = classifier(tail="y = Neg(z)\n logits = Identity(z)", outputs="float[1,10] y, float[1,10] logits")
    assert_close(run(imported(model, tmp_path)), LINEAR)


def test_a_final_softmax_is_dropped(tmp_path):
    assert_close(run(imported(classifier(tail="y = Softmax(z)"), tmp_path)), LINEAR)


@pytest.mark.parametrize("step", ["r = Round(a)", "r = Floor(a)", "i = Cast<to=2>(a)\n r = Cast<to=1>(i)"])
def test_steps_keep_their_answers_and_have_zero_gradient(step, tmp_path):
    model = classifier(f"a = Mul(x, levels)\n {step}\n h = Div(r, levels)", levels=15.0)
    logits, gradient = logits_and_gradient(network(imported(model, tmp_path)), PIXELS)
    assert_close(logits, answers(model))
    assert not gradient.any()


def test_nan_gradients_do_not_stop_the_import(tmp_path):
    model = classifier("zero = Sub(x, x)\n root = Sqrt(zero)\n h = Add(x, root)")
    logits, gradient = logits_and_gradient(network(imported(model, tmp_path)), PIXELS)
    assert_close(logits, LINEAR)
    assert gradient.isnan().all()


@pytest.mark.parametrize("batch", ["N", 1, 3])
@pytest.mark.parametrize(
    ("noise", "mean", "std"),
    [
        ("RandomNormalLike<mean=1.0, scale=2.0, seed=3.0>(z)", 1, 2),
        ("RandomNormal<shape=[1,10]>()", 0, 1),
        ("Bernoulli(chance)", 0.2, 0.4),
        ("RandomUniformLike(z)", 0.5, 12**-0.5),
        ("RandomUniform<shape=[10], low=-1.0, high=5.0>()", 2, 3**0.5),
    ],
)
def test_noise_follows_torchs_generator(noise, mean, std, batch, tmp_path):
    model = classifier(tail=f"n = {noise}\n y = Add(z, n)", inputs=f"float[{batch},4,9,8] x", chance=[0.2] * 10)
    result, copies = imported(model, tmp_path), PIXELS[:1].repeat(1000, axis=0)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        first, second = run(result, copies), run(result, copies)
        torch.manual_seed(0)
        assert (run(result, copies) == first).all()
    assert (first != second).mean() > 0.25
    assert (first - LINEAR[0]).mean() == pytest.approx(mean, abs=0.04 * std)
    assert first.std(axis=0).mean() == pytest.approx(std, rel=0.04)


def per_channel(*values):
    return np.float32(values).reshape(4, 1, 1)


MEAN, STD = per_channel(0.49, 0.48, 0.46, 0.44), per_channel(0.2, 0.21, 0.22, 0.23)
STANDARDISE = "c = Sub(x, a)\n h = Div(c, b)"


@pytest.mark.parametrize(
    ("body", "tensors", "white"),
    [
        (STANDARDISE, {"a": MEAN, "b": STD}, 1),
        ("c = Mul(x, a)\n h = Sub(c, b)", {"a": 2.0, "b": 1.0}, 1),
        ("m = Mul(x, n)\n c = Sub(m, a)\n h = Div(c, b)", {"n": 255.0, "a": 255 * MEAN, "b": 255 * STD}, 1),
        (STANDARDISE, {"a": 255 * MEAN, "b": 255 * STD}, 255),
        ("h = Div(x, b)", {"b": 255.0}, 255),
        (STANDARDISE, {"a": 255 * MEAN[::-1], "b": 1.0}, None),  # BGR
        ("c = Mul(x, b)\n h = Add(c, a)", {"a": MEAN, "b": STD}, None),  # undoes a normalisation
        ("c = Sub(x, a)\n h = Add(c, x)", {"a": MEAN}, None),
        (STANDARDISE, {"a": 0.0, "b": 1.0}, None),
        ("h = Identity(x)", {}, None),
    ],
)
def test_the_input_scale_is_inferred_only_from_clear_evidence(body, tensors, white, tmp_path):
    found = imported(classifier(body, **tensors), tmp_path).normalisation
    assert (found and (found.mean, found.std, found.source)) == (white and ((0,) * 4, (1 / white,) * 4, "inferred"))


def test_own_normalisation_with_channels_last(tmp_path):
    model = classifier(STANDARDISE, inputs="float[N,9,8,4] x", a=MEAN.ravel(), b=STD.ravel())
    assert imported(model, tmp_path).normalisation.std == (1,) * 4


def test_logits_with_spare_axes(tmp_path):
    model = graph("y = Conv(x, w)", outputs="float[1,10,1,1] y", w=normal(10, 4, 9, 8) / 16)
    assert_close(run(imported(model, tmp_path)), answers(model).reshape(7, 10))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_on_a_gpu(tmp_path):
    module = network(imported(classifier("h = Resize(x, , by)", by=[1.0, 1, 2, 2], features=1152), tmp_path))
    expected = logits_and_gradient(module, PIXELS)
    found = logits_and_gradient(module.cuda(), torch.from_numpy(PIXELS).cuda())
    torch.testing.assert_close(found, expected, check_device=False)
