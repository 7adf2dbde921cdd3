import hashlib
import pickle
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from lcabench import evaluate, load_model
from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.built_in import cifar100, cifar_batches
from lcabench.benchmark.data.download import Archive
from lcabench.benchmark.data.preparation import add_own
from lcabench.benchmark.data.source import AddOptions
from lcabench.benchmark.data.tracks import CIFAR100, get_track
from lcabench.benchmark.errors import InputError
from tests.media import write_image

pytestmark = pytest.mark.usefixtures("empty_home")

RECORDS = np.random.default_rng(0).integers(0, 256, (600, 3073), np.uint8)
RECORDS[:, 0] = np.arange(600) % 100
TEST, TRAIN = RECORDS[:100], RECORDS[100:]


def binary(records):
    """Each image follows its coarse label and its fine one."""
    return np.column_stack([records[:, 0] // 5, records]).tobytes()


def pickled(records):
    labels = {b"fine_labels": records[:, 0].tolist(), b"coarse_labels": (records[:, 0] // 5).tolist()}
    return pickle.dumps({b"data": records[:, 1:].copy(), **labels})


BINARY = {"cifar-100-binary/test.bin": binary(TEST), "cifar-100-binary/train.bin": binary(TRAIN)}
PYTHON = {
    "cifar-100-python/test": pickled(TEST),
    "cifar-100-python/train": pickled(TRAIN),
    "cifar-100-python/meta": b"",
}


@pytest.fixture
def miniature(monkeypatch):
    monkeypatch.setattr(cifar_batches, "TEST_SIZE", len(TEST))
    monkeypatch.setattr(cifar100, "TEST_CONTENT", cifar100._content_digest(TEST))


@pytest.fixture
def real(shared, pack, empty_home):
    with np.load(shared / "data/cifar100/test.npz") as arrays:
        assert arrays["classes"].tolist() == list(CIFAR100.classes)
        pixels = arrays["images"].transpose(0, 3, 1, 2).reshape(10_000, -1)
        records = np.column_stack([arrays["labels"].astype(np.uint8), pixels])
    return datasets.load(datasets.add(CIFAR100, pack("release", {"test.bin": binary(records)})).track)


def test_the_real_test_set(real):
    assert (real.track.label, np.bincount(real.labels).tolist()) == ("CIFAR-100", [100] * 100)
    sample = real.pixels(slice(None, None, 5)).astype(float)
    assert sample.mean(axis=(0, 2, 3)) == pytest.approx(CIFAR100.mean, abs=0.01)
    assert sample.std(axis=(0, 2, 3)) == pytest.approx(CIFAR100.std, abs=0.01)


@pytest.mark.slow
@pytest.mark.usefixtures("real")
@pytest.mark.parametrize(("name", "stated"), [("cifar100_resnet20", 6731), ("cifar100_resnet20_adv", 6194)])
def test_public_checkpoints_get_their_stated_accuracy(shared, name, stated):
    model = load_model(shared / "more-checkpoints" / f"{name}.pth", track="cifar100")
    result = evaluate(model, "cifar100", samples=10_000, seeds=[0], only="clean", progress=False)
    assert [(row.correct, row.total) for row in result.results] == [(stated, 10_000)]


def test_the_address_and_checksum_are_torchvisions():
    from torchvision.datasets import CIFAR100 as THEIRS

    assert cifar100.Cifar100Source.archive == (THEIRS.url, THEIRS.tgz_md5)


@pytest.mark.usefixtures("miniature")
class TestAdd:
    def test_both_releases_give_the_same_track(self, pack):
        digests = set()
        for name, files in (("folder", BINARY), ("a.tar.gz", PYTHON), ("a.zip", BINARY)):
            track = datasets.add(CIFAR100, pack(name, files)).track
            for split, records in (("test", TEST), ("train", TRAIN)):
                dataset = datasets.load(track, split)
                assert dataset.labels.tolist() == records[:, 0].tolist()
                np.testing.assert_array_equal(dataset.images, records[:, 1:].reshape(-1, 3, 32, 32))
            digests.add(datasets.digest(track))
            datasets.remove("CIFAR-100")
        assert len(digests) == 1

    def test_another_order_ranks_apart(self, pack):
        first, reordered = datasets.add(CIFAR100, pack("a", BINARY)).track, pack("b", {"test": pickled(TEST[::-1])})
        with pytest.raises(InputError, match="--replace"):
            datasets.add(CIFAR100, reordered)
        second = datasets.add(CIFAR100, reordered, AddOptions(replace=True)).track
        assert datasets.digest(first) != datasets.digest(second)

    @pytest.mark.parametrize(
        ("files", "message"),
        [
            ({"test.bin": binary(TRAIN[:100])}, "test images or labels .* differ"),
            (BINARY | {"cifar-100-binary/train.bin": binary(TRAIN // 2)}, "training labels .* differ"),
            ({"test.bin": binary(TEST)[:-1]}, "truncated"),
            ({"test.bin": TEST.tobytes()}, "looks like CIFAR-10,"),
            ({"test_batch": b""}, "looks like CIFAR-10,"),
        ],
    )
    def test_a_wrong_file_installs_nothing(self, pack, files, message):
        with pytest.raises(InputError, match=message):
            datasets.add(CIFAR100, pack("folder", files))
        assert not datasets.installed(get_track("cifar100"))

    def test_it_downloads_on_first_use(self, pack, monkeypatch):
        archive = pack("site/release.tar.gz", PYTHON)
        with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=archive.parent)) as http:
            threading.Thread(target=http.handle_request, daemon=True).start()
            monkeypatch.setenv("no_proxy", "127.0.0.1")
            url, md5 = f"http://127.0.0.1:{http.server_port}/{archive.name}", hashlib.md5(archive.read_bytes())
            monkeypatch.setattr(cifar100.SOURCE, "archive", Archive(url, md5.hexdigest()))
            assert datasets.ensure(CIFAR100).track.test_size == len(TEST)
        assert len(datasets.ensure(get_track("cifar100"), "train")) == len(TRAIN)


@pytest.mark.parametrize("name", ["cifar100", "cifar-100", "imagenet"])
def test_an_own_track_from_before_the_name_was_built_in_still_opens(tmp_path, empty_home, name):
    for label in "ab":
        write_image(tmp_path / f"set/{label}/0.png", np.zeros((8, 8), np.uint8))
    digest = datasets.digest(add_own("set", tmp_path / "set").track)
    shutil.move(empty_home / "data/set", empty_home / "data" / name)
    dataset = datasets.ensure(get_track(name))
    assert (dataset.track.classes, len(dataset), datasets.digest(dataset.track)) == (("a", "b"), 2, digest)
