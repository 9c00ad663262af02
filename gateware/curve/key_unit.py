from migen import If, Signal

from sidelab.gateware.curve import isa
from sidelab.gateware.curve.config import Config
from sidelab.gateware.curve.parts import Logic, Store, Value, control


class KeyUnit(Logic):
    """Holds the scalar apart from the register file, and gives its bits from the top down.

    After `advance`, `digit` is the next one as soon as `ready` is high. Before the first, it is 0.
    """

    def __init__(self, config: Config) -> None:
        self.advance = Signal()
        self.ready = Signal()
        self.exhausted = Signal()
        self.digit = Signal(isa.OPERAND_BITS["digit"])
        #: What indexed register operands take.
        self.index = Signal(isa.OPERAND_BITS["entry"])
        self.started = control("key_started")
        self.submodules.scalar = Store("key", 32, -(-config.key_bits // 32))
        self.remaining = control("key_remaining", config.key_bits.bit_length())

    def connect(self, write: Value, word: Value, rewind: Value, data: Value) -> None:
        self.scalar.write(write, word, data)
        bit, fetching = control("key_bit"), control("key_fetching")
        taking = self.wire(self.advance & ~self.exhausted)
        position = self.wire(self.remaining - 1, len(self.remaining))
        fetched = self.scalar.read(taking, position, 1)
        self.sync += [
            fetching.eq(taking),
            If(taking, self.remaining.eq(position), self.started.eq(self.started | bit)),
            If(fetching, bit.eq(fetched)),
            If(rewind, self.remaining.eq(data), bit.eq(0), self.started.eq(0)),
        ]
        self.comb += [
            self.ready.eq(~fetching),
            self.exhausted.eq(self.remaining == 0),
            self.digit.eq(bit),
            self.index.eq(bit),
        ]
