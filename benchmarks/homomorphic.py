"""Cycles, area and memory of the homomorphic-encryption cores, beside their papers' figures.

Cycles of a core alone are counted in Verilator, on results that are checked. Area is Yosys's for a Xilinx
7-series part, which for the largest cores takes many minutes.

    python benchmarks/homomorphic.py [ckks] [ssa] [polymul] [area] [large_area]
"""

import sys
from pathlib import Path

import numpy as np
from flint import fmpz_poly
from lattice import cycles_of, row
from migen import Memory

from sidelab.gateware.accelerator import core_verilog
from sidelab.gateware.ckks.core import CkksCore
from sidelab.gateware.ntt.engine import BUTTERFLIES
from sidelab.gateware.ntt.sequencer import Opcode
from sidelab.gateware.polymul.core import PolymulCore
from sidelab.gateware.ssa.core import SsaCore
from sidelab.gateware.ssa.plan import Stage
from sidelab.lab.chipwhisperer.toolchains import synthesize_for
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


def _areas(*cores):
    row("core", "LUTs", "flip-flops", "DSPs")
    for kind, *settings in cores:
        size = synthesize_for("xc7", core_verilog(kind(*settings), "top")).size
        row(f"{kind.__name__}{tuple(settings)}", size["luts"], size["flip_flops"], size["multipliers"])


def area():
    _areas(
        (CkksCore, 1024, Ckks().moduli, 1),
        (SsaCore, 6144, 1, 1),
        (PolymulCore, 32, 32, 4),
        (PolymulCore, 26, BLOCK, 1),
        (PolymulCore, 32, BLOCK, 1),
    )


def large_area():
    _areas(
        (PolymulCore, 32, BLOCK, 64),
        (PolymulCore, 32, BLOCK, 128),
        (CkksCore, 1024, Ckks().moduli, 32),
        (SsaCore, 786432, 4, 16),
    )


if __name__ == "__main__":
    for table in ckks, ssa, polymul, area, large_area:
        if table.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print(f"\n{table.__name__}")
            table()
