"""The handwritten digits that come with scikit-learn (Alpaydin and Kaynak, UCI)."""

from pathlib import Path

import numpy as np

from lcabench.benchmark.data.download import ByteReport
from lcabench.benchmark.data.records import FixedSource
from lcabench.benchmark.data.source import Added, AddOptions, SplitArrays
from lcabench.benchmark.data.tracks import DIGITS, Split, Track
from lcabench.benchmark.errors import InputError

# The file lists one handwritten form after another. The form that starts at row 1,157 runs on into the test rows,
# so training stops short of it.
TRAIN_SIZE = 1157


class DigitsSource(FixedSource):
    def add(self, path: Path, options: AddOptions) -> Added:
        raise InputError("The digits track comes with lcabench and needs no files.")

    def holds(self, track: Track, split: Split) -> bool:
        return True

    def load(self, track: Track, split: Split) -> SplitArrays:
        if not self.path(split).is_file():
            self._copy()
        return super().load(track, split)

    def download(self, progress: ByteReport, options: AddOptions) -> None:
        self._copy()

    def _copy(self) -> None:
        from sklearn.datasets import load_digits  # slow to import, which is why a copy is kept

        counts, labels = load_digits(return_X_y=True)
        records = np.column_stack([labels, np.rint(counts * 255 / 16)]).astype(np.uint8)
        self.install({"test": records[-DIGITS.test_size :], "train": records[:TRAIN_SIZE]}, "scikit-learn's copy")


SOURCE = DigitsSource(
    DIGITS,
    {
        "test": "8a8aa883e8297fa13856b079b446e7d0ebd4fa76d08461be2a3dab8f4118cc5f",
        "train": "b47c89695cc88786c146270acfd4079027137e640e567cf46bd7e5609b3c88d4",
    },
)
