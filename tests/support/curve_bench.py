"""Drives the curve accelerator by itself, as its firmware does."""

from dataclasses import asdict
from functools import cache

from sidelab.gateware.curve.config import bus_words
from sidelab.gateware.curve.core import CurveCore
from sidelab.gateware.curve.isa import Bus
from support.verilated import CoreBench


@cache
def curve_bench(config):
    return CurveBench(config)


class CurveBench(CoreBench):
    def __init__(self, config):
        super().__init__(CurveCore(**asdict(config)), limit=5_000_000)
        self.config = config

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

    def run(self, label):
        self.write(Bus.START, self.program.labels[label])
        return self.wait()

    def multiply(self, multiplication, scalar, length, point, scale=1):
        """The resulting point, and the cycles of each entry."""
        model = multiplication.model
        self.load(multiplication.program, model.field, multiplication.constants)
        for name, value in zip((*model.affine, "scale"), (*point, scale), strict=True):
            self.put(name, value)
        self.put_key(scalar, length)
        cycles = [self.run(entry) for entry in multiplication.entries]
        return tuple(self.get(name) for name in model.affine), cycles
