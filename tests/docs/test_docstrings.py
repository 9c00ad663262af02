"""Every name of the root package has a docstring that lists its parameters, and an example that runs."""

import doctest
import inspect
import re
import subprocess
import sys

import numpy as np
import pytest

import sidelab as sl

#: Their examples need a virtual scope, or take long.
MARKS = {
    "doctor": pytest.mark.chipwhisperer,
    "glitch": pytest.mark.chipwhisperer,
    "noise": pytest.mark.slow,
}


@pytest.mark.usefixtures("without_plots")
@pytest.mark.parametrize("name", [pytest.param(name, marks=MARKS.get(name, ())) for name in sl.__all__])
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = inspect.getdoc(getattr(sl, name))
    example = doctest.DocTestParser().get_doctest(
        text, {"__name__": "__main__", "sl": sl, "np": np}, name, None, 0
    )
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert attempted and not failed


@pytest.mark.parametrize("name", [name for name in sl.__all__ if name.islower()])
def test_every_parameter_is_described(name):
    function = getattr(sl, name)
    section = inspect.getdoc(function).partition("Parameters\n----------\n")[2]
    described = re.findall(r"\w+", " ".join(re.findall(r"^\S[^:\n]*", section, re.MULTILINE)))
    assert set(inspect.signature(function).parameters) <= set(described)


def test_importing_the_package_loads_nothing_slow():
    program = "import sys, sidelab as sl; print(sl.__version__, 'numpy' in sys.modules)"
    assert re.fullmatch(
        r"\d+\.\d+\.\d+ False\n", subprocess.check_output([sys.executable, "-c", program], text=True)
    )
