from migen import If, Mux, Replicate

from sidelab.gateware.curve import isa
from sidelab.gateware.curve.config import Config
from sidelab.gateware.curve.parts import Store, register
from sidelab.gateware.curve.unit import Buses, Unit


class Adder(Unit):
    """a + b or a - b for reduced operands, at the speed of the bus. Its time does not depend on the data."""

    def __init__(self, config: Config, buses: Buses) -> None:
        super().__init__("add", isa.ADDER, buses)
        width = config.word_bits
        self.submodules.sums = sums = Store("add_sum", width, config.words)

        # # #

        self.comb += [
            self.finish.eq(self.fed & (buses.word == config.words - 1)),
            self.result.eq(sums.read_row(self.fetch, buses.writing.word)),
        ]
        if config.binary:
            sums.write(self.fed, buses.word, buses.a ^ buses.b)
            return

        carry, borrow, subtracted = (register(f"add_{name}") for name in ("carry", "borrow", "subtracted"))
        first = self.wire(buses.word == 0)
        addend = self.wire(buses.b ^ Replicate(buses.mode, width))
        total = self.wire(buses.a + addend + self.wire(Mux(first, buses.mode, carry), 1), width + 1)
        sums.write(self.fed, buses.word, total[:width])

        # Compare the sum with the modulus as it goes by.
        reading = buses.reading
        modulus = buses.modulus.read(reading.active & (reading.unit == self.number), reading.word, width)
        difference = self.wire(total[:width] - modulus - self.wire(borrow & ~first), width + 1)
        self.sync += If(
            self.fed, carry.eq(total[width]), borrow.eq(difference[width]), subtracted.eq(buses.mode)
        )
        self.comb += [
            self.too_large.eq(~subtracted & (carry | ~borrow)),
            self.negative.eq(subtracted & ~carry),
        ]
