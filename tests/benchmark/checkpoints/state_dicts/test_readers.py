"""A new architecture needs only a reader."""

import pytest
import torch
from torch import nn

from lcabench.benchmark.checkpoints.formats.stored import ModelFile
from lcabench.benchmark.checkpoints.state_dicts import recognition
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.description import Description
from lcabench.benchmark.models.graph_description import INPUT, GraphDescription, Node, TensorSpec


def one_linear_layer(state):
    if state.weights.keys() != {"weight", "bias"}:
        raise InputError("This is no linear model.")
    return state


def read_linear(state):
    tensors = {"v1": state.weights["weight"], "v2": state.weights["bias"]}
    graph = GraphDescription(
        shape=state.track.shape,
        classes=len(state.track.classes),
        tensors={name: TensorSpec(shape=tensor.shape, dtype="float32") for name, tensor in tensors.items()},
        nodes=(
            Node(operator="Flatten", inputs=(INPUT,), outputs=("v3",)),
            Node(operator="Gemm", inputs=("v3", "v1", "v2"), outputs=("v4",), attributes={"transB": 1}),
        ),
        output="v4",
    )
    description = Description(track=state.track.name, mean=(0,), std=(1,), backbone=graph)
    return ModelFile(description, {f"backbone.{name}": tensor for name, tensor in tensors.items()})


def test_a_reader_may_take_a_network_without_batch_norm(opened, monkeypatch):
    source, pixels = nn.Linear(64, 10), torch.rand(3, 1, 8, 8)
    with pytest.raises(InputError, match="no batch-norm"):
        opened(source.state_dict())
    monkeypatch.setattr(recognition, "READERS", [*recognition.READERS, (one_linear_layer, read_linear)])
    torch.testing.assert_close(opened(source.state_dict(), "claimed_accuracy=10")(pixels), source(pixels.flatten(1)))
