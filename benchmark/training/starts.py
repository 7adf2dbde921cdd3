"""Beginning with another model's weights, as fine-tuning does."""

from dataclasses import dataclass
from pathlib import Path

from lcabench.benchmark.checkpoints.formats import containers, networks, stored
from lcabench.benchmark.checkpoints.formats.networks import Weights
from lcabench.benchmark.checkpoints.state_dicts.layers import as_float32
from lcabench.benchmark.checkpoints.state_dicts.recognition import recognise
from lcabench.benchmark.data.tracks import Track
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.network import Network

HEAD = "backbone.head."


@dataclass(frozen=True)
class Start:
    path: Path
    weights: Weights  # under our own names, and without a head that was trained for other classes

    @classmethod
    def read(cls, path: Path, track: Track) -> "Start":
        """Only tensors are taken, so the model's own track need not be installed, and no setting is inferred."""
        containers.check_size(path)
        contents, classes = containers.read(path), len(track.classes)
        if stored.METADATA_KEY in contents.metadata:
            model = stored.parse(contents)
            keeps_head = model.description.track == track.name and not model.description.classes
        else:
            weights = as_float32(networks.choose(contents, classes, None)[0])
            model, keeps_head = recognise(_with_blank_head(weights, classes), track, {}, contents.tree), False
        return cls(path, as_float32({key: x for key, x in model.weights.items() if keeps_head or HEAD not in key}))

    def give_to(self, network: Network) -> bool:
        """The stem stays fresh where it reads something else. Answers whether the frontend's filters were there."""
        own = network.state_dict()
        fitting = {key: tensor for key, tensor in self.weights.items() if key in own and own[key].shape == tensor.shape}
        optional = ("frontend.", "backbone.stem.", HEAD)
        if misfits := [key for key in {*own, *self.weights} - {*fitting} if not key.startswith(optional)]:
            raise InputError(
                f"{self.path} has another backbone than this recipe: {min(misfits)} does not fit. "
                "Start from a model of the same scale and depth."
            )
        network.load_state_dict(fitting, strict=False)
        return any(key.startswith("frontend.") for key in fitting)


def _with_blank_head(weights: Weights, classes: int) -> Weights:
    """The weights with a head of zeros for this track, so that a network for any classes is recognised."""
    heads = {key.rpartition(".")[0] for key, tensor in weights.items() if tensor.ndim == 2}
    return {
        key: tensor.new_zeros(classes, *tensor.shape[1:]) if key.rpartition(".")[0] in heads else tensor
        for key, tensor in weights.items()
    }
