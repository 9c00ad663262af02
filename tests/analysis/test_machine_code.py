"""Machine code comes from the cache only if it is whole, and of this source, compiler and processor."""

import numpy as np

from sidelab.analysis._kernels import machine_code

LOOP = """
import numba

@numba.njit
def double(values):
    for at in range(len(values)):
        values[at] *= 2
"""


def test_what_is_damaged_or_made_for_something_else_is_compiled_again(tmp_path, monkeypatch):
    (tmp_path / "doubling.py").write_text(LOOP)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(machine_code, "cache_folder", lambda: tmp_path)
    compile_, made = machine_code._compile, []

    def counted(*arguments):
        made.append(made[0] if made else compile_(*arguments))
        return made[0]

    def compilations():
        machine_code.Loops("doubling").double(values := np.arange(3.0))
        assert values.tolist() == [0, 2, 4]
        return len(made)

    monkeypatch.setattr(machine_code, "_compile", counted)
    assert compilations() == compilations() == 1 and made[0]
    (kept,) = (tmp_path / "machine-code").iterdir()
    kept.write_bytes(kept.read_bytes()[:-1])
    assert compilations() == compilations() == 2
    triple, name, features = machine_code._processor()
    others = {
        "_processor": lambda: (triple, name, features.rpartition(",")[0]),
        "_compiler": lambda: "another",
        "code_digest": lambda module: "another",
    }
    for count, other in enumerate(others.items(), 3):
        monkeypatch.setattr(machine_code, *other)
        assert compilations() == count
