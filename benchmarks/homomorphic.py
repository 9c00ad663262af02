"""Cycles, area and memory of the homomorphic-encryption cores, beside their papers' figures.

Cycles of a core alone are counted in Verilator, on results that are checked. Area is Yosys's for a Xilinx
7-series part, which takes about eight minutes in all.

    python benchmarks/homomorphic.py [ckks] [ssa] [polymul] [area]
"""

import sys
from pathlib import Path

import numpy as np
from area import size_by_parts, whole_size
from flint import fmpz_poly
from lattice import cycles_of, row
from migen import Memory

from sidelab.gateware.ckks.core import CkksCore
from sidelab.gateware.ntt.engine import BUTTERFLIES
from sidelab.gateware.ntt.sequencer import Opcode
from sidelab.gateware.polymul.core import PolymulCore
from sidelab.gateware.ssa.core import SsaCore
from sidelab.gateware.ssa.plan import Stage
from sidelab.targets.fields import Integer
from sidelab.targets.homomorphic.ckks_scheme import Ckks

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.homomorphic import CkksDriver, PolymulDriver, SsaDriver

#: The 2018 paper's Table 2: degree, bits, our multipliers; then its microseconds, LUTs and DSP blocks.
TABLE_2 = [
    (1024, 26, 1, 69.10, 182, 3),
    (32768, 32, 64, 13_710, 13_568, 192),
    (512, 32, 128, 5.27, 7032, 368),
    (512, 32, 1, 66.41, 171, 3),
]
BLOCK = 512


def memory_bits(core):
    return sum(each.width * each.depth for each in core.get_fragment().specials if isinstance(each, Memory))


def ckks():
    """Published, for 32 butterflies: 447 cycles a transform, and 3.75 KB for one polynomial.

    The firmware's share does not depend on the butterflies, so it is measured once, on the SoC.
    """
    rng, scheme, operations = np.random.default_rng(1), Ckks(), ("encrypt", "decrypt")
    s, m, seed = scheme.secret_key(rng), scheme.encode([1.0]), rng.bytes(32)
    public = scheme.public_key(s, rng)
    inputs = (*public, m, seed), (s, *scheme.encrypt(*public, m, seed))
    software = np.array([cycles_of("ckks", name, settings={"impl": "sw"}) for name in operations])
    row("butterflies", *operations, "speed-up of each", "transform", "memory bits")
    row("sw", *software.tolist())
    for butterflies in BUTTERFLIES:
        core, alone = CkksDriver(scheme, butterflies), []
        for name, arguments in zip(operations, inputs, strict=True):
            start = core.bench.cycles
            assert np.array_equal(getattr(core, name)(*arguments), getattr(scheme, name)(*arguments))
            alone.append(core.bench.cycles - start)
        if butterflies == 1:
            firmware = np.array([cycles_of("ckks", name) for name in operations]) - alone
        total, bits = firmware + alone, memory_bits(CkksCore(scheme.n, scheme.moduli, butterflies))
        row(butterflies, *total.tolist(), (software / total).round(1), core.run(Opcode.FORWARD, 0), bits)


def ssa():
    """Published, for 786,432 bits on four elements: 6,144 cycles a transform, 24,400 in all, 8 Mbit."""
    rng = np.random.default_rng(1)
    row("bits", "elements", "lanes", *(stage.value for stage in Stage), "all", "memory bits")
    for settings in ((6144, 1, 1), (786432, 4, 16)):
        core, (a, b) = SsaDriver(*settings), (Integer(settings[0]).draw(rng) for _ in "ab")
        product, stages = core.multiply(a, b, [(stage,) for stage in Stage])
        assert product == a * b
        row(*settings, *stages, sum(stages), memory_bits(SsaCore(*settings)))


def polymul():
    """Every block product takes the same cycles, so one is run. The firmware's time is not counted."""
    rng = np.random.default_rng(1)
    row("degree", "bits", "multipliers", "a block", "all blocks", "memory bits", "paper's µs", "LUTs", "DSPs")
    for degree, bits, multipliers, *published in TABLE_2:
        a, b = rng.integers(1 << bits, size=(2, BLOCK)).tolist()
        product, (first, *others) = PolymulDriver(bits, BLOCK, multipliers).multiply(a, b)
        assert fmpz_poly(product) == fmpz_poly(a) * fmpz_poly(b)
        blocks, size = degree // BLOCK, memory_bits(PolymulCore(bits, BLOCK, multipliers))
        cycles = blocks * first + blocks**2 * sum(others)
        row(degree, bits, multipliers, first + sum(others), cycles, size, *published)


def _ssa_by_elements(*settings):
    core = SsaCore(*settings)
    return size_by_parts(core, core.elements)


def area():
    """The full-size `ssa` goes by its elements, and a small one is done both ways to check that."""
    row("core", "LUTs", "flip-flops", "DSPs", "block RAMs")
    sizes = {
        "ckks": lambda butterflies: whole_size(CkksCore(Ckks.n, Ckks().moduli, butterflies)),
        "polymul": lambda *settings: whole_size(PolymulCore(*settings)),
        "ssa": lambda *settings: whole_size(SsaCore(*settings)),
        "ssa by elements": _ssa_by_elements,
    }
    for name, *settings in (
        *(("ckks", butterflies) for butterflies in (1, 32)),
        ("polymul", 32, 32, 4),
        *(("polymul", bits, BLOCK, multipliers) for _, bits, multipliers, *_ in TABLE_2),
        ("ssa", 6144, 1, 1),
        ("ssa", 6144, 4, 1),
        ("ssa by elements", 6144, 4, 1),
        ("ssa by elements", 786432, 4, 16),
    ):
        size = sizes[name](*settings)
        row(
            f"{name} {settings}",
            *(size[kind] for kind in ("luts", "flip_flops", "multipliers", "ram_blocks")),
        )


if __name__ == "__main__":
    for table in ckks, ssa, polymul, area:
        if table.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print(f"\n{table.__name__}")
            table()
