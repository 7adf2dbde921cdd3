"""Several passes of a randomised model over each sample."""

from torch import Tensor, nn

from lcabench.benchmark.acceleration.cpu.inspection import is_plain
from lcabench.benchmark.models.frontends import VOneNoise
from lcabench.benchmark.models.network import Network


class SharedStart(nn.Module):
    """A model in two halves, of which only the second draws noise."""

    def __init__(self, steady: nn.Module, noisy: nn.Module) -> None:
        super().__init__()
        self.steady, self.noisy = steady, noisy

    def forward(self, pixels: Tensor, passes: int = 1) -> Tensor:
        logits: Tensor = self.noisy(_times(self.steady(pixels), passes))
        return logits


def split_at_noise(model: nn.Module) -> tuple[nn.Sequential, nn.Sequential] | None:
    """The halves of a VOneNet, whose filters would otherwise take half the time of every pass."""
    if type(model) is not Network or not isinstance(model.frontend, nn.Sequential):
        return None
    *steady, last = model.frontend
    if not (isinstance(last, VOneNoise) and is_plain(model) and is_plain(model.frontend)):
        return None
    normalize, _, *rest = model.children()
    return nn.Sequential(normalize, *steady), nn.Sequential(last, *rest)


def repeated(model: nn.Module, batch: Tensor, passes: int) -> Tensor:
    """The model's answers to each sample so many times over, in neighbouring rows."""
    if isinstance(model, SharedStart):
        return model.forward(batch, passes)
    output: Tensor = model(_times(batch, passes).clone())  # some models normalise their input in place
    return output


def _times(batch: Tensor, passes: int) -> Tensor:
    return batch if passes == 1 else batch[:, None].expand(-1, passes, *batch.shape[1:]).flatten(0, 1)
