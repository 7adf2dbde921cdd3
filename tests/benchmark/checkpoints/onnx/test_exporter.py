import pytest
import torch
from torch import nn
from torchvision.models import MobileNetV2, VisionTransformer, vgg
from torchvision.transforms import Normalize

from lcabench.benchmark.checkpoints.onnx.exporter import export_onnx
from lcabench.benchmark.checkpoints.onnx.files import find_companion
from lcabench.benchmark.checkpoints.onnx.importer import import_onnx
from lcabench.benchmark.checkpoints.onnx.normalisation import InputConstants
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.data.tracks import CIFAR10
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.lca.layers import LCAConv2d
from tests.onnx_graphs import logits_and_gradient, network

IMAGES = torch.randint(256, (32, 3, 32, 32), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
NOISE = Dataset(CIFAR10, IMAGES.numpy(), torch.zeros(32).long().numpy())
PIXELS = IMAGES[:5] / 255
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning")


def small_vgg():
    features = vgg.make_layers([8, "M", 16, "M", 16, 16, "M"], batch_norm=True)
    head = nn.Sequential(nn.Flatten(), nn.Linear(256, 32), nn.ReLU(), nn.Dropout(), nn.Linear(32, 10))
    return nn.Sequential(Normalize(CIFAR10.mean, CIFAR10.std), features, head)


def small_mobilenet():
    return MobileNetV2(10, width_mult=0.5, inverted_residual_setting=[[1, 16, 1, 1], [6, 24, 2, 2]])


def small_vit():
    model = VisionTransformer(32, patch_size=8, num_layers=2, num_heads=2, hidden_dim=16, mlp_dim=32, num_classes=10)
    nn.init.normal_(model.heads.head.weight)  # both start as zeros
    nn.init.normal_(model.class_token)
    return model


@pytest.fixture(params=[small_vgg, small_mobilenet, small_vit])
def model(request):
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(0)
        model = request.param()
        for _ in range(10):  # gives batch-norm some statistics
            model(PIXELS)
    return model.eval()


class Applies(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.head = function, nn.Linear(3072, 10)

    def forward(self, x):
        return self.head(self.function(x).flatten(1))


def assert_same_function(result, model):
    assert result.description.batch == 1
    for found, expected in zip(*(logits_and_gradient(one, PIXELS) for one in (network(result), model)), strict=True):
        assert (found - expected).norm() < 1e-4 * expected.norm()


def test_an_export_is_one_file_with_the_same_logits_and_gradients(model, tmp_path):
    path = export_onnx(model.train(), tmp_path / "model.onnx")
    result = import_onnx(path, None, NOISE)

    assert all(module.training for module in model.modules())
    assert list(tmp_path.iterdir()) == [path]
    assert b"site-packages" not in path.read_bytes()
    assert result.normalisation == InputConstants((0, 0, 0), (1, 1, 1), "declared")
    assert_same_function(result, model.eval())


@pytest.mark.parametrize("model", [small_vit], indirect=True)
def test_torchs_default_export(model, tmp_path):
    torch.onnx.export(model, (PIXELS[:3],), tmp_path / "model.onnx", verbose=False)
    companion = find_companion(tmp_path / "model.onnx")
    assert companion is not None
    assert_same_function(import_onnx(tmp_path / "model.onnx", companion, NOISE), model)


@pytest.mark.parametrize("options", [{"opset_version": 14}, {"opset_version": 17, "dynamic_axes": {"x": [0]}}])
def test_torchs_older_exporter(model, options, tmp_path):
    torch.onnx.export(model, (PIXELS[:3],), tmp_path / "model.onnx", input_names=["x"], dynamo=False, **options)
    assert_same_function(import_onnx(tmp_path / "model.onnx", None, NOISE), model)


def test_a_randomised_module(tmp_path):
    path = export_onnx(Applies(lambda x: x + 0.1 * torch.randn_like(x)), tmp_path / "model.onnx")
    module = network(import_onnx(path, None, NOISE))
    assert not torch.equal(module(PIXELS), module(PIXELS))


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.Sequential(LCAConv2d(3, 4, 3), nn.Flatten()), "LCA layer '0'"),
        (nn.Sequential(nn.Flatten(), nn.Linear(3072, 100)), r"10 logits each, not shape \(8, 100\)"),
        (nn.Sequential(nn.Flatten(), nn.Linear(784, 10)), "fails on CIFAR-10 images"),
        (Applies(lambda x: x if x.mean() > 0.5 else -x), "torch cannot export"),
        (Applies(lambda x: x - x.mean()), "depend on the rest of the batch"),
        ({"weight": torch.zeros(1)}, "needs a torch.nn.Module"),
    ],
)
def test_what_cannot_be_exported_leaves_no_file(module, message, tmp_path):
    with pytest.raises(InputError, match=message):
        export_onnx(module, tmp_path / "model.onnx")
    assert list(tmp_path.iterdir()) == []
