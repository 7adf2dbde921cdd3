"""ResNet-2B, whose authors publish an attacked accuracy and a certified one at 2/255."""

from dataclasses import replace

import numpy as np
import pytest

from lcabench import load_model
from lcabench.benchmark.attacks.losses import rescaled_log_odds
from lcabench.benchmark.attacks.norms import LINF
from lcabench.benchmark.attacks.pgd import pgd
from lcabench.benchmark.audit import attacks
from lcabench.benchmark.plan import Plan
from lcabench.benchmark.protocol import PGD
from lcabench.benchmark.statistics import estimate
from lcabench.benchmark.subject import Subject
from tests.benchmark.helpers import CPU, batch_of

ATTACKED, CERTIFIED = 0.5482, 0.2688


@pytest.fixture(scope="module")
def subject(shared, cifar10):
    constants = {"mean": (0.4914, 0.4822, 0.4465), "std": (0.2471, 0.2435, 0.2616)}
    return Subject(load_model(shared / "checkpoints" / "vnncomp_resnet2b.onnx", settings=constants), cifar10, CPU)


def test_pgd_agrees_with_the_published_figure(subject, cifar10):
    plan = Plan.of(cifar10.track, "full")
    batch = batch_of(cifar10, plan.indices.ravel())
    found = pgd(subject, batch, LINF, 2 / 255, rescaled_log_odds, stop_early=True)
    standing = subject.correct(batch.at(found.pixels)).numpy().astype(float)
    score = estimate(standing.reshape(3, -1), plan.indices, plan.seeds)
    assert CERTIFIED < score.low <= ATTACKED <= score.high < score.low + 0.04


def test_the_audit_stays_within_its_budget_and_above_the_certified_figure(subject, cifar10, monkeypatch):
    monkeypatch.setattr(attacks, "AUDIT_SETTINGS", replace(attacks.AUDIT_SETTINGS, square_queries=300, targets=3))
    batch = batch_of(cifar10, np.arange(100))
    found = attacks.audit(subject, batch, PGD.cells[2])
    assert (found.pixels - batch.pixels).abs().max() <= 2 / 255 * 1.0001
    assert CERTIFIED < subject.correct(batch.at(found.pixels)).float().mean() < subject.correct(batch).float().mean()
