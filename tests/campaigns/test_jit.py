"""Compiled loops are kept in the cache, and none that is damaged or out of date is run."""

import os
import subprocess
import sys

import pytest

from sidelab._cache import _read_module

LOOP = """
from sidelab._jit import compiled
from product.folder import (
    constants,
)

@compiled()
def scaled(values):
    return values[0] * constants.FACTOR
"""
PROGRAM = """
import numpy as np
from product.folder.loops import scaled
print(*[scaled(np.array([value])) for value in {values}], len(scaled.stats.cache_misses))
"""
FULL_DISK = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))
"""


@pytest.fixture
def start(tmp_path):
    """Starts a process that prints two results, and how many of their loops it had to compile."""
    (folder := tmp_path / "product/folder").mkdir(parents=True)
    for package in (folder, folder.parent):
        (package / "__init__.py").touch()
    (folder / "loops.py").write_text(LOOP)
    (folder / "constants.py").write_text("from product.factor import FACTOR")
    (folder.parent / "factor.py").write_text("FACTOR = 2")
    environment = {**os.environ, "SIDELAB_CACHE": str(tmp_path / "cache"), "OPENBLAS_NUM_THREADS": "1"}

    def start(values=(3, 0.25), before="", after=""):
        command = [sys.executable, "-B", "-c", before + PROGRAM.format(values=values) + after]
        return subprocess.Popen(command, cwd=tmp_path, env=environment, text=True, stdout=subprocess.PIPE)

    return start


def output(process):
    return process.communicate()[0].split()


def test_a_loop_is_compiled_again_after_damage_or_a_change_to_another_file(start, tmp_path, rng):
    together = start(), start((0.25, 3))
    assert [output(process)[:2] for process in together] == [["6", "0.5"], ["0.5", "6"]]
    assert output(start()) == ["6", "0.5", "0"]
    for path in next(tmp_path.glob("cache/loops/*")).glob("*/*.nbc"):
        damaged = bytearray(path.read_bytes())
        damaged[rng.integers(len(damaged))] ^= 1
        path.write_bytes(damaged)
    assert output(start()) == ["6", "0.5", "1"]
    (tmp_path / "product/factor.py").write_text("FACTOR = 4")
    assert output(start()) == ["12", "1.0", "2"]


def test_a_loop_runs_where_no_cache_can_be_written(start, tmp_path):
    (tmp_path / "cache").touch()
    assert output(start()) == ["6", "0.5", "2"]
    (tmp_path / "cache").unlink()
    assert output(start(before=FULL_DISK)) == ["6", "0.5", "2"]
    assert not list(tmp_path.rglob("*.nb?"))


def test_the_users_own_functions_are_cached_where_they_were(start, tmp_path):
    (tmp_path / "mine.py").write_text("import numba\n@numba.njit(cache=True)\ndef one(): return 1")
    assert output(start(after="import mine; print(mine.one())")) == ["6", "0.5", "2", "1"]
    assert list(tmp_path.glob("__pycache__/mine.*.nbc")) and not list(tmp_path.glob("cache/**/mine.*"))


def test_a_digest_takes_in_modules_that_are_imported_from_their_package():
    assert "sidelab.lab.faults.lanes" in _read_module("sidelab.lab.faults.machine")[1]
    assert "sidelab.lab.faults.merge_memories" in _read_module("sidelab.lab.faults.monitors")[1]
