import numpy as np
import pytest
import torch
from art.attacks.evasion import ProjectedGradientDescent
from art.estimators.classification import PyTorchClassifier
from torch import nn

from lcabench.benchmark.attacks.classifier import Classifier
from lcabench.benchmark.attacks.losses import cross_entropy, log_odds_of_error
from lcabench.benchmark.attacks.norms import NORMS
from lcabench.benchmark.attacks.pgd import pgd
from lcabench.benchmark.protocols.families.pgd import PGD
from tests.benchmark.helpers import CPU, Wrapped, batch_of, counts, linear_model, linear_optimum_stands, measure


def art_pgd(model, batch, cell):
    classifier = PyTorchClassifier(
        model, nn.CrossEntropyLoss(), batch.pixels.shape[1:], 10, clip_values=(0, 1), device_type="cpu"
    )
    norm = np.inf if cell.condition == "linf" else 2
    attack = ProjectedGradientDescent(
        classifier, norm, cell.value, cell.value / 32, max_iter=64, batch_size=len(batch), verbose=False
    )
    return torch.from_numpy(attack.generate(batch.pixels.numpy(), batch.labels.numpy()))


def art_counts(model, batch):
    with torch.no_grad():
        batch = batch[model(batch.pixels).argmax(1) == batch.labels]
    return np.array([int((model(art_pgd(model, batch, cell)).argmax(1) == batch.labels).sum()) for cell in PGD.cells])


def test_no_more_stand_than_under_art_on_digits(digits, digits_resnet):
    ours = measure(digits_resnet, digits, "pgd", samples=100)
    theirs = art_counts(digits_resnet, batch_of(digits, ours.plan.indices[0]))
    assert len(set(theirs)) > 4  # the radii span the model's range, so the comparison can fail
    assert (counts(ours, "pgd") <= theirs + 1).all()


@pytest.mark.slow
def test_no_more_stand_than_under_art_on_resnet20(cifar10, resnet20):
    ours = measure(resnet20, cifar10, "pgd", samples=8)
    theirs = art_counts(resnet20, batch_of(cifar10, ours.plan.indices[0]))
    assert theirs[0] > 0
    assert (counts(ours, "pgd") <= theirs).all()


@pytest.mark.parametrize("cell", [PGD.cells[4], PGD.cells[7]], ids=["linf", "l2"])
def test_the_papers_rules_give_arts_images(digits, cell):
    model, batch = linear_model(), batch_of(digits, range(40))
    classifier = Classifier(model, digits, CPU)
    ours = pgd(classifier, batch, NORMS[cell.condition], cell.value, cross_entropy, stop_early=False).pixels
    assert torch.allclose(ours, art_pgd(model, batch, cell), atol=cell.value / 10)


def test_a_two_class_linear_model_meets_the_closed_form(digits):
    """With one rival the loss is linear, so PGD has a single optimum to reach."""
    model = linear_model()
    with torch.no_grad():
        model[1].bias[[0, 1, 2, 4, 5, 6, 7, 9]] = -1e4
    measured = measure(model, digits, "pgd", samples=597)
    batch = batch_of(digits, measured.plan.indices[0])
    best = np.array([int(linear_optimum_stands(model, batch, cell.condition, cell.value).sum()) for cell in PGD.cells])
    assert best[0] > best[4] > best[7] > best[-1]
    assert counts(measured, "pgd")[:5].tolist() == best[:5].tolist()
    assert (counts(measured, "pgd") - best).tolist()[5:] == pytest.approx([0] * 4, abs=1)


def test_ten_classes_come_within_two_percent_of_the_closed_form(digits):
    model = linear_model()
    measured = measure(model, digits, "pgd", samples=300)
    batch = batch_of(digits, measured.plan.indices[0])
    for column, cell in enumerate(PGD.cells):
        stands, optimum = measured.standing["pgd"][0, :, column], linear_optimum_stands(model, batch, *cell[1::2])
        assert stands[optimum.numpy()].all()  # nothing that is provably safe falls
        assert stands.sum() <= optimum.sum() + 6


@pytest.mark.parametrize("factor", [2**-10, 2**10])
def test_scaling_the_logits_changes_no_outcome(digits, factor):
    model = linear_model()
    plain, scaled = (measure(each, digits, "pgd", 60) for each in (model, Wrapped(model, after=lambda z: factor * z)))
    assert np.array_equal(plain.outcomes["pgd"], scaled.outcomes["pgd"])


def test_a_broken_sample_stays_broken_up_the_ladder(digits, digits_resnet):
    standing = measure(digits_resnet, digits, "pgd", samples=60).standing["pgd"]
    assert (np.diff(standing[..., :5]) <= 0).all()
    assert (np.diff(standing[..., 5:]) <= 0).all()
    assert standing[..., 0].sum() > standing[..., 4].sum() > standing[..., -1].sum()


def test_log_odds_survive_a_confidence_at_which_cross_entropy_vanishes():
    logits, labels = torch.tensor([[200.0, 1.0, 0.0]], requires_grad=True), torch.tensor([0])
    assert not torch.autograd.grad(cross_entropy(logits, labels).sum(), logits)[0].any()
    gradient = torch.autograd.grad(log_odds_of_error(logits, labels).sum(), logits)[0]
    assert gradient[0].tolist() == pytest.approx([-1, np.e / (np.e + 1), 1 / (np.e + 1)])
