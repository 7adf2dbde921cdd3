"""The test set, unchanged."""

from typing import TYPE_CHECKING

import numpy as np

from lcabench.benchmark.protocols.families.survey import SURVEY
from lcabench.benchmark.protocols.family import Family

if TYPE_CHECKING:
    from torch import Tensor

    from lcabench.benchmark.evaluation.runner import ShardRun

CLIPS_AT_ONCE = 32  # a long video would not fit in memory


def _by_sample(run: "ShardRun") -> list["Tensor"]:
    (cell,) = run.cells
    return [run.classify(cell, run.batch(cell))]


def _by_video(run: "ShardRun") -> list["Tensor"]:
    import torch

    starts = run.video_starts
    stops = starts[np.searchsorted(starts, run.indices) + 1]
    videos = zip(run.seeds.tolist(), run.indices.tolist(), stops.tolist(), strict=True)
    return [run.outcomes_of(torch.stack([_votes(run, seed, range(start, stop)) for seed, start, stop in videos]))]


def _votes(run: "ShardRun", seed: int, clips: range) -> "Tensor":
    """The sum of the clips' probabilities."""
    import torch

    parts = (clips[start : start + CLIPS_AT_ONCE] for start in range(0, len(clips), CLIPS_AT_ONCE))
    sums = [run.classifier.logits(run.clean_batch_of(seed, part)).softmax(dim=1).sum(dim=0) for part in parts]
    return torch.stack(sums).sum(dim=0)


CLEAN = Family("clean", "Clean", "The test images, unchanged.", _by_sample, passes=1, survey=SURVEY)
VIDEO = Family(
    "video",
    "Clean, by video",
    "Whole test videos, unchanged: the answer is the class with the highest mean probability over a video's clips.",
    _by_video,
    passes=1,  # for each clip
    draws="videos",
)
