import random

import numpy as np
import onnx
import pytest
import torch

from lcabench.benchmark.checkpoints.onnx.importer import import_onnx
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.graph_description import MAX_NODES
from lcabench.benchmark.models.operators import OPERATORS
from lcabench.benchmark.models.operators.table import Operator
from tests.onnx_graphs import PIXELS, TOY, classifier, graph, imported, network, normal

STATISTICS = {"g": np.ones(4, "f")}
BRANCH = "b () => (float[?,?,?,?] r) { r = Relu(x) }"
LOOP = "l (int64 i, bool c, float[?,?,?,?] v) => (bool d, float[?,?,?,?] w) { d = Identity(c)\n w = Relu(v) }"
REFUSALS = {
    "scores 100 classes, but Toy has 10": classifier(classes=100),
    "input shape is 1x3x224x224, but Toy needs Nx4x9x8": classifier(inputs="float[1,3,224,224] x"),
    "input shape is Nx288": classifier(inputs="float[N,288] x"),
    "'head' contain NaN": classifier(head=np.full((288, 10), np.nan, "f")),
    "NaN or infinity": classifier(head=np.full((288, 10), np.inf, "f")),
    "has 2 inputs": classifier(inputs="float[1,4,9,8] x, float[1] label"),
    "not floating-point": classifier("h = Cast<to=1>(x)", inputs="uint8[1,4,9,8] x"),
    "fixed at 5,000": classifier(inputs="float[5000,4,9,8] x"),
    "int64 values of shape": classifier(tail="y = ArgMax<axis=1>(z)", outputs="int64[1,1] y"),
    "Several outputs": classifier(tail="y = Neg(z)", outputs="float[1,10] y, float[1,10] z"),
    "does not depend on its input": graph("y = Identity(w)", w=normal(1, 10)),
    "opset 6": classifier(opset=6),
    "opset 999": classifier(opset=999),
    "contains a loop": classifier(f"h = Loop<body = {LOOP}>(n, , x)", n=10**9),
    "custom domain 'com.example'": classifier("h = com.example.Relu(x)"),
    "does not run: 'Det', 'NonZero'": classifier("a = NonZero(x)\n h = Det(x)"),
    "quantised": classifier("q = QuantizeLinear(x, s)\n h = DequantizeLinear(q, s)", s=0.1),
    "AveragePool node .* dilation is not supported": classifier(
        "h = AveragePool<kernel_shape=[2,2], dilations=[2,2]>(x)", opset=19
    ),
    "Relu node .* cannot be run": classifier("h = Relu<surprise=1>(x)"),
    "computes 'missing'": classifier("h = Add(x, missing)"),
    "computes 'h' before": classifier("a = Relu(h)\n h = Add(x, a)"),
    "If node takes a shape or a branch from the image": classifier(
        f"m = ReduceMean(x)\n c = Less(m, half)\n h = If<then_branch = {BRANCH}, else_branch = {BRANCH}>(c)", half=0.5
    ),
    "BatchNormalization is in training mode": classifier(
        "h, m, v = BatchNormalization<training_mode=1>(x, g, g, g, g)", **STATISTICS
    ),
    "Dropout is in training mode": classifier("h = Dropout(x, half, yes)", half=0.5, yes=True),
    "memory after ConstantOfShape": classifier("a = ConstantOfShape(to)\n h = Add(x, a)", to=[10**6, 10**6]),
    "Tile node makes more": classifier("h = Tile(x, to)", to=[1, 10**4, 10**4, 1]),
    "Pad node makes more": classifier("h = Pad(x, to)", to=[0, 0, 0, 0, 0, 0, 10**5, 10**5]),
    "memory after Range": classifier("h = Range(a, b, a)", a=1, b=10**12),
    "Resize node makes more": classifier("h = Resize(x, , by)", by=[1.0, 1, 1e4, 1e4]),
    "RandomNormal node makes more": classifier("h = RandomNormal<shape=[1000000,1000000]>()"),
    "memory after Add": classifier("a = ConstantOfShape(to)\n h = Add(a, a)", to=[2**13, 2**13]),
    "multiply-adds": classifier(
        "a = Expand(x, to)\n w = ConstantOfShape(kernel)\n h = Conv<pads=[99,99,99,99]>(a, w)",
        to=[16, 1, 1, 1],
        kernel=[64, 4, 99, 99],
    ),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_each_fault_gets_its_own_message(message, tmp_path):
    with pytest.raises(InputError, match=message):
        imported(REFUSALS[message], tmp_path)


@pytest.mark.parametrize("batch", ["N", 2, 8])
@pytest.mark.parametrize(
    "body",
    [
        "m = ReduceMean(x, first)\n h = Sub(x, m)",
        "h = Softmax<axis=0>(x)",
        "m = ReduceMean(x)\n a = Div(x, m)\n b = Mul(a, levels)\n h = Round(b)",  # small, and hidden among steps
    ],
)
def test_an_answer_that_depends_on_the_batch(body, batch, tmp_path):
    with pytest.raises(InputError, match="depends on the other images in its batch"):
        imported(classifier(body, inputs=f"float[{batch},4,9,8] x", first=[0], levels=255.0), tmp_path)


def test_an_answer_that_depends_on_the_batch_size(tmp_path):
    body = "n = Shape<end=1>(x)\n f = Cast<to=1>(n)\n h = Add(x, f)"
    with pytest.raises(InputError, match="does not give onnxruntime's answers"):
        imported(classifier(body, inputs="float[N,4,9,8] x"), tmp_path)


def test_a_faulty_conversion_is_caught(tmp_path, monkeypatch):
    monkeypatch.setitem(OPERATORS, "Tanh", Operator(lambda x: 1.002 * torch.tanh(x)))
    with pytest.raises(InputError, match="does not give onnxruntime's answers"):
        imported(classifier("h = Tanh(x)"), tmp_path)


def test_too_many_nodes(tmp_path):
    model = classifier()
    model.graph.node.extend([model.graph.node[0]] * MAX_NODES)
    with pytest.raises(InputError, match="more than 20,000 nodes"):
        imported(model, tmp_path)


@pytest.mark.parametrize(("dims", "message"), [([10**6, 10**6], "declares more than"), ([10**4, 10**4], "damaged")])
def test_a_small_file_that_declares_a_huge_tensor(dims, message, tmp_path):
    model = classifier()
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(InputError, match=message):
        imported(model, tmp_path)


def stored_at(location, model, tensor=None):
    tensor = tensor or model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    return model


@pytest.mark.parametrize("location", ["{folder}/weights", "../weights", "a/../../weights", "C:\\weights"])
@pytest.mark.parametrize("in_attribute", [False, True])
def test_paths_outside_the_folder(location, in_attribute, tmp_path):
    (tmp_path / "weights").write_bytes(normal(288, 10).tobytes())
    (upload := tmp_path / "upload").mkdir()
    model = classifier("c = Constant<value=float[1] {2.0}>()\n h = Mul(x, c)")
    tensor = model.graph.node[0].attribute[0].t if in_attribute else None
    with pytest.raises(InputError, match="outside its own folder"):
        imported(stored_at(location.format(folder=tmp_path), model, tensor), upload)


def test_a_named_file_is_not_opened_even_beside_the_graph(tmp_path):
    (tmp_path / "weights").write_bytes(normal(288, 10).tobytes())
    with pytest.raises(InputError, match="second file, 'weights'"):
        imported(stored_at("weights", classifier()), tmp_path)


@pytest.mark.parametrize("size", [0, 288 * 40 - 1, 288 * 80])
def test_the_wrong_second_file(size, tmp_path):
    (tmp_path / "checkpoint").write_bytes(stored_at("weights", classifier()).SerializeToString())
    (tmp_path / "companion").write_bytes(bytes(size))
    with pytest.raises(InputError, match="incomplete, or belongs to another graph"):
        import_onnx(tmp_path / "checkpoint", tmp_path / "companion", TOY)


def test_half_a_file(tmp_path):
    content = classifier().SerializeToString()
    (tmp_path / "checkpoint").write_bytes(content[: len(content) // 2])
    with pytest.raises(InputError, match="damaged or incomplete"):
        import_onnx(tmp_path / "checkpoint", None, TOY)


def mutants(count, seed=0):
    body = """c = Sub(x, half)\n a = Conv<strides=[2,2], pads=[0,0,1,1]>(c, w)\n r = LeakyRelu<alpha=0.1>(a)
        p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)\n q = Pad(p, pads)\n n = Shape<end=1>(q)
        to = Concat<axis=0>(n, rest)\n t = Transpose<perm=[0,2,3,1]>(q)\n h = Reshape(t, to)"""
    tensors = {"half": 0.5, "w": normal(1, 4, 2, 2), "pads": [0] * 7 + [1], "rest": [-1]}
    valid = classifier(body, features=6, inputs="float[N,4,9,8] x", **tensors).SerializeToString()
    generator = random.Random(seed)
    yield valid
    for _ in range(count):
        content = bytearray(valid)
        for _ in range(generator.randint(1, 2)):
            content[generator.randrange(len(content))] = generator.choice([0, 1, 2, 127, generator.randrange(256)])
        yield content


def test_a_mutated_file_is_refused_or_runs(tmp_path):
    outcomes = []
    for content in mutants(400):
        (tmp_path / "checkpoint").write_bytes(content)
        try:
            result = import_onnx(tmp_path / "checkpoint", None, TOY)
        except InputError:
            outcomes.append("refused")
        else:
            assert network(result)(torch.from_numpy(PIXELS)).shape == (7, 10)
            outcomes.append("ran")
    assert outcomes[0] == "ran"
    assert min(outcomes.count("refused"), outcomes.count("ran")) > 50
