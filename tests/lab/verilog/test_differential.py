"""Random Verilog computes in our simulator what it does in Verilator."""

import re

import pytest

from sidelab.lab.verilog.reading import read_design
from support.many_modules import circuit_of, in_icarus, in_sidelab, in_verilator, stimulus
from support.random_verilog import random_modules


def for_icarus(module):
    """The same module with wide and varying indices. Icarus wraps some others into their range."""
    module = re.sub(r"\[(n\d+)(\]| [+-]:)", r"[\1 + 0\2", module)
    return re.sub(r"(always @\* begin n\d+ = n\d+\[-?\d+) ([+-]:)", r"\1 + $signed({1'b0, rst}) \2", module)


def differing_modules(seeds):
    """Where Verilator differs, Icarus decides. Verilator wraps indices that are out of range, for one."""
    modules, inputs = random_modules(seeds), stimulus(seeds[0], 48)
    ours = in_sidelab(modules, inputs, ".v")
    assert read_design(circuit_of(modules, ".sv")) == read_design(circuit_of(modules, ".v"))
    assert (ours != ours[0]).any(axis=0).mean() > 0.95
    disputed = ours ^ in_verilator(modules, inputs)
    columns = [column for column in range(len(modules)) if disputed[:, column].any()]
    names = [list(modules)[column] for column in columns]
    if not names:
        return []
    settled = ours[:, columns] ^ in_icarus({name: for_icarus(modules[name]) for name in names}, inputs)
    print(f"Icarus decided on {len(names)} of {len(modules)} modules")
    return [
        name for name, wrong in zip(names, (settled & disputed[:, columns]).T, strict=True) if wrong.any()
    ]


def test_40_random_modules():
    assert differing_modules(range(40)) == []


@pytest.mark.slow
@pytest.mark.parametrize("first", range(1000, 3000, 125))
def test_2000_random_modules(first):
    assert differing_modules(range(first, first + 125)) == []
