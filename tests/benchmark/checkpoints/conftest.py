import pytest
import torch

from lcabench.benchmark.checkpoints.loading import open_checkpoint
from lcabench.benchmark.checkpoints.settings import parse_settings
from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.tracks import DIGITS
from tests.benchmark.checkpoints import authors


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def digits():
    return datasets.load(DIGITS)


@pytest.fixture(scope="session")
def digits_net(digits):
    """A trained network that takes [0, 1] pixels. Do not change it."""
    torch.manual_seed(0)
    net = authors.ResNet(widths=(8, 16, 24), channels=1)
    return authors.train(net, datasets.load(DIGITS, "train"), ((0.0,), (1.0,)), steps=120, augment=False)


@pytest.fixture
def opened(tmp_path, digits):
    """Open a file, or first save an object as one. Answers with the network."""

    def open_(content, *settings, dataset=digits):
        path = content
        if not hasattr(content, "is_file"):
            torch.save(content, path := tmp_path / "checkpoint")
        return open_checkpoint(path, dataset, parse_settings(settings), torch.device("cpu"))

    return open_
