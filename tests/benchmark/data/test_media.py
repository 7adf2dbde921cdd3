from fractions import Fraction

import numpy as np
import pytest

from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.source import AddOptions
from lcabench.benchmark.errors import InputError
from tests.media import write_image, write_video

pytestmark = pytest.mark.usefixtures("empty_home")

GREY = np.arange(256, dtype=np.uint8).reshape(16, 16)
WIDE = GREY.astype(np.int32)


def add(folder, **options):
    return datasets.load(datasets.source_of("set").add(folder, AddOptions(**options)).track)


def tiffs(folder, first, second):
    write_image(folder / "a/0.tif", first)
    write_image(folder / "b/0.tif", second)
    return folder


@pytest.mark.parametrize(
    ("dtype", "white"), [("i4", 255), ("u2", 255), ("f4", 255), ("i4", 65535), ("u2", 65535), ("f4", 65535), ("f4", 1)]
)
def test_deep_images_give_the_same_pixels_on_any_usual_scale(tmp_path, dtype, white):
    dataset = add(tiffs(tmp_path / "set", *((grey * (white / 255)).astype(dtype) for grey in (GREY, GREY // 2))))
    np.testing.assert_array_equal(dataset.images[:, 0], [GREY, GREY // 2])


def test_a_dark_16_bit_image_stays_dark(tmp_path):
    dataset = add(tiffs(tmp_path / "set", GREY.astype("u2") * 257, GREY.astype("u2")))
    assert dataset.images.max(axis=(1, 2, 3)).tolist() == [255, 1]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (GREY.astype("u2") * 16, GREY.astype("u2"), "reach 4080"),
        (GREY.astype("f4") / 250, GREY.astype("f4") / 250, "reach 1.02"),
        (WIDE * 257, WIDE, "two scales"),
    ],
)
def test_an_unclear_scale_must_be_declared(tmp_path, first, second, message):
    with pytest.raises(InputError, match=f"{message}.*--white"):
        add(tiffs(tmp_path / "set", first, second))


def test_a_declared_white_is_used_and_ranks_apart(tmp_path):
    folder = tiffs(tmp_path / "set", GREY.astype("u2") * 16, GREY.astype("u2") * 16)
    dark, right = add(folder, white=65535), add(folder, white=4080, replace=True)
    np.testing.assert_array_equal(right.images[0, 0], GREY)
    assert dark.track.edition.digest != right.track.edition.digest


@pytest.mark.parametrize("rotation", [0, 90])
@pytest.mark.parametrize("suffix", ["mp4", "mov"])
def test_a_video_with_wide_pixels_keeps_its_shapes(tmp_path, suffix, rotation):
    shown = np.zeros((12, 64, 128, 3), np.uint8)
    shown[:, 16:48, 48:80] = 255
    write_video(tmp_path / f"set/a/square.{suffix}", shown, rotation=rotation)
    write_video(tmp_path / f"set/b/wide.{suffix}", shown[:, :, ::2], rotation=rotation, pixel_aspect=Fraction(2))
    for clip in add(tmp_path / "set").images:
        lit = clip[0, 0] > 127
        assert (lit.any(axis=0).sum(), lit.any(axis=1).sum()) == (32, 32)
