"""CIFAR-10 (Krizhevsky), from its binary or Python release."""

from pathlib import Path

from lcabench.benchmark.data.built_in import cifar_batches
from lcabench.benchmark.data.download import Archive
from lcabench.benchmark.data.records import FixedSource
from lcabench.benchmark.data.source import Added, AddOptions
from lcabench.benchmark.data.tracks import CIFAR10


class Cifar10Source(FixedSource):
    archive = Archive("https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a")

    def add(self, path: Path, options: AddOptions) -> Added:
        return self.install(cifar_batches.read(path, cifar_batches.CIFAR10_RELEASE), str(path))


SOURCE = Cifar10Source(
    CIFAR10,
    {
        "test": "8e2eb146ae340b09e24670f29cabc6326dba54da8789dab6768acf480273f65b",
        "train": "a0181da372c0d63a5920fdbea2ec3f83ecbc552d378218e1cb473cf634941a3b",
    },
)
