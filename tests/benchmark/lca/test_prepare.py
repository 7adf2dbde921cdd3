"""Compiling, caching and other processors, each in a process of its own."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lcabench.benchmark import lca
from lcabench.benchmark.runtime.native.simd import LANES

SCRIPT = """
import sys
import torch
from numba.core import event
from lcabench.benchmark import lca

with event.install_recorder("numba:compile") as preparing:
    lca.prepare()

def refuse_writes(name, arguments):
    assert name != "open" or not set("wax+") & set(arguments[1] or ""), arguments

sys.dont_write_bytecode = True
sys.addaudithook(refuse_writes)
from lcabench.benchmark.lca.layers import LCAConv2d, LCAConv3d
from lcabench.benchmark.runtime.native.simd import LANES

torch.manual_seed(0)
with event.install_recorder("numba:compile") as working:
    for layer, shape in [
        (LCAConv2d(3, 128, tau=100, iterations=60), (3, 32, 32)),
        (LCAConv2d(1, 5, (13, 3), 1, tau=20, iterations=30, nonnegative=False), (1, 9, 7)),
        (LCAConv3d(2, 20, (3, 5, 5), (1, 2, 2), tau=20, iterations=30), (2, 4, 9, 10)),
    ]:
        images = torch.rand(1, *shape, requires_grad=True)
        codes = layer(images), layer(images.double())
        ours, dense = (torch.autograd.grad(code.square().sum(), images)[0] for code in codes)
        assert (codes[0] - codes[1]).abs().max() < 2e-5 * codes[1].max()
        assert (ours - dense).norm() < 1e-3 * dense.norm()
assert not working.buffer
print("compiled" if preparing.buffer else "loaded", LANES)
"""


def outcome(folder=None, **variables):
    command, environment = [sys.executable, "-c", SCRIPT], os.environ | variables
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    verb, lanes = done.stdout.split()
    return verb, int(lanes)


@pytest.mark.slow
def test_eight_lanes_give_the_same_answers():
    """Those of AVX2. A processor with no more runs its own kernels, which are compiled already."""
    narrowed = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"} if LANES > 8 else {}
    assert outcome(**narrowed)[1] == min(LANES, 8)


@pytest.mark.slow
def test_four_lanes_give_the_same_answers_and_are_cached_in_the_home_as_a_last_resort(tmp_path):
    """Those of NEON. One compilation serves both questions, since it is slow."""
    package = tmp_path / "lcabench" / "benchmark"
    shutil.copytree(Path(lca.__file__).parents[1], package, ignore=shutil.ignore_patterns("__pycache__"))
    (package.parent / "__init__.py").touch()
    blocked = package / "lca" / "sparse" / "__pycache__"
    blocked.touch()  # a file in place of a folder stops even root
    variables = {"HOME": blocked, "XDG_CACHE_HOME": blocked, "NUMBA_CACHE_DIR": "", "LCABENCH_HOME": tmp_path / "home"}
    variables |= {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}

    with ThreadPoolExecutor() as pool:  # started together, so that the second has to wait for the first
        outcomes = pool.map(lambda _: outcome(tmp_path, **variables), range(2))
    assert sorted(outcomes) == [("compiled", 4), ("loaded", 4)]
    assert any((tmp_path / "home" / "cache" / "kernels").rglob("*.nbc"))
