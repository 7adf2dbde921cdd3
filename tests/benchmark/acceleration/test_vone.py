import pytest
import torch
from torch import nn

from lcabench.benchmark.acceleration.optimise import optimised
from lcabench.benchmark.acceleration.vone import FusedVOneNet
from lcabench.benchmark.data.tracks import DIGITS
from lcabench.benchmark.models.description import VOneFrontend
from lcabench.benchmark.models.frontends import VOneCells, VOneNoise
from lcabench.benchmark.models.network import Network
from lcabench.benchmark.models.presets import describe_resnet


@pytest.mark.parametrize("noise_model", ["neuronal", "gaussian"])
@pytest.mark.parametrize(("simple", "complex", "places"), [(3, 5, (7, 5)), (0, 2, (3, 4, 4)), (4, 0, (1, 1))])
def test_the_kernel_fires_as_the_modules_do(simple, complex, places, noise_model):
    cells = VOneFrontend(simple=simple, complex=complex, noise_model=noise_model)
    torch.manual_seed(0)
    responses = torch.randn(3, simple + 2 * complex, *places).div(20)
    responses[0] = 0  # where the energy has no slope
    weights = torch.randn(6, cells.features, *places)

    def rates_and_gradient(model):
        torch.manual_seed(1)
        rates = model(taped := responses.clone().requires_grad_())
        return rates, torch.autograd.grad(rates, taped, weights)

    torch.testing.assert_close(
        rates_and_gradient(lambda x: FusedVOneNet(nn.Identity(), cells, nn.Identity())(x, passes=2)),
        rates_and_gradient(lambda x: VOneNoise(cells)(VOneCells(cells)(x).repeat_interleave(2, dim=0))),
        rtol=1e-4,
        atol=1e-4,
    )


def test_cells_with_a_hook_are_not_fused():
    frontend, probe = VOneFrontend(simple=4, complex=4, kernel=5, stride=1), torch.rand(2, *DIGITS.shape)
    model = Network(describe_resnet(DIGITS, (8, 8), (1, 1), frontend)).requires_grad_(False).eval()
    assert isinstance(optimised(model, probe), FusedVOneNet)
    model.frontend.cells.register_forward_hook(lambda *call: 2 * call[-1])
    assert not isinstance(optimised(model, probe), FusedVOneNet)
