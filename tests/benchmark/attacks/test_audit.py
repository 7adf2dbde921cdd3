"""ResNet-2B, whose authors publish an attacked accuracy and a certified one at 2/255."""

from dataclasses import replace

import numpy as np
import pytest

from lcabench import load_model
from lcabench.benchmark.attacks import audit
from lcabench.benchmark.attacks.classifier import Classifier
from lcabench.benchmark.attacks.losses import rescaled_log_odds
from lcabench.benchmark.attacks.norms import LINF, Budget
from lcabench.benchmark.attacks.pgd import pgd
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.results.statistics import Score
from tests.benchmark.helpers import CPU, batch_of

ATTACKED, CERTIFIED = 0.5482, 0.2688


@pytest.fixture(scope="module")
def classifier(shared, cifar10):
    constants = {"mean": (0.4914, 0.4822, 0.4465), "std": (0.2471, 0.2435, 0.2616)}
    return Classifier(load_model(shared / "checkpoints" / "vnncomp_resnet2b.onnx", settings=constants), cifar10, CPU)


def test_pgd_agrees_with_the_published_figure(classifier, cifar10):
    plan = Plan.of(cifar10.track, "full")
    batch = batch_of(cifar10, plan.indices.ravel())
    found = pgd(classifier, batch, LINF, 2 / 255, rescaled_log_odds, stop_early=True)
    standing = classifier.correct(batch.at(found.pixels)).numpy().astype(float)
    score = Score.plain(standing.reshape(3, -1), plan.indices, plan.seeds).estimate()
    assert CERTIFIED < score.low <= ATTACKED <= score.high < score.low + 0.04


def test_the_audit_stays_within_its_budget_and_above_the_certified_figure(classifier, cifar10, monkeypatch):
    monkeypatch.setattr(audit, "AUDIT_SETTINGS", replace(audit.AUDIT_SETTINGS, square_queries=300, targets=3))
    batch = batch_of(cifar10, np.arange(100))
    found = audit.audit(classifier, batch, Budget("linf", 2 / 255))
    assert (found.pixels - batch.pixels).abs().max() <= 2 / 255 * 1.0001
    assert (
        CERTIFIED < classifier.correct(batch.at(found.pixels)).float().mean() < classifier.correct(batch).float().mean()
    )
