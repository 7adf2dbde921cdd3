"""Turn an ONNX file into a graph description and its tensors, or refuse it.

onnx and onnxruntime are imported only once a file needs them.
"""

from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from lcabench.benchmark.checkpoints.onnx.normalisation import InputConstants, find_normalisation
from lcabench.benchmark.checkpoints.onnx.rewriting import for_one_sample, without_softmax
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.models.graph_description import GraphDescription


@dataclass(frozen=True)
class ImportedGraph:
    description: GraphDescription
    tensors: dict[str, Tensor]  # the state_dict of GraphNetwork(description)
    normalisation: InputConstants | None  # None where the file does not say, and the user must


def import_onnx(source: Path, companion: Path | None, dataset: Dataset) -> ImportedGraph:
    """Convert the file, and check the result against onnxruntime on the dataset's images."""
    from lcabench.benchmark.checkpoints.onnx.conversion import convert
    from lcabench.benchmark.checkpoints.onnx.reading import read_model
    from lcabench.benchmark.checkpoints.onnx.reference import RuntimeAnswers
    from lcabench.benchmark.checkpoints.onnx.signature import read_input

    model = read_model(source, companion)
    entrance = read_input(model, dataset.track)
    conversion = convert(model, entrance, dataset.track)
    graph = conversion.graph
    normalisation = find_normalisation(graph, {entry.key: entry.value for entry in model.metadata_props})
    reference = RuntimeAnswers(model, entrance, conversion, dataset, normalisation)
    if graph.description.batch > 1 and reference.matches(single := for_one_sample(graph)):
        graph = single
    else:
        reference.check(graph)
    if reference.gives_probabilities:
        graph = without_softmax(graph)
    return ImportedGraph(graph.description, graph.tensors, normalisation)
