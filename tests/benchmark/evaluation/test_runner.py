import numpy as np
import pytest
import torch

from lcabench import load_model
from lcabench.benchmark.attacks import pgd
from lcabench.benchmark.attacks.classifier import Classifier
from lcabench.benchmark.attacks.proposal import Proposal
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.evaluation import runner
from lcabench.benchmark.pretrained.examples import EXAMPLES
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.protocols.shards import Shard
from tests.benchmark.helpers import CPU, Wrapped, batch_of, counts, linear_model, measure


def noisy(model, sigma=0.5):
    return Wrapped(model, after=lambda logits: logits + sigma * torch.randn_like(logits))


@pytest.mark.parametrize("family", ["clean", "corruption", "pgd", "worst_case", "bandits"])
def test_counts_do_not_depend_on_batch_or_shard_size(digits, digits_resnet, family):
    whole = measure(digits_resnet, digits, family, samples=12, seeds=(0, 1))
    pieces = measure(digits_resnet, digits, family, samples=12, seeds=(0, 1), shard_size=7, batch_size=11)
    assert np.abs(counts(whole, family) - counts(pieces, family)).max() <= 1
    assert (whole.standing[family] != pieces.standing[family]).mean() < 0.02


def test_an_lcanets_counts_do_not_either(digits):
    model = load_model(EXAMPLES["digits-lcanet"].path)
    whole, pieces = (measure(model, digits, "pgd", 12, **how) for how in ({}, {"shard_size": 7, "batch_size": 5}))
    assert np.abs(counts(whole, "pgd") - counts(pieces, "pgd")).max() <= 1


def test_cifar10c_counts_do_not_either(cifar10, resnet20):
    whole, pieces = (
        measure(resnet20, cifar10, "cifar10c", 8, **how) for how in ({}, {"shard_size": 3, "batch_size": 2})
    )
    assert np.array_equal(whole.outcomes["cifar10c"], pieces.outcomes["cifar10c"])
    assert len(set(counts(whole, "cifar10c"))) > 2


def test_a_seed_sees_the_same_noise_whichever_others_run(digits, digits_resnet):
    alone, together = (measure(digits_resnet, digits, "corruption", 50, seeds) for seeds in [(2,), (0, 1, 2)])
    assert np.array_equal(alone.outcomes["corruption"][0], together.outcomes["corruption"][2])


@pytest.mark.parametrize("family", ["corruption", "pgd"])
def test_a_randomised_models_own_noise_is_keyed_too(digits, family):
    model = noisy(linear_model(), sigma=2)
    whole, pieces = (measure(model, digits, family, 4, shard_size=size) for size in (4, 3))
    assert np.array_equal(whole.outcomes[family], pieces.outcomes[family])


def test_a_randomised_model_is_not_broken_by_luck(digits):
    """At the smallest radius the attack can do nearly nothing, while 64 noisy tries would break most samples."""
    model = noisy(linear_model(), sigma=1.5)
    clean = counts(measure(model, digits, "clean", 597), "clean")[0] / 597
    attacked = measure(model, digits, "pgd", 14)
    assert 0.6 < clean < 0.85
    assert counts(attacked, "pgd")[:3].mean() / 14 > clean - 0.25


def test_randomness_is_detected_and_leaves_the_callers_generator_alone(digits):
    model = linear_model()
    state = torch.get_rng_state()
    assert Classifier(noisy(model, sigma=0.01), digits, CPU).randomised
    assert not Classifier(model, digits, CPU).randomised
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("extra", [lambda logits: logits, lambda logits: logits + torch.randn_like(logits)])
def test_a_model_that_reads_its_batch_mates_is_refused(digits, extra):
    model = Wrapped(linear_model(), before=lambda pixels: pixels - pixels.mean(dim=0), after=extra)
    with pytest.raises(InputError, match="other images in its batch"):
        Classifier(model, digits, CPU)


@pytest.mark.parametrize(
    ("after", "message"),
    [(lambda x: x[:, :7], "10 logits each"), (lambda x: (x, x), "a tuple"), (lambda x: x * torch.nan, "NaN")],
)
def test_unusable_outputs_are_named(digits, after, message):
    with pytest.raises(InputError, match=message):
        Classifier(Wrapped(linear_model(), after=after), digits, CPU)


def test_a_batch_that_does_not_fit_is_halved_until_it_does(digits):
    def small_card(pixels):
        if len(pixels) > 20:
            raise torch.OutOfMemoryError
        return pixels

    model, batch = linear_model(), batch_of(digits, range(100))
    classifier = Classifier(Wrapped(model, before=small_card), digits, CPU, batch_size=64)
    assert torch.allclose(classifier.logits(batch), model(batch.pixels), atol=1e-5)
    assert classifier.batch_size == 16


@pytest.mark.parametrize("cheat", [lambda pixels: 1 - pixels, lambda pixels: pixels - 1e-3])
def test_an_attack_cannot_leave_its_budget_or_the_pixel_range(digits, monkeypatch, cheat):
    monkeypatch.setattr(pgd, "pgd", lambda _, batch, *__, **___: Proposal(cheat(batch.pixels), batch.labels))
    with pytest.raises(RuntimeError, match="outside its budget"):
        measure(linear_model(), digits, "pgd", 4)


def test_every_adversarial_image_reproduces_its_misclassification(digits, digits_resnet):
    plan, classifier = Plan.of(digits.track, "smoke"), Classifier(digits_resnet, digits, CPU)
    for family in ("pgd", "bandits"):
        kept_images = runner.run_shard(classifier, digits, plan, Shard(family, 0, 16)).kept_images
        radii = {cell[1:3]: cell.value for cell in plan.family(family).cells}
        assert len(kept_images) >= 4
        for image in kept_images:
            pixels = image.pixels(digits.track.shape)
            change = (pixels - digits.pixels([image.sample])).ravel()
            length = np.linalg.norm(change, np.inf if image.condition == "linf" else 2)
            assert length <= radii[image.condition, image.severity] * 1.0001
            answer = digits_resnet(torch.tensor(pixels)[None]).argmax()
            assert answer == image.answer != image.label == digits.labels[image.sample]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("name", EXAMPLES)
def test_a_gpu_agrees_with_the_cpu(digits, name):
    from lcabench import evaluate

    model = load_model(EXAMPLES[name].path)
    cpu, gpu = (evaluate(model, "digits", "smoke", device=device, progress=False) for device in ("cpu", "cuda"))
    assert all(abs(a.correct - b.correct) <= 1 for a, b in zip(cpu.results, gpu.results, strict=True))
