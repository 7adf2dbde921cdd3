"""A model answers in the track's class order, whatever its own."""

import copy
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lcabench import export_model, load_model
from lcabench.benchmark.acceleration.optimise import optimised
from lcabench.benchmark.checkpoints.classes import classes_in
from lcabench.benchmark.checkpoints.settings import parse_settings, spell
from lcabench.benchmark.data import tracks
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.data.tracks import DIGITS, UCF101
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.pretrained.examples import EXAMPLES
from tests.benchmark.checkpoints import authors

NAMES = ("a", "b", "c", "f", "d", "e", "g", "h", "i", "j")  # a cycle of three, which is not its own inverse


@pytest.fixture
def lettered(digits, monkeypatch):
    """The digits, under names that are not in sorted order."""
    monkeypatch.setitem(tracks.FIXED, "digits", track := replace(DIGITS, classes=NAMES))
    return Dataset(track, digits.images, digits.labels)


def with_outputs(net, classes):
    net, rows = copy.deepcopy(net), [NAMES.index(name) for name in classes]
    net.linear.load_state_dict({key: tensor[rows] for key, tensor in net.linear.state_dict().items()})
    return net.state_dict()


@pytest.mark.parametrize(
    ("classes", "settings", "shown"),
    [
        (sorted(NAMES), [], ("ascii", "inferred")),
        (NAMES, [], ("track", "inferred")),
        (sorted(NAMES), ["classes=Alphabetical"], ("ascii", "declared")),
        (NAMES[::-1], [f"classes={[name.upper() for name in NAMES[::-1]]}"], ("j,i,h,g,e,d,f,c,b,a", "declared")),
    ],
)
def test_the_logits_come_in_the_tracks_order(classes, settings, shown, digits_net, lettered, opened, tmp_path):
    network = opened(with_outputs(digits_net, classes), *settings, "claimed_accuracy=88", dataset=lettered)
    assert (authors.values(network)["classes"], authors.sources(network)["classes"]) == shown
    assert network.card.warnings == []
    pixels, again = torch.from_numpy(lettered.pixels(range(8))), load_model(export_model(network, tmp_path / "again"))
    for model in (network, again, optimised(network, pixels)):
        torch.testing.assert_close(model(pixels), digits_net(pixels), atol=1e-4, rtol=0)


def test_thin_evidence_is_a_question_and_a_wrong_declaration_a_warning(lettered, opened):
    path, few = EXAMPLES["digits-resnet"].path, slice(20)
    weights = load_model(path).state_dict()
    for key in ("backbone.head.linear.weight", "backbone.head.linear.bias"):
        weights[key] = weights[key][[NAMES.index(name) for name in sorted(NAMES)]]
    constants = f"mean={DIGITS.mean[0]}", f"std={DIGITS.std[0]}"
    (warning,) = opened(weights, *constants, "classes=track", dataset=lettered).card.warnings
    assert warning == "The model's answers suggest classes=ascii, not track as declared."
    rows = [
        *((lettered.labels < 3) | (lettered.labels > 5)).nonzero()[0],
        *(lettered.labels[few] == 3).nonzero()[0][:2],
    ]
    with pytest.raises(InputError, match="Set classes=ascii or classes=track"):
        opened(weights, *constants, dataset=Dataset(lettered.track, lettered.images[rows], lettered.labels[rows]))


def test_sorting_moves_four_of_ucf101s_classes():
    moved = [name for name, own in zip(classes_in("ascii", UCF101), UCF101.classes, strict=True) if name != own]
    assert moved == ["HammerThrow", "Hammering", "JumpRope", "JumpingJack"]


@pytest.mark.parametrize(
    ("order", "fault"),
    [("0,1,x", "names 'x'"), ("0,1", "lacks '2', '3', '4' and 5"), ("0,1,2,3,4,5,6,7,8,9,9", "11 names")],
)
def test_a_faulty_list_is_named(order, fault):
    with pytest.raises(InputError, match=fault):
        classes_in(order, DIGITS)


@given(st.lists(st.text("aA é,'\"[]()", min_size=1, max_size=4), min_size=2, max_size=5, unique=True))
def test_any_names_survive_being_a_setting(names):
    (text,) = parse_settings([f"classes={spell(names)}"]).values()
    assert classes_in(text, replace(DIGITS, classes=tuple(names[::-1]))) == tuple(names)
