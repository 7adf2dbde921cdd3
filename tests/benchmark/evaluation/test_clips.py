"""The protocol on video, with models whose answers are known."""

import numpy as np
import pytest
import torch
from torch import nn

from lcabench import evaluate
from lcabench.benchmark.attacks import audit
from lcabench.benchmark.attacks.classifier import Classifier
from lcabench.benchmark.attacks.norms import Budget
from lcabench.benchmark.data import datasets, preparation
from lcabench.benchmark.data.tracks import HMDB51
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.protocols.shards import MAX_VALUES, split
from tests.benchmark.helpers import CPU, Wrapped, batch_of
from tests.media import ColourReader, solid, write_video

READER = ColourReader(255 * np.eye(3))


def test_a_video_gets_its_clips_mean_probability(tmp_path, empty_home):
    red, green, slightly_green = (200, 0, 0), (0, 200, 0), (100, 104, 0)
    # A majority vote would miss the first video, and mean logits the second.
    videos = {"a/1.avi": [slightly_green] * 2 + [red], "b/2.avi": [(0, 60, 0)] * 2 + [red], "c/3.avi": [green]}
    for name, colours in videos.items():
        write_video(tmp_path / "set" / name, np.concatenate([solid(colour) for colour in colours]))
    preparation.add_own("set", tmp_path / "set", size=8)
    result = evaluate(READER, "set", "smoke", only="clean,video", progress=False)
    assert {(row.family, row.correct, row.total) for row in result.results} == {("clean", 3, 7), ("video", 2, 3)}


def test_masked_gradients_on_video_are_audited_in_linf(colours):
    model = Wrapped(READER, before=lambda pixels: (pixels * 255).round() / 255)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(audit, "AUDIT_SETTINGS", type(audit.AUDIT_SETTINGS)(apgd_steps=5, square_queries=10))
        result = evaluate(model, "colours", "smoke", seeds=[0], only="pgd", progress=False)
    assert result.plan.audit == "required"
    correct = {name: [row.correct for row in result.results if row.family == name] for name in result.plan.hashes}
    # Nine of the twelve clips lead by 12 levels, so 8 up and 8 down is enough, and 4 is not.
    assert correct == {"pgd": [12] * 5, "full_audit": [12, 12, 12, 12, 3]}
    assert result.scores.families["audit"].accuracy == 3 / 12


@pytest.mark.parametrize("attack", [audit._square, lambda *given: audit._apgd(*given, audit.log_odds_of_error)])
def test_the_audits_attacks_break_a_clip_on_their_own(colours, attack):
    classifier, batch = Classifier(READER, colours, CPU), batch_of(colours, [1, 5])
    found = attack(classifier, batch, Budget("linf", 8 / 255))
    assert classifier.correct(batch).all()
    assert not classifier.correct(batch.at(found)).any()
    assert (found - batch.pixels).abs().max() <= 8.001 / 255


def test_large_samples_come_in_small_calls_and_shards(tmp_path, empty_home):
    class Noisy(nn.Module):
        def forward(self, pixels):
            sizes.append(len(pixels))
            return pixels.flatten(2).mean(dim=2).repeat(1, 17) + torch.randn(len(pixels), 51)

    sizes = []
    write_video(tmp_path / "a.avi", solid((9, 9, 9), 12 * 20))
    (tmp_path / "wave_test_split1.txt").write_text("a.avi 2")
    dataset = datasets.load(datasets.add(HMDB51, tmp_path).track)
    classifier = Classifier(Noisy(), dataset, CPU, frozen=False)
    assert max(sizes) == 2
    sizes.clear()
    classifier.gradient(batch_of(dataset, [0]), audit.log_odds_of_error)
    assert sizes == [2] * 5
    shards = split(plan := Plan.of(dataset.track, "quick"), seconds_per_pass=1e-9)
    assert max(len(shard) * plan.lines(shard.family) for shard in shards) * dataset.images[0].size <= MAX_VALUES
