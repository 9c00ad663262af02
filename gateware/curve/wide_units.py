"""The units that work on whole operands at once."""

from functools import reduce
from operator import xor

from migen import C, Cat, If, Mux, Signal

from sidelab.gateware.curve import isa
from sidelab.gateware.curve.config import Config
from sidelab.gateware.curve.fields import BinaryField
from sidelab.gateware.curve.parts import Value, control, masked, register
from sidelab.gateware.curve.unit import Buses, Unit


class _WideUnit(Unit):
    def __init__(self, name: str, number: int, config: Config, buses: Buses) -> None:
        super().__init__(name, number, buses)
        self.name, self.config = name, config
        self.last_word = self.wire(self.fed & (buses.word == config.words - 1))
        #: Turns once around while it is fetched.
        self.output = register(f"{name}_result", config.element_bits)

        # # #

        word = self.output[: config.word_bits]
        self.comb += self.result.eq(self.delayed(f"{name}_word", word, self.fetch))
        self.sync += If(self.fetch, self.output.eq(Cat(self.output, word) >> config.word_bits))

    def gathered(self, name: str, word: Value) -> Signal:
        whole = register(f"{self.name}_{name}", self.config.element_bits)
        self.sync += If(self.fed, whole.eq(Cat(whole, word) >> self.config.word_bits))
        return whole


class Squarer(_WideUnit):
    """a²/R in one binary field. That is linear in a, so a few XORs give each bit, in one cycle."""

    def __init__(self, config: Config, buses: Buses) -> None:
        super().__init__("square", isa.SQUARER, config, buses)
        field = BinaryField(config.polynomial)
        a = self.gathered("a", buses.a)

        # # #

        inverse_r = field.invert(config.to_montgomery(field, 1))
        columns = [field.reduce(inverse_r << 2 * bit) for bit in range(field.bits)]
        square = Cat(
            reduce(xor, (a[bit] for bit, column in enumerate(columns) if column >> row & 1), C(0))
            for row in range(field.bits)
        )
        self.comb += self.finish.eq(self.delayed("square_ready", self.last_word, reset=True))
        self.sync += If(self.finish, self.output.eq(square))


class Inverter(_WideUnit):
    """b/a, or 0 for a = 0, by the binary GCD in two cycles for each bit of the field, whatever the data.

    It keeps u·b = r·a and v·b = s·a (mod p), with v odd. Each cycle takes a bit from u and v together, so
    they end as 0 and 1. With R² for b, it inverts in Montgomery's form.
    """

    def __init__(self, config: Config, buses: Buses) -> None:
        super().__init__("invert", isa.INVERTER, config, buses)
        bits, reading = config.element_bits, buses.reading
        modulus = buses.modulus.read(
            reading.active & (reading.unit == self.number), reading.word, config.word_bits
        )
        u, r, s = self.gathered("u", buses.a), self.gathered("r", buses.b), self.output
        p, v = self.gathered("p", modulus), self.gathered("v", modulus)
        steps = control("invert_steps", (2 * config.field_bits).bit_length())

        # # #

        swap = self.wire(u[0] & (u < v))
        (larger, smaller), (of_larger, of_smaller) = (
            (self.wire(Mux(swap, y, x)), self.wire(Mux(swap, x, y))) for x, y in ((u, v), (r, s))
        )
        taken, of_taken = self.wire(masked(smaller, u[0])), self.wire(masked(of_smaller, u[0]))
        if config.binary:
            even_u, difference = self.wire(larger ^ taken), self.wire(of_larger ^ of_taken)
            even_r = self.wire(difference ^ masked(p, difference[0]))
        else:
            even_u, difference = self.wire(larger - taken, bits), self.wire(of_larger - of_taken, bits + 1)
            # Adding p, 2p or nothing makes the difference even, and brings it into 0..2p.
            multiple = self.wire(Mux(difference[0], p, Cat(C(0), masked(p, difference[-1]))))
            even_r = self.wire(difference + multiple, bits + 1)
        step = [u.eq(even_u[1:]), r.eq(even_r[1:]), v.eq(smaller), s.eq(of_smaller), steps.eq(steps - 1)]
        self.sync += If(self.last_word, s.eq(0), steps.eq(2 * config.field_bits)).Elif(steps != 0, *step)
        self.comb += self.finish.eq(steps == 1)
