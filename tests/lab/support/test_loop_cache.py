"""Compiled loops are kept in the cache, and none that is damaged or out of date is run."""

import os
import subprocess
import sys

import pytest

LOOP = """
from sidelab.lab.support.jit import compiled
from product.folder.constants import FACTOR

@compiled()
def scaled(values):
    return values[0] * FACTOR
"""
PROGRAM = """
import numpy as np
from product.folder.loops import scaled
print(scaled(np.array([3])), scaled(np.array([0.25])), len(scaled._cache_misses))
"""


@pytest.fixture
def run(tmp_path):
    """Gives two results, and how many of their loops had to be compiled."""
    (folder := tmp_path / "product/folder").mkdir(parents=True)
    (folder / "loops.py").write_text(LOOP)
    (folder / "constants.py").write_text("FACTOR = 2")
    environment = {**os.environ, "SIDELAB_CACHE": str(tmp_path / "cache")}
    command = [sys.executable, "-B", "-c", PROGRAM]
    return lambda: subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()


def test_a_loop_is_compiled_again_after_damage_or_a_change_to_another_file(run, tmp_path, rng):
    assert run() == ["6", "0.5", "2"]
    assert run() == ["6", "0.5", "0"]
    path = next(path for path in tmp_path.glob("cache/loops/*") if not path.suffix)
    damaged = bytearray(path.read_bytes())
    damaged[rng.integers(len(damaged))] ^= 1
    path.write_bytes(damaged)
    assert run() == ["6", "0.5", "1"]
    (tmp_path / "product/folder/constants.py").write_text("FACTOR = 4")
    assert run() == ["12", "1.0", "2"]


def test_a_loop_runs_where_no_cache_can_be_written(run, tmp_path):
    (tmp_path / "cache").touch()
    assert run() == ["6", "0.5", "2"]


def test_campaigns_keep_the_loops_of_the_analyses_too():
    program = (
        "import sidelab.campaigns, sidelab.analysis._kernels.sums as k; print(type(k.add_products._cache))"
    )
    assert "LoopCache" in subprocess.check_output([sys.executable, "-c", program], text=True)
