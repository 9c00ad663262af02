"""Random Verilog computes in our simulator what it does in Verilator."""

import pytest

from support.many_modules import in_icarus, in_sidelab, in_verilator, stimulus
from support.random_verilog import random_modules


def differing_modules(seeds):
    """Where Verilator differs, Icarus decides. Verilator wraps indices that are out of range, for one."""
    modules, inputs = random_modules(seeds), stimulus(seeds[0], 48)
    ours = in_sidelab(modules, inputs, ".v")
    assert (ours == in_sidelab(modules, inputs, ".sv")).all()
    assert (ours != ours[0]).any(axis=0).mean() > 0.95
    disputed = ours ^ in_verilator(modules, inputs)
    columns = [column for column in range(len(modules)) if disputed[:, column].any()]
    names = [list(modules)[column] for column in columns]
    if not names:
        return []
    settled = ours[:, columns] ^ in_icarus({name: modules[name] for name in names}, inputs)
    print(f"Icarus decided on {len(names)} of {len(modules)} modules")
    return [
        name for name, wrong in zip(names, (settled & disputed[:, columns]).T, strict=True) if wrong.any()
    ]


def test_40_random_modules():
    assert differing_modules(range(40)) == []


@pytest.mark.slow
@pytest.mark.parametrize("first", range(1000, 3000, 250))
def test_2000_random_modules(first):
    assert differing_modules(range(first, first + 250)) == []
