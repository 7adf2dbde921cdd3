import hashlib
import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from lcabench.benchmark.attacks.classifier import Classifier
from lcabench.benchmark.data import cifar10c
from lcabench.benchmark.data.cifar10c import CORRUPTIONS
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.data.tracks import CIFAR10
from lcabench.benchmark.errors import InputError, MissingDataError
from lcabench.benchmark.evaluation.runner import run_shard
from lcabench.benchmark.protocols.family import STANDING
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.protocols.shards import Shard
from lcabench.benchmark.results.measurements import Measurements
from tests.benchmark.helpers import CPU, Wrapped

SIZE = 3
RANDOM = np.random.default_rng(0)
DATASET = Dataset(CIFAR10, RANDOM.integers(0, 256, (SIZE, 3, 32, 32), np.uint8), np.array([3, 8, 8]))
LABELS = np.tile(DATASET.labels, 5).astype(np.uint8)
ARRAYS = {name: RANDOM.integers(0, 256, (5 * SIZE, 32, 32, 3), np.uint8) for name in CORRUPTIONS}


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def release(folder="CIFAR-10-C", **changes):
    files = {name: npy(array) for name, array in {"labels": LABELS, **ARRAYS}.items()} | changes
    return {f"{folder}/{name}.npy": content for name, content in files.items() if content is not None}


def test_the_expected_labels_are_the_test_labels_five_times(cifar10):
    assert hashlib.sha256(np.tile(cifar10.labels, 5).astype(np.uint8)).hexdigest() == cifar10c.LABELS_SHA256


def test_regenerated_images_drift_further_with_severity(cifar10):
    variants = np.stack([cifar10c.regenerate(cifar10.images[index], index) for index in range(50)])
    drift = np.abs(variants.astype(int) - cifar10.images[:50, None, None]).mean(axis=(0, 3, 4, 5))
    assert (drift[:, -1] > drift[:, 0]).all()
    assert drift.min() > 0.5
    assert drift.max() < 50


@pytest.mark.usefixtures("empty_home")
class TestRegenerated:
    def test_an_image_is_the_same_in_any_request(self, tmp_path, monkeypatch):
        together = cifar10c.load(DATASET, [2, 0, 2])
        monkeypatch.setenv("LCABENCH_HOME", str(tmp_path / "another"))
        assert together.shape == (3, 11, 5, 3, 32, 32)
        assert (cifar10c.load(DATASET, [0])[0] == together[1]).all()
        assert (cifar10c.load(DATASET, [2])[0] == together[[0, 2]]).all()
        assert cifar10c.source() == "regenerated"

    def test_noise_differs_between_images_and_severities(self):
        grey = np.full((3, 32, 32), 128, np.uint8)
        noise = np.stack([cifar10c.regenerate(grey, index)[[0, 3]] for index in (0, 1)]).reshape(20, -1)
        assert np.abs(np.corrcoef(noise) - np.eye(20)).max() < 0.1

    def test_an_image_is_regenerated_once(self, monkeypatch):
        first = cifar10c.load(DATASET, [1])
        monkeypatch.delattr(cifar10c, "regenerate")
        assert (cifar10c.load(DATASET, [1]) == first).all()

    def test_preparing_reads_the_test_set_only_for_what_is_missing(self, monkeypatch):
        monkeypatch.setattr(cifar10c.datasets, "load", lambda track: DATASET)
        cifar10c.prepare([1])
        expected = cifar10c.regenerate(DATASET.images[1], 1)
        monkeypatch.delattr(cifar10c.datasets, "load")
        monkeypatch.delattr(cifar10c, "regenerate")
        cifar10c.prepare([1, 1])
        assert (cifar10c.load(DATASET, [1])[0] == expected).all()

    def test_a_truncated_cache_file_is_replaced(self, empty_home):
        first = cifar10c.load(DATASET, [1])
        (path,) = empty_home.rglob("*.bin")
        path.write_bytes(b"half")
        assert (cifar10c.load(DATASET, [1]) == first).all()


