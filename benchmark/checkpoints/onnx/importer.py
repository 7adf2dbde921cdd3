"""Turn an ONNX file into a graph description and its tensors, or refuse it.

Every checkpoint passes `is_onnx`, so onnx and onnxruntime are imported only once a file needs them.
"""

from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from lcabench.benchmark.checkpoints.onnx.normalisation import Normalisation, find_normalisation
from lcabench.benchmark.checkpoints.onnx.rewriting import for_one_sample, without_softmax
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.models.graph_description import GraphDescription

_SECOND_FIELD_TAGS = b"\x12\x1a\x22\x28\x32\x3a\x42"  # what can follow the IR version in a ModelProto


@dataclass(frozen=True)
class ImportedGraph:
    description: GraphDescription
    tensors: dict[str, Tensor]  # the state_dict of GraphNetwork(description)
    normalisation: Normalisation | None  # None where the file does not say, and the user must


def is_onnx(path: Path) -> bool:
    """Whether the file starts like an ONNX model. A damaged one does too, and `import_onnx` says so."""
    with path.open("rb") as file:
        head = file.read(8)
    is_safetensors_length = head[4:] == bytes(4)
    return (
        len(head) == 8 and head[0] == 8 and head[1] < 64 and head[2] in _SECOND_FIELD_TAGS and not is_safetensors_length
    )


def find_companion(path: Path) -> Path | None:
    """The weights file beside a graph that needs one. Its name follows from the graph's, never from its content."""
    names = (f"{path.name}.data", f"{path.name}_data", *(path.stem + end for end in (".data", ".bin", ".weights")))
    companion = next((beside for name in names if (beside := path.with_name(name)).is_file()), None)
    if companion is None or not is_onnx(path):
        return None
    from lcabench.benchmark.checkpoints.onnx.reading import needs_companion

    return companion if needs_companion(path) else None


def import_onnx(source: Path, companion: Path | None, dataset: Dataset) -> ImportedGraph:
    """Convert the file, and check the result against onnxruntime on the dataset's images."""
    from lcabench.benchmark.checkpoints.onnx.conversion import convert
    from lcabench.benchmark.checkpoints.onnx.reading import read_model
    from lcabench.benchmark.checkpoints.onnx.reference import Reference
    from lcabench.benchmark.checkpoints.onnx.signature import read_input

    model = read_model(source, companion)
    entrance = read_input(model, dataset.track)
    conversion = convert(model, entrance, dataset.track)
    graph = conversion.graph
    normalisation = find_normalisation(graph, {entry.key: entry.value for entry in model.metadata_props})
    reference = Reference(model, entrance, conversion, dataset, normalisation)
    if graph.description.batch > 1 and reference.matches(single := for_one_sample(graph)):
        graph = single
    else:
        reference.check(graph)
    if reference.gives_probabilities:
        graph = without_softmax(graph)
    return ImportedGraph(graph.description, graph.tensors, normalisation)
