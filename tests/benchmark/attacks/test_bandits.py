from functools import partial

import numpy as np
import pytest
import torch

from lcabench.benchmark.attacks.bandits import bandits, scale_free_bandits
from lcabench.benchmark.attacks.classifier import Classifier
from lcabench.benchmark.attacks.losses import log_odds_of_error
from lcabench.benchmark.attacks.settings import BanditsSettings, Symptom
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.data.tracks import UCF101
from lcabench.benchmark.protocols.families.bandits import BANDITS
from tests.benchmark.helpers import CPU, Wrapped, batch_of, counts, linear_model, linear_optimum_stands, measure
from tests.media import ColourReader


def test_it_nears_the_optimum_of_a_linear_model_and_never_passes_it(digits):
    model = linear_model()
    measured = measure(model, digits, "bandits", samples=200)
    batch = batch_of(digits, measured.plan.indices[0])
    correct = int((model(batch.pixels).argmax(1) == batch.labels).sum())
    for column, cell in enumerate(BANDITS.cells):
        optimum = linear_optimum_stands(model, batch, "linf", cell.value).numpy()
        stands = measured.standing["bandits"][0, :, column]
        assert stands[optimum].all()
        assert correct - stands.sum() >= 0.6 * (correct - optimum.sum())


def test_it_needs_no_gradient(digits):
    model = linear_model()
    opaque = Wrapped(model, before=torch.Tensor.detach, after=torch.Tensor.detach)
    plain, hidden = (measure(each, digits, "bandits", samples=30) for each in (model, opaque))
    assert np.array_equal(plain.outcomes["bandits"], hidden.outcomes["bandits"])
    assert counts(hidden, "bandits")[-1] < counts(hidden, "bandits")[0]


def test_it_spends_exactly_its_queries_and_stays_within_its_radius(digits):
    seen = []
    model = Wrapped(linear_model(), before=lambda pixels: (seen.append(len(pixels)), pixels)[1])
    classifier, batch = Classifier(model, digits, CPU), batch_of(digits, range(3))
    seen.clear()
    radii = torch.tensor([0.01, 0.05, 0.1])
    proposal = bandits(classifier, batch, radii, log_odds_of_error, stop_early=False)
    assert sum(seen) == 3 * 400
    assert torch.allclose((proposal.pixels - batch.pixels).flatten(1).abs().amax(1), radii)


def test_it_moves_all_frames_of_a_clip_alike():
    clips = Dataset(UCF101, np.full((2, *UCF101.shape), 128, np.uint8), np.zeros(2, np.int64))
    classifier = Classifier(ColourReader(np.random.default_rng(0).integers(256, size=(101, 3))), clips, CPU)
    batch, radii = batch_of(clips, [0]), torch.tensor([0.05])
    found = bandits(classifier, batch, radii, log_odds_of_error, stop_early=False, settings=BanditsSettings(queries=20))
    assert found.pixels.equal(found.pixels[:, :, :1].expand_as(found.pixels))
    before, after = (
        log_odds_of_error(classifier.logits(batch.at(x)), batch.labels) for x in (batch.pixels, found.pixels)
    )
    assert after > before


def scale_free(digits, after=lambda logits: logits, rows=range(60), attack=scale_free_bandits):
    classifier, batch = Classifier(Wrapped(linear_model(), after=after), digits, CPU), batch_of(digits, rows)
    found = attack(classifier, batch, torch.full([len(batch)], 0.1), stop_early=True)
    return found, classifier.correct(batch.at(found.pixels))


@pytest.mark.parametrize("after", [lambda z: z * 1000, lambda z: z / 1e6, lambda z: z + 7], ids=["up", "down", "shift"])
def test_no_scale_or_shift_moves_the_scale_free_outcomes(digits, after):
    (plain, stands), (changed, stands_too) = scale_free(digits), scale_free(digits, after)
    assert stands.equal(stands_too)
    assert (plain.effort != changed.effort).sum() <= 2  # a slope may lie between two grades


def test_the_scale_free_attack_is_no_weaker_than_the_original(digits):
    _, original = scale_free(digits, attack=partial(bandits, loss=log_odds_of_error))
    assert 0 < scale_free(digits)[1].sum() <= original.sum() < 55


def test_a_sample_meets_the_same_scale_free_attack_in_any_batch(digits):
    (whole, _), (part, _) = scale_free(digits), scale_free(digits, rows=range(20, 40))
    assert whole.effort[20:40].equal(part.effort)


def test_flat_outputs_are_noted_on_the_samples_that_they_save(digits):
    assert not scale_free(digits)[0].symptoms.any()
    found, stands = scale_free(digits, lambda logits: (logits / 4).round())
    assert (found.symptoms[stands] == Symptom.FLAT_OUTPUTS).float().mean() > 0.9
    assert not found.symptoms[~stands].any()
