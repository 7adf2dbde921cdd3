import numpy as np
import pytest
import torch
from scipy import ndimage, stats
from torchvision.transforms.functional import gaussian_blur

from lcabench.benchmark.corruptions.paper import corrupt

FILL = (0.25, 0.5, 0.75)
SHAPES = [(3, 32, 32), (1, 8, 8), (3, 2, 24, 40)]  # the last is a clip of two frames
CONDITIONS = ["gaussian_noise", "gaussian_blur", "erasure"]


def pixels(count, shape):
    return torch.rand(count, *shape, generator=torch.Generator().manual_seed(0))


def erased(count, shape, area):
    """The erased pixels of every frame."""
    fill = FILL[: shape[0]]
    result = corrupt("erasure", torch.ones(count, *shape), area, range(count), fill).movedim(1, -1)
    mask = (result == torch.tensor(fill)).all(dim=-1)
    assert (result[~mask] == 1).all()
    return mask.flatten(0, -3).numpy()


@pytest.mark.parametrize("sigma", [0.05, 0.1, 0.2])
@pytest.mark.parametrize("level", [0.0, 0.5, 0.9])
def test_noise_is_a_clipped_normal(sigma, level):
    noisy = corrupt("gaussian_noise", torch.full((32, 3, 32, 32), level), sigma, range(32), FILL).numpy()
    points = np.linspace(0, 0.999, 50)
    shares = (noisy.reshape(-1, 1) <= points).mean(axis=0)
    assert np.abs(shares - stats.norm(level, sigma).cdf(points)).max() < 0.006
    assert 0 <= noisy.min() <= noisy.max() <= 1


def test_noise_is_independent_between_samples_and_channels():
    noisy = corrupt("gaussian_noise", torch.full((4, 3, 32, 32), 0.5), 0.1, range(4), FILL)
    assert np.abs(np.corrcoef(noisy.reshape(12, -1)) - np.eye(12)).max() < 0.12


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("sigma", [0.5, 1, 2])
def test_blur_is_torchvisions(shape, sigma):
    x = pixels(3, shape)
    expected = gaussian_blur(x.flatten(0, -3), [5, 5], [sigma, sigma]).reshape(x.shape)
    torch.testing.assert_close(corrupt("gaussian_blur", x, sigma, range(3), FILL), expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("area", [0.1, 0.25, 0.5])
def test_erasure_fills_one_rectangle_of_the_area_in_each_frame(shape, area):
    masks = erased(200, shape, area)
    for mask in masks:
        (box,) = ndimage.find_objects(mask.astype(int))
        rows, columns = mask[box].shape
        assert mask[box].all()
        assert 0.3 <= rows / columns <= 3.3
        assert mask.sum() == pytest.approx(area * mask.size, rel=0.025, abs=0.5)
    assert masks.any(axis=0).mean() > 0.95


@pytest.mark.parametrize("area", [0.1, 0.25, 0.5])
def test_erasure_favours_no_side_and_no_direction(area):
    masks = erased(2000, (3, 32, 32), area)
    coverage = masks.mean(axis=0)
    for mirrored in (coverage[::-1], coverage[:, ::-1], coverage.T):
        assert np.abs(coverage - mirrored).max() < 0.07
    assert len(set(masks.any(axis=1).sum(axis=1))) > 3


def test_each_frame_has_its_own_rectangle():
    masks = erased(20, (3, 2, 24, 40), 0.25)
    assert (masks[::2] != masks[1::2]).any(axis=(1, 2)).all()


@pytest.mark.parametrize("condition", CONDITIONS)
def test_a_sample_is_corrupted_alike_in_any_batch(condition):
    x, keys = pixels(6, SHAPES[0]), [9, 8, 7, 2**62, 5, 4]
    together = corrupt(condition, x, 0.5, keys, FILL)
    for row in range(6):
        assert torch.equal(corrupt(condition, x[row : row + 1], 0.5, keys[row : row + 1], FILL)[0], together[row])
    assert torch.equal(x, pixels(6, SHAPES[0]))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("condition", CONDITIONS)
def test_a_gpu_gives_the_same_pixels(condition):
    x = pixels(3, SHAPES[0])
    found, expected = (corrupt(condition, batch, 0.5, range(3), FILL) for batch in (x.cuda(), x))
    torch.testing.assert_close(found, expected, check_device=False)
