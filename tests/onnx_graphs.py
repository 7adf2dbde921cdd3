"""Small ONNX files, written in ONNX's text syntax, and onnxruntime's answers for them."""

from dataclasses import replace

import numpy as np
import onnx
import torch
from onnx import numpy_helper

from lcabench.benchmark.checkpoints.onnx.importer import import_onnx
from lcabench.benchmark.checkpoints.onnx.reference import onnxruntime  # with its telemetry off
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.data.tracks import CIFAR10
from lcabench.benchmark.models.graph import GraphNetwork
from lcabench.benchmark.models.graph_description import GraphDescription

# No two axes are alike, so that a mix-up shows.
TRACK = replace(CIFAR10, name="toy", title="Toy", shape=(4, 9, 8))
TOY = Dataset(TRACK, np.random.default_rng(0).integers(0, 256, (32, *TRACK.shape), np.uint8), np.zeros(32, int))
PIXELS = TOY.pixels(slice(7))


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def graph(body, *, opset=18, inputs="float[1,4,9,8] x", outputs="float[?,?] y", **tensors):
    header = f'<ir_version: 10, opset_import: ["": {opset}]>'
    model = onnx.parser.parse_model(f"{header} g ({inputs}) => ({outputs}) {{ {body} }}")
    for name, value in tensors.items():
        array = np.asarray(value)
        written_in_python = array.dtype == float and not isinstance(value, np.ndarray)
        model.graph.initializer.append(numpy_helper.from_array(array.astype("f") if written_in_python else array, name))
    return model


def classifier(body="h = Identity(x)", *, features=288, classes=10, tail="y = Identity(z)", **options):
    """`body` takes x to h, a dense layer takes h to z, and `tail` takes z to y."""
    options = {"head": normal(features, classes) / np.float32(features**0.5)} | options
    return graph(f"{body}\n flat = Flatten(h)\n z = MatMul(flat, head)\n {tail}", **options)


def answers(model, pixels=PIXELS):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return np.concatenate([session.run(None, {"x": image[None]})[0] for image in pixels])


def imported(model, folder, dataset=TOY):
    (folder / "checkpoint").write_bytes(model.SerializeToString())
    return import_onnx(folder / "checkpoint", None, dataset)


def network(result):
    """Built as a worker builds it: from the description's JSON and the tensors."""
    module = GraphNetwork(GraphDescription.model_validate_json(result.description.model_dump_json()))
    module.load_state_dict(result.tensors)
    return module


def logits_and_gradient(module, pixels):
    x = torch.as_tensor(pixels).clone().requires_grad_()
    logits = module(x)
    weights = torch.from_numpy(normal(*logits.shape)).to(logits)
    return logits.detach(), torch.autograd.grad((logits * weights).sum(), x)[0]
