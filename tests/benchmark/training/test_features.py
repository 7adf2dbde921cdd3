from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.filters import gabor_kernel

from lcabench import load_model
from lcabench.benchmark.models.description import VOneFrontend
from lcabench.benchmark.models.frontends import VOneCells, VOneNoise
from lcabench.benchmark.pretrained.examples import EXAMPLES
from lcabench.benchmark.training import codes
from lcabench.benchmark.training.augmentation import mirrored, shifted
from lcabench.benchmark.training.dictionaries import hebbian_change
from lcabench.benchmark.training.gabors import draw_gabors, gabors
from lcabench.benchmark.training.loop import TrainingRun
from tests.benchmark.helpers import CPU


def test_the_hebbian_rule_on_a_case_worked_by_hand():
    features = torch.tensor([[1.0, 0], [0, 1], [-1, 0]])
    # Currents 3, 2 and -3: the winner gains (3, 2) - 3 * (1, 0), and the runner-up -0.4 * ((3, 2) - 2 * (0, 1)).
    expected = torch.tensor([[0, 2], [-1.2, 0], [0, 0]]) / 2
    torch.testing.assert_close(hebbian_change(features, torch.tensor([[3.0, 2]])), expected)


def test_hebbian_features_settle_on_the_unit_sphere_at_the_datas_clusters():
    torch.manual_seed(0)
    centres = torch.eye(8)[:4]
    features = 2 * centres + torch.rand(4, 8)  # each leads somewhere; one that never wins is only pushed away
    for rate in torch.linspace(0.02, 0, 1500):
        features += rate * hebbian_change(features, centres[torch.randint(4, (100,))] + 0.05 * torch.randn(100, 8))
    assert features.norm(dim=1).tolist() == pytest.approx([1] * 4, abs=0.02)
    assert ((centres @ features.T).amax(dim=1) > 0.9).all()


@given(st.floats(0.05, 0.4), st.floats(0, 3), st.floats(1, 3), st.floats(1, 3), st.floats(0, 6))
def test_a_gabor_filter_is_scikit_images(frequency, angle, across, along, phase):
    theirs = gabor_kernel(frequency, angle, sigma_x=across, sigma_y=along, offset=phase, n_stds=8).real
    top, left = (side // 2 - 3 for side in theirs.shape)
    (ours,) = gabors(7, *(np.array([each]) for each in (frequency, angle, across, along, phase)))
    np.testing.assert_allclose(ours, theirs[top : top + 7, left : left + 7], atol=1e-12)


def test_each_gabor_reads_one_colour_and_the_pairs_are_in_quadrature():
    bank = draw_gabors(VOneFrontend(simple=100, complex=200), (3, 32, 32), np.random.default_rng(0))
    assert bank.shape == (500, 3, 25, 25)
    assert (bank.flatten(2).any(dim=2).sum(dim=1) == 1).all()
    in_phase, quadrature = bank.sum(dim=1)[100:].split(200)
    energy = in_phase.square() + quadrature.square()  # the envelope alone, which a half turn leaves as it is
    torch.testing.assert_close(energy, energy.flip(1, 2))


def test_vone_noise_has_the_stated_moments_and_its_gradient_is_finite_at_zero():
    torch.manual_seed(0)
    settings = VOneFrontend(simple=1, complex=1)
    cells = torch.nn.Sequential(VOneCells(settings), VOneNoise(settings)).eval()
    out = cells(torch.tensor([4.0, 7, 1]).expand(100_000, 3))
    rates = torch.tensor([100.0, 125])  # 25 * 4, and 25 * sqrt((49 + 1) / 2)
    torch.testing.assert_close(out.mean(0), rates, rtol=2e-3, atol=0)
    torch.testing.assert_close(out.std(0), (0.35 * rates + 0.07).sqrt() / 0.35, rtol=1e-2, atol=0)
    silent = torch.zeros(50, 3, requires_grad=True)
    cells(silent).sum().backward()
    assert silent.grad.isfinite().all()


def test_stored_codes_are_the_layers_own_and_are_computed_once(digits, empty_home, tmp_path, monkeypatch):
    monkeypatch.setattr(codes, "PART_VALUES", 250 * 64)
    model, rows = load_model(EXAMPLES["digits-lcanet"].path), np.array([596, 0, 250, 249])
    flipped = replace(digits, images=digits.images[..., ::-1])
    for dataset, sign in ((digits, 1), (digits, 1), (flipped, 1), (digits, -1)):
        model.frontend.weight *= sign
        stored = codes.Codes(model, dataset, TrainingRun("", 0, CPU, tmp_path))
        assert stored[rows].equal(model.features(torch.from_numpy(dataset.pixels(rows))))
    assert len(list(empty_home.rglob("*.npz"))) == 3 * 3  # the repeat added none


def test_augmentation_reaches_every_crop_and_both_sides():
    torch.manual_seed(0)
    dots = torch.zeros(2000, 1, 2, 32, 32)
    dots[..., 16, 10] = 1
    moved = mirrored(shifted(dots))
    assert moved[:, :, 0].equal(moved[:, :, 1])
    places = {tuple(place) for place in moved.nonzero()[:, -2:].tolist()}
    assert places == {(row, column) for row in range(12, 21) for column in (*range(6, 15), *range(17, 26))}
