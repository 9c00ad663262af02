"""Drives the curve accelerator by itself, as its firmware does."""

from dataclasses import asdict
from functools import cache

from cryptography.hazmat.primitives.asymmetric import ec

from sidelab.gateware.curve.config import bus_words
from sidelab.gateware.curve.core import CurveCore
from sidelab.gateware.curve.isa import SEED_WORDS, Bus
from support.verilated import CoreBench

OPENSSL_CURVES = {"p192": ec.SECP192R1, "p256": ec.SECP256R1, "p384": ec.SECP384R1, "secp256k1": ec.SECP256K1}


def openssl_multiple(curve, k):
    """k times the generator, by `cryptography`."""
    numbers = (
        ec.derive_private_key(k % curve.order, OPENSSL_CURVES[curve.name]()).public_key().public_numbers()
    )
    return numbers.x, numbers.y


@cache
def curve_bench(config):
    return CurveBench(config)


class CurveBench(CoreBench):
    def __init__(self, config):
        super().__init__(CurveCore(**asdict(config)), limit=10_000_000)
        self.config = config
        self.program = None

    def fill(self, window, words):
        for offset, word in enumerate(words):
            self.write(window + offset, word)

    def load(self, program, field, values):
        self.program = program
        self.fill(Bus.CODE, program.words)
        if "arrange" in program.labels:
            self.run("arrange")
        self.fill(Bus.MODULUS, self.config.modulus_image(field))
        for name, value in values.items():
            self.put(name, value)

    def put(self, name, value):
        self.write(Bus.SELECT, self.program.registers[name])
        self.fill(Bus.DATA, bus_words(value, self.config.element_bits))

    def get(self, name):
        self.write(Bus.SELECT, self.program.registers[name])
        return sum(self.read(Bus.DATA + word) << 32 * word for word in range(self.config.element_bits // 32))

    def put_key(self, scalar, length):
        self.fill(Bus.KEY, bus_words(scalar, length))
        self.write(Bus.KEY_LENGTH, length)

    def seed(self, state):
        for word in bus_words(state, 32 * SEED_WORDS):
            self.write(Bus.SEED, word)

    def run(self, label):
        self.write(Bus.START, self.program.labels[label])
        return self.wait()

    def multiply(self, multiplication, scalar, length, point, scale=1):
        """The resulting point, or None if the program refuses; and the cycles of each entry."""
        model = multiplication.model
        if self.program is not multiplication.program:
            self.load(multiplication.program, model.field, multiplication.constants)
        for name, value in zip((*model.affine, "scale"), (*point, scale), strict=True):
            self.put(name, value)
        self.put_key(scalar, length)
        cycles = {}
        for entry in multiplication.entries:
            cycles[entry] = self.run(entry)
            if self.read(Bus.FLAGS) & 1:
                return None, cycles
        return tuple(self.get(name) for name in model.affine), cycles

    def multiply_as(self, target, k, point, scale=1):
        """With the program of a target, and the scalar as its firmware would give it."""
        loop = target.scalar_loop()
        if loop.algorithm == "eac":
            chain = loop.true_bits(k)
            return self.multiply(target.multiplication, int(f"0{chain}", 2), len(chain), point, scale)
        return self.multiply(target.multiplication, k, loop.bits, point, scale)
