"""What onnxruntime answers for a file, which a conversion must reproduce before it is trusted."""

import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from onnx import ModelProto, helper

from lcabench.benchmark.checkpoints.onnx.conversion import FAILURES, Conversion
from lcabench.benchmark.checkpoints.onnx.normalisation import InputConstants
from lcabench.benchmark.checkpoints.onnx.reading import STANDARD_DOMAINS, all_nodes, opset
from lcabench.benchmark.checkpoints.onnx.rewriting import Graph
from lcabench.benchmark.checkpoints.onnx.signature import Entrance
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.errors import InputError

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when the library loads
import onnxruntime

Array = NDArray[np.float32]

SAMPLES = 32
FEWEST_SAMPLES = 8
WORK = 2 * 10**10  # multiply-adds: large models are checked on fewer samples
FREE_BATCH = 4  # for a graph that takes any batch size
TOLERANCE = 1e-3
STEP_TOLERANCE = 5e-2
MOST = 0.75  # of the samples
# At a step, the last bit of a float decides, and two correct runtimes can part ways.
STEPS = {
    *("ArgMax", "ArgMin", "Cast", "Ceil", "Equal", "Floor", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
    *("Mod", "Round", "Sign", "ThresholdedRelu", "TopK"),
}


class _RuntimeRefusalError(InputError):
    def __init__(self, error: Exception) -> None:
        reason = " ".join(str(error).split())[-300:]
        super().__init__(f"onnxruntime cannot run the ONNX file, so it cannot be checked. Export it again. ({reason})")


class RuntimeAnswers:
    """Takes over `model`, and refuses it if its answers are not finite or depend on the rest of the batch."""

    def __init__(
        self,
        model: ModelProto,
        entrance: Entrance,
        conversion: Conversion,
        dataset: Dataset,
        normalisation: InputConstants | None,
    ) -> None:
        self._entrance, self._output, self._classes = entrance, conversion.output, len(dataset.track.classes)
        self._has_steps = any(node.operator in STEPS for node in conversion.graph.description.nodes)
        self._session = _session(model)
        batch = entrance.batch or FREE_BATCH
        wanted = max(FEWEST_SAMPLES, min(SAMPLES, WORK // max(1, conversion.cost)), 2 * batch)
        self._images = dataset.pixels(np.arange(math.ceil(wanted / batch) * batch) % len(dataset))
        if normalisation:
            self._images /= normalisation.std[0]
        try:
            self._answers = self._run(self._images, batch)
        except _RuntimeRefusalError:
            if entrance.batch:
                raise
            batch = conversion.graph.description.batch  # declared free, but written into the nodes
            self._answers = self._run(self._images, batch)
        if not np.isfinite(self._answers).all():
            raise InputError(
                "The ONNX graph answers clean images with NaN or infinity. Check its weights, and export it again."
            )
        if batch > 1:
            self._check_independence(batch)

    @property
    def gives_probabilities(self) -> bool:
        return bool(np.allclose(self._answers.sum(axis=1), 1, atol=1e-4))

    def matches(self, graph: Graph) -> bool:
        try:
            return self._agrees(self._converted(graph), STEP_TOLERANCE if self._has_steps else TOLERANCE)
        except FAILURES:
            return False

    def check(self, graph: Graph) -> None:
        if not self.matches(graph):
            raise InputError(
                "The converted ONNX graph does not give onnxruntime's answers, so its score could not be trusted. "
                "Export it with batch size 1 and opset 18, or call lcabench.evaluate on the module in Python."
            )

    def _check_independence(self, batch: int) -> None:
        order = np.random.default_rng(0).permutation(len(self._images))
        if not self._agrees(self._run(self._images[order], batch)[order.argsort()], TOLERANCE):
            raise InputError(
                "The ONNX graph's answer for an image depends on the other images in its batch, so it has no score "
                "of its own. Remove whatever takes statistics over the batch, call model.eval() and export it again."
            )

    def _agrees(self, answers: Array, tolerance: float) -> bool:
        return agree(answers, self._answers, tolerance, every=not self._has_steps)

    def _run(self, images: Array, batch: int) -> Array:
        inputs = images.transpose(self._entrance.order).reshape(-1, batch, *self._entrance.shape)
        try:
            answers = [self._session.run([self._output], {self._entrance.name: part})[0] for part in inputs]
            return np.stack(answers).reshape(len(images), self._classes)
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise _RuntimeRefusalError(error) from error

    def _converted(self, graph: Graph) -> Array:
        nodes = [
            node.model_copy(update={"attributes": node.attributes | _silenced(node.operator, node.attributes)})
            for node in graph.description.nodes
        ]
        network = graph.changed(nodes=nodes).network()
        with torch.no_grad(), torch.random.fork_rng([]):
            parts = torch.from_numpy(self._images).split(graph.description.batch * FREE_BATCH)
            return torch.cat([network(part) for part in parts]).numpy()


def agree(answers: Array, expected: Array, tolerance: float, *, every: bool) -> bool:
    """Whether every sample, or else most, is within `tolerance` of how much the answers vary between images."""
    allowed = (
        tolerance * np.abs(expected - expected.mean(axis=0, dtype=np.float64)).max() + 1e-5 * np.abs(expected).max()
    )
    close = np.abs(answers - expected).max(axis=1) <= allowed
    return bool(close.all() if every else close.mean() >= MOST)


def _silenced(operator: str, attributes: Mapping[str, Any]) -> dict[str, float]:
    """Attributes that make a noise operator draw one typical value, as two runtimes never draw the same noise."""
    if operator.startswith("RandomNormal"):
        return {"mean": attributes.get("mean", 0.0) + attributes.get("scale", 1.0) / 16, "scale": 1e-30}
    if operator.startswith("RandomUniform"):
        value = 0.4375 * attributes.get("low", 0.0) + 0.5625 * attributes.get("high", 1.0)
        return {"low": value, "high": value}
    return {}


def _session(model: ModelProto) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # the graph as written
    options.intra_op_num_threads = torch.get_num_threads()
    options.enable_cpu_mem_arena = False  # it never gives memory back
    options.log_severity_level = 4
    try:
        for node in all_nodes(model):
            fixed = _silenced(node.op_type, {attribute.name: attribute.f for attribute in node.attribute})
            for attribute in [attribute for attribute in node.attribute if attribute.name in fixed]:
                node.attribute.remove(attribute)
            node.attribute.extend(helper.make_attribute(key, value) for key, value in fixed.items())
        # onnx stamps files with its newest IR version, which onnxruntime often does not know yet.
        standard = helper.make_opsetid(STANDARD_DOMAINS[0], opset(model))
        model.ir_version = max(4, helper.find_min_ir_version_for([standard]))
        model.ClearField("opset_import")
        model.opset_import.append(standard)
        providers = ["CPUExecutionProvider"]
        return onnxruntime.InferenceSession(model.SerializeToString(), options, providers, enable_fallback=False)
    except Exception as error:
        raise _RuntimeRefusalError(error) from error
