"""CIFAR-100 (Krizhevsky), from its binary or Python release.

Copies circulate in several orders. Any order of the official test images is accepted, and each ranks apart, because
a profile picks images by their place.
"""

import hashlib
from pathlib import Path

import numpy as np

from lcabench.benchmark.data import decoded
from lcabench.benchmark.data.built_in import cifar_batches
from lcabench.benchmark.data.download import Archive
from lcabench.benchmark.data.editions import EditionSource, installing
from lcabench.benchmark.data.media import DecodedSplit
from lcabench.benchmark.data.records import Records, records_digest
from lcabench.benchmark.data.source import Added, AddOptions
from lcabench.benchmark.data.tracks import CIFAR100
from lcabench.benchmark.errors import InputError

TEST_CONTENT = "381b7d98ce1e9b98232a8df0db0a22992654c39ff2433270656ab8ace5a45e65"  # see `_content_digest`


class Cifar100Source(EditionSource):
    archive = Archive("https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85")

    def add(self, path: Path, options: AddOptions) -> Added:
        splits = cifar_batches.read(path, cifar_batches.CIFAR100_RELEASE)
        test, train = splits["test"], splits.get("train")
        if _content_digest(test) != TEST_CONTENT:
            raise InputError(f"The test images or labels in {path} differ from CIFAR-100's. Use an unchanged copy.")
        if train is not None and not _is_balanced(train):
            raise InputError(f"The training labels in {path} differ from CIFAR-100's. Use an unchanged copy.")
        with installing(
            CIFAR100,
            records_digest(test),
            lambda scratch: _written(test, scratch),
            expected=len(test),
            split=None,
            may_replace=options.replace,
        ) as (added, scratch):
            if train is not None:
                written = _written(train, scratch)
                decoded.store(added.track, "train", written.pixels, written.rows, [])
                added.notes.append(f"Training set: {len(train):,} images.")
        return added


def _content_digest(records: Records) -> str:
    """A digest of the images and their labels that does not depend on their order."""
    digests = sorted(hashlib.sha256(record.tobytes()).digest() for record in records)
    return hashlib.sha256(b"".join(digests)).hexdigest()


def _is_balanced(records: Records) -> bool:
    classes = len(CIFAR100.classes)
    return np.array_equal(np.bincount(records[:, 0]), [len(records) // classes] * classes)


def _written(records: Records, scratch: Path) -> DecodedSplit:
    np.ascontiguousarray(records[:, 1:]).tofile(pixels := scratch / "pixels")
    rows = np.array([(label, 1, place) for place, label in enumerate(records[:, 0])], decoded.INDEX)
    return DecodedSplit(pixels, rows, np.zeros((2, 3)), [])  # the track has its own mean and std


SOURCE = Cifar100Source(CIFAR100.name)
