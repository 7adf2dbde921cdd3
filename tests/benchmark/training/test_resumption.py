import signal
import subprocess
import sys
from dataclasses import replace

import pytest
from safetensors.torch import load_file

from lcabench.benchmark.data.tracks import DIGITS
from lcabench.benchmark.models.description import VOneFrontend
from lcabench.benchmark.models.presets import describe_resnet
from lcabench.benchmark.training import codes, loop
from lcabench.benchmark.training.pipeline import train
from lcabench.benchmark.training.recipe import PGDAdversary
from lcabench.benchmark.training.recipes import get_recipe
from tests.benchmark.helpers import CPU

# The command, with a snapshot after each step and a real kill in the middle of the 25th.
KILLED = """
import itertools, os, torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from lcabench.benchmark.training import loop
from lcabench.cli import main
loop.SNAPSHOT_SECONDS, steps = 0, itertools.count(1)
register_optimizer_step_post_hook(lambda *_: next(steps) == 25 and os.kill(os.getpid(), 9))
main()
"""

RESNET = replace(get_recipe("digits-resnet"), epochs=2, images=128, batch_size=32)
DICTIONARY = replace(get_recipe("digits-dictionary"), updates=8)
CASES = {
    "lca": DICTIONARY,
    "krotov": replace(DICTIONARY, rule="krotov"),
    "stored codes": replace(
        RESNET, model=get_recipe("digits-lcanet").model, dictionary=replace(DICTIONARY, updates=2), augmentation="shift"
    ),
    "adversary": replace(RESNET, adversary=PGDAdversary(0.5, 2), augmentation="crop", half_precision=True),
    "noise": replace(RESNET, model=describe_resnet(DIGITS, (8,), (1,), VOneFrontend(simple=4, complex=4, stride=1))),
}


def same(first, second):
    first, second = load_file(first), load_file(second)
    return all(first[key].equal(second[key]) for key in first)


@pytest.mark.slow
def test_a_killed_command_resumes_to_the_same_weights(empty_home, tmp_path, monkeypatch):
    def run(code, output):
        command = [sys.executable, "-c", code, "train", "digits-resnet", "--epochs", "3", "--output", output]
        return subprocess.run(command, capture_output=True, text=True)

    assert run(KILLED, tmp_path / "model.safetensors").returncode == -signal.SIGKILL
    assert not (tmp_path / "model.safetensors").exists()
    resumed = run("from lcabench.cli import main; main()", tmp_path / "model.safetensors")
    assert "Resuming" in resumed.stderr
    assert "left" in resumed.stderr
    monkeypatch.setenv("LCABENCH_HOME", str(tmp_path / "other"))
    assert same(tmp_path / "model.safetensors", train(replace(get_recipe("digits-resnet"), epochs=3), 0, CPU))


@pytest.mark.parametrize("case", CASES)
def test_every_kind_of_run_resumes_to_the_same_weights(case, empty_home, tmp_path, monkeypatch):
    monkeypatch.setattr(codes, "PART_VALUES", 50 * 64)
    undisturbed, other_seed = (train(CASES[case], seed, CPU) for seed in (0, 1))
    monkeypatch.setenv("LCABENCH_HOME", str(tmp_path / "other"))
    monkeypatch.setattr(loop, "SNAPSHOT_SECONDS", 0)
    seeded, begun = loop.TrainingRun.seeded, []

    def interrupting(run, *purpose):
        if purpose[0] == "step":
            begun.append(purpose[1])
            if purpose[1] == 5 and begun.count(5) == 1:
                raise KeyboardInterrupt
        return seeded(run, *purpose)

    monkeypatch.setattr(loop.TrainingRun, "seeded", interrupting)
    with pytest.raises(KeyboardInterrupt):
        train(CASES[case], 0, CPU)
    assert same(train(CASES[case], 0, CPU), undisturbed)
    assert begun[-9:] == [0, 1, 2, 3, 4, 5, 5, 6, 7]
    assert not same(other_seed, undisturbed)
