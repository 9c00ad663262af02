"""The homomorphic-encryption cores under Verilator, driven as their firmware drives them."""

import ctypes
from itertools import product

import numpy as np
from scipy import stats

from sidelab.gateware import keccak
from sidelab.gateware.ckks import core as ckks
from sidelab.gateware.ckks.sampler import Distribution
from sidelab.gateware.ntt.sequencer import Opcode, command
from sidelab.gateware.polymul import core as polymul
from sidelab.gateware.polymul.basis import Command
from sidelab.gateware.ssa import core as ssa
from sidelab.gateware.ssa.plan import DIGIT_BITS, Plan, Stage
from support.verilated import CORE_HARNESS, CoreBench

WORD = 0xFFFFFFFF


def fits(samples, probability):
    """A chi-square test, with the rare values in one class."""
    samples, values = np.asarray(samples), np.arange(-100, 101)
    common = values[probability(values) * len(samples) >= 10]
    counts, expected = [(samples == value).sum() for value in common], probability(common) * len(samples)
    rare, expected_rare = len(samples) - sum(counts), len(samples) - expected.sum()
    statistic = ((counts - expected) ** 2 / expected).sum() + (rare - expected_rare) ** 2 / max(
        expected_rare, 1e-6
    )
    return stats.chi2.sf(statistic, len(common)) > 1e-3


class SsaDriver:
    def __init__(self, bits, elements, lanes):
        self.plan = Plan(bits, elements, lanes)
        self.bench = CoreBench(ssa.SsaCore(bits, elements, lanes))

    def multiply(self, a, b, commands=((Stage.FORWARD_A, Stage.CARRY),)):
        """The product, and the cycles from each command's write to the end of the wait."""
        bench, size = self.bench, DIGIT_BITS // 8
        for window, operand in ((ssa.OPERAND_A, a), (ssa.OPERAND_B, b)):
            data = operand.to_bytes(size * self.plan.points // 2, "little")
            for index in range(self.plan.points // 2):
                bench.write(window + index, int.from_bytes(data[size * index : size * (index + 1)], "little"))
        cycles = []
        for stages in commands:
            bench.write(ssa.COMMAND, ssa.command(self.plan, *stages))
            cycles.append(bench.wait())
        digits = (bench.read(ssa.PRODUCT + index) for index in range(self.plan.points))
        return int.from_bytes(b"".join(digit.to_bytes(size, "little") for digit in digits), "little"), cycles


class PolymulDriver:
    def __init__(self, bits, block, multipliers):
        core = polymul.PolymulCore(bits, block, multipliers)
        self.basis, self.bench = core.basis, CoreBench(core)

    def multiply(self, a, b):
        """The product over the integers, and the cycles of each command."""
        basis, bench, cycles = self.basis, self.bench, []
        for name, operand in (("a", a), ("b", b)):
            for word, (index, value) in product(range(basis.operand_words), enumerate(operand)):
                bench.write(
                    polymul.window(basis, name) + word * basis.block + index, value >> 32 * word & WORD
                )
        for step in Command:
            bench.write(polymul.COMMAND, step)
            cycles.append(bench.wait())
        length, first = 2 * basis.block, polymul.window(basis, "product")
        words = range(basis.product_words)
        return [
            sum(bench.read(first + w * length + i) << 32 * w for w in words) for i in range(length)
        ], cycles

    def sample(self, uniform):
        """The sample that 64 bits give, and its cycles."""
        self.bench.write(polymul.UNIFORM_LOW, uniform & WORD)
        self.bench.write(polymul.UNIFORM_HIGH, uniform >> 32)
        cycles = self.bench.wait()
        return (self.bench.read(polymul.SAMPLE) ^ 1 << 31) - (1 << 31), cycles


#: Serves the core's DMA as the SoC's RAM does, in the cycle after each request.
_DMA_HARNESS = CORE_HARNESS.replace(
    "static void tick(Vtop *m) { m->sys_clk = 0; m->eval(); m->sys_clk = 1; m->eval(); }",
    """
static unsigned *ram;
extern "C" void attach(unsigned *words) { ram = words; }
extern "C" int interrupting(Vtop *m) { return m->interrupt_request; }
static void tick(Vtop *m) {
    m->sys_clk = 0; m->eval();
    bool access = m->dma_request && !m->dma_acknowledge;
    unsigned word = access && !m->dma_write ? ram[m->dma_address] : 0;
    if (access && m->dma_write) ram[m->dma_address] = m->dma_write_data;
    m->sys_clk = 1; m->eval();
    m->dma_acknowledge = access; m->dma_read_data = word;
}
""",
)


class CkksDriver:
    def __init__(self, scheme, butterflies):
        self.scheme, self.ram = scheme, np.zeros(scheme.n, np.uint32)
        self.bench = CoreBench(ckks.CkksCore(scheme.n, scheme.moduli, butterflies), harness=_DMA_HARNESS)
        self.bench.library.attach(self.ram.ctypes.data_as(ctypes.c_void_p))
        self.prime = 0

    def _move(self, **fields):
        self.bench.write(ckks.POINTER, 0)
        word = sum(
            value << ckks.MOVE_FIELDS[name][0] for name, value in {**fields, "prime": self.prime}.items()
        )
        self.bench.write(ckks.MOVE, word)
        return self.bench.wait()

    def load(self, slot, coefficients=None, seed=None, number=0):
        """Returns its cycles."""
        if seed:
            self.bench.write(
                keccak.START, [function.name for function in keccak.FUNCTIONS].index("shake_256")
            )
            for word in np.frombuffer(seed, "<u4").tolist():
                self.bench.write(keccak.ABSORB, word)
            self.bench.write(keccak.FINISH, number | 1 << keccak.TAIL_LENGTH_SHIFT)
        self.ram[:] = 0 if coefficients is None else coefficients
        distribution = (
            (Distribution.BINOMIAL if number else Distribution.TERNARY) if seed else Distribution.NONE
        )
        return self._move(slot=slot, memory=coefficients is not None, distribution=distribution)

    def store(self, slot):
        assert not self.bench.library.interrupting(self.bench.model)
        self._move(slot=slot, store=1)
        assert self.bench.library.interrupting(self.bench.model)
        self.bench.write(ckks.ACKNOWLEDGE, 1)
        return self.ram.astype(np.int64)

    def run(self, opcode, slot, order=0):
        self.bench.write(ckks.ORDER, order)
        fields = {"destination": slot, "left": 0, "right": slot, "addend": slot, "modulus": self.prime}
        self.bench.write(ckks.COMMAND, command(opcode, **fields))
        return self.bench.wait()

    def encrypt(self, p0, p1, m, seed):
        halves = [], []
        for prime, half in product(range(self.scheme.primes), (0, 1)):
            self.prime = prime
            self.load(0, seed=seed)
            self.run(Opcode.FORWARD, 0)
            self.load(1, (p0, p1)[half][prime])
            self.run(Opcode.MULTIPLY, 1)
            self.load(0, None if half else m[prime], seed, 1 + half)
            self.run(Opcode.FORWARD, 0)
            self.run(Opcode.ADD, 1)
            halves[half].append(self.store(1))
        return np.array(halves)

    def decrypt(self, s, c0, c1):
        limbs = []
        for prime in range(self.scheme.primes):
            self.prime = prime
            self.load(0, s[prime])
            self.load(1, c1[prime])
            self.run(Opcode.MULTIPLY, 1)
            self.load(0, c0[prime])
            self.run(Opcode.ADD, 1)
            self.run(Opcode.INVERSE, 1)
            limbs.append(self.store(1))
        return np.array(limbs)
