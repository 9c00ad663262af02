"""Turns a sponge's words into small coefficients, in a time that does not depend on them."""

from enum import IntEnum

from migen import Cat, If, Mux, Signal

from sidelab.gateware.keccak import Sponge
from sidelab.gateware.ntt.arithmetic import Logic, Value

#: A binomial sample is the difference of two sums of this many bits: its deviation is 3.24, as in SEAL.
COINS = 21


class Distribution(IntEnum):
    NONE = 0
    #: ⌊3 w / 2^32⌋ - 1 of a word w, which is within 2^-32 of uniform without any rejection.
    TERNARY = 1
    #: Of 48 bits, the weight of bits 0 to 20 less that of bits 24 to 44.
    BINOMIAL = 2


def _weight(bits: Value) -> Value:
    middle = len(bits) // 2
    return _weight(bits[:middle]) + _weight(bits[middle:]) if middle else bits


class Sampler(Logic):
    """While `running`, it keeps a sample `plus` - `minus` `valid` until `take`. Otherwise both are zero.

    It uses a word of the sponge a cycle: one for a ternary sample, three for two binomial ones.
    """

    def __init__(self, sponge: Sponge, distribution: Value, running: Value) -> None:
        super().__init__("sampler")
        self.take = Signal()
        self.valid = self.signal("valid")
        self.plus = self.signal("plus", COINS.bit_length())
        self.minus = self.signal("minus", COINS.bit_length())

        # # #

        word = sponge.output
        held = self.signal("held", 32, reset_less=True)
        turn = self.signal("turn", 2)
        coins = self.wire("coins", Mux(turn[1], Cat(held[16:], word), Cat(held, word[:16])))
        tripled = self.wire("tripled", word + Cat(0, word), 34)
        ternary = distribution == Distribution.TERNARY
        wanted = running & (distribution != Distribution.NONE)
        self.comb += sponge.squeeze.eq(wanted & ~sponge.busy & (~self.valid | self.take))
        self.sync += [
            If(self.take, self.valid.eq(0)),
            If(
                sponge.squeeze,
                held.eq(word),
                turn.eq(Cat(turn == 0, turn[0])),
                self.valid.eq(ternary | (turn != 0)),
                self.plus.eq(Mux(ternary, tripled[32:], _weight(coins[:COINS]))),
                self.minus.eq(Mux(ternary, 1, _weight(coins[24 : 24 + COINS]))),
            ),
            If(~running, *(register.eq(0) for register in (self.valid, turn, self.plus, self.minus))),
        ]
