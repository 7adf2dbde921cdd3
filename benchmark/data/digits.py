"""The handwritten digits that come with scikit-learn (Alpaydin and Kaynak, UCI)."""

import numpy as np
from numpy.typing import NDArray

from lcabench.benchmark.data.tracks import DIGITS, Split

# The file lists one handwritten form after another. The form that starts at row 1,157 runs on into the test rows,
# so training stops short of it.
TRAIN_SIZE = 1157


def read() -> dict[Split, NDArray[np.uint8]]:
    from sklearn.datasets import load_digits

    counts, labels = load_digits(return_X_y=True)
    records = np.column_stack([labels, np.rint(counts * 255 / 16)]).astype(np.uint8)
    return {"test": records[-DIGITS.test_size :], "train": records[:TRAIN_SIZE]}
