import torch

from lcabench.benchmark.acceleration.passes import SharedStart
from lcabench.benchmark.attacks.classifier import Batch, Classifier
from lcabench.benchmark.attacks.losses import cross_entropy
from lcabench.benchmark.attacks.settings import PGD_SETTINGS
from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.tracks import DIGITS
from lcabench.benchmark.models.description import VOneFrontend
from lcabench.benchmark.models.network import Network
from lcabench.benchmark.models.presets import describe_resnet


def test_passes_that_share_a_vonenets_filters_give_the_mean_of_whole_passes():
    torch.manual_seed(0)
    frontend = VOneFrontend(simple=4, complex=4, kernel=5, stride=1)
    model = Network(describe_resnet(DIGITS, (8, 8), (1, 1), frontend)).requires_grad_(False).eval()
    digits = datasets.load(DIGITS)
    classifier = Classifier(model, digits, torch.device("cpu"))
    assert isinstance(classifier.model, SharedStart)
    batch = Batch(torch.from_numpy(digits.pixels([0])), torch.tensor([3]), keys=torch.tensor([7]))

    copies = batch.pixels.repeat(PGD_SETTINGS.gradient_passes, 1, 1, 1).requires_grad_()
    torch.manual_seed(7)
    logits = model(copies)
    cross_entropy(logits, batch.labels.expand(len(copies))).sum().backward()

    ours = classifier.gradient(batch, cross_entropy)
    assert logits.std(0).min() > 1e-3
    for mine, theirs in zip(ours, (logits, copies.grad), strict=True):
        assert (mine - theirs.mean(0)).norm() <= 1e-5 * mine.norm()
