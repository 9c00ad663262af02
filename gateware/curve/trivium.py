from migen import Cat, If, Signal

from sidelab.gateware.curve.isa import SEED_WORDS
from sidelab.gateware.curve.parts import Logic, register


class Trivium(Logic):
    """The stream cipher of De Cannière and Preneel, as the core's source of random `bits`.

    The processor shifts in a whole random state, which therefore needs no warm-up. A zero state stays zero.
    """

    def __init__(self, width: int) -> None:
        self.load = Signal()
        self.word = Signal(32)
        self.advance = Signal()
        self.bits = Signal(width)
        state = register("trivium", 32 * SEED_WORDS)

        # # #

        s = [0, *state]  # Numbered from 1, as in the specification.
        for bit in self.bits:
            t1, t2, t3 = s[66] ^ s[93], s[162] ^ s[177], s[243] ^ s[288]
            self.comb += bit.eq(t1 ^ t2 ^ t3)
            t1 ^= s[91] & s[92] ^ s[171]
            t2 ^= s[175] & s[176] ^ s[264]
            t3 ^= s[286] & s[287] ^ s[69]
            s = [0, t3, *s[1:93], t1, *s[94:177], t2, *s[178:288]]
        self.sync += If(self.load, state.eq(Cat(state[32:], self.word))).Elif(
            self.advance, state.eq(Cat(s[1:]))
        )