class TestOfficial:
    @pytest.fixture(autouse=True)
    def miniature(self, empty_home, monkeypatch):
        monkeypatch.setattr(cifar10c, "TEST_SIZE", SIZE)
        monkeypatch.setattr(cifar10c, "LABELS_SHA256", hashlib.sha256(LABELS).hexdigest())

    @pytest.mark.parametrize(
        ("name", "given"),
        [
            ("data", "data"),
            ("data", "data/CIFAR-10-C"),
            ("data/CIFAR-10-C.tar", "data"),
            ("c.tar",) * 2,
            ("c.zip",) * 2,
        ],
    )
    def test_files_replace_the_regenerated_images(self, pack, name, given, tmp_path):
        regenerated = cifar10c.digest()
        pack(name, release())
        cifar10c.add(tmp_path / given)
        variants = cifar10c.load(DATASET, [2, 0])

        assert cifar10c.source() == "official"
        assert cifar10c.digest() != regenerated
        for row, column, severity in np.ndindex(2, 11, 5):
            expected = ARRAYS[CORRUPTIONS[column]][severity * SIZE + (2, 0)[row]]
            assert (variants[row, column, severity] == expected.transpose(2, 0, 1)).all()

    def test_cifar100c_beside_it_is_passed_over(self, pack):
        cifar10c.add(pack("data", release("CIFAR-100-C", labels=npy(LABELS + 50)) | release("more/CIFAR-10-C")))
        assert cifar10c.source() == "official"

    def test_the_other_eight_are_measured_once_installed_and_stay_outside_the_score(self, pack):
        cifar10c.add(pack("eleven", release(snow=npy(ARRAYS["fog"]))))
        before = Plan.of(CIFAR10, "smoke")
        others = {name: npy(np.full_like(ARRAYS["fog"], label)) for label, name in enumerate(cifar10c.OTHERS)}
        cifar10c.add(pack("all", release(**others)))
        plan = Plan.of(CIFAR10, "smoke").model_copy(update={"test_size": SIZE, "samples": SIZE})
        assert plan.hashes == before.hashes | {"cifar10c_other": plan.hashes["cifar10c_other"]} != before.hashes

        reads_a_pixel = Wrapped(nn.Flatten(), after=lambda pixels: -(255 * pixels[:, :1] - torch.arange(10)).abs())
        shard = Shard("cifar10c_other", 0, SIZE)
        measured = run_shard(Classifier(reads_a_pixel, DATASET, CPU), DATASET, plan, shard).measured
        measurements = Measurements.of(plan, [measured])
        assert {row.condition for row in measurements.rows() if row.correct} == {cifar10c.OTHERS[DATASET.labels[0]]}
        for family in before.hashes:
            measurements.outcomes[family][:] = STANDING
        assert replace(measurements).summary().overall.accuracy == 1

    def test_labels_of_a_wider_type(self, pack):
        cifar10c.add(pack("data", release(labels=npy(LABELS.astype(np.int64)))))
        assert cifar10c.source() == "official"

    @pytest.mark.parametrize(
        ("changes", "message"),
        [
            ({"fog": None, "saturate": None}, "lacks fog.npy, saturate.npy"),
            ({"labels": None}, "lacks labels.npy"),
            ({"labels": npy(LABELS + 50)}, "belongs to CIFAR-100-C"),
            ({"labels": npy(LABELS[::-1])}, "differs from CIFAR-10's labels"),
            ({"fog": npy(ARRAYS["fog"])[:-1]}, "fog.npy is truncated"),
            ({"fog": npy(ARRAYS["fog"][:SIZE])}, r"holds uint8 \(3, 32, 32, 3\)"),
            ({"fog": npy(ARRAYS["fog"] / 255)}, "holds float64"),
            ({"fog": b"version https://git-lfs.github.com/spec/v1"}, "not a NumPy array file"),
            ({"fog": npy(ARRAYS["fog"]).replace(b"}", b"(", 1)}, "not a NumPy array file"),
        ],
        ids=lambda value: value if isinstance(value, str) else "",
    )
    def test_a_wrong_file_changes_nothing(self, pack, changes, message, empty_home):
        with pytest.raises(InputError, match=message):
            cifar10c.add(pack("c.tar", release(**changes)))
        assert cifar10c.source() == "regenerated"
        assert not list(empty_home.rglob("*.npy"))

    def test_half_an_archive(self, pack):
        path = pack("c.tar", release())
        path.write_bytes(path.read_bytes()[:100_000])
        with pytest.raises(InputError, match="truncated"):
            cifar10c.add(path)

    def test_the_digest_follows_the_content(self, pack, empty_home):
        digests = []
        for name, files in (("a", release()), ("b.tar", release()), ("c", release(fog=npy(ARRAYS["contrast"])))):
            cifar10c.add(pack(name, files))
            digests.append(cifar10c.digest())
        assert digests[0] == digests[1] != digests[2]
        assert len(list(empty_home.rglob("fog.npy"))) == 1

    def test_a_lost_file_is_reported_and_not_regenerated(self, pack, empty_home):
        cifar10c.add(pack("data", release()))
        next(empty_home.rglob("fog.npy")).unlink()
        with pytest.raises(MissingDataError, match=r"fog\.npy is missing"):
            cifar10c.load(DATASET, [0])
