"""The key unit holds the scalar apart from the register file, and gives its digits from the top down."""

from migen import Cat, If, Mux, Replicate, Signal

from sidelab.gateware.curve import isa
from sidelab.gateware.curve.config import Config
from sidelab.gateware.curve.parts import Logic, Store, Value, control
from sidelab.gateware.curve.recoders import MultiBaseRecoder, WindowRecoder
from sidelab.gateware.curve.recodings import RECODINGS

_DIGIT_BITS = isa.OPERAND_BITS["digit"]


class KeyUnit(Logic):
    """After `advance`, `digit` is the next one as soon as `ready` is high. Before the first, it is 0.

    Recodings work from the low end and programs from the high end, so a recoder fills a stack of digits.
    """

    def __init__(self, config: Config) -> None:
        self.write = Signal()
        self.word = Signal(isa.WINDOW_BITS)
        self.rewind = Signal()
        self.data = Signal(32)
        self.coin = Signal()
        self.advance = Signal()

        self.ready = Signal()
        self.exhausted = Signal()
        self.digit = Signal(_DIGIT_BITS)
        #: What indexed registers take: a plain bit, or the place of an odd digit's magnitude among 1, 3, 5...
        self.index = Signal(isa.OPERAND_BITS["entry"])
        self.started = control("key_started")
        self.tosses = Signal()

        self.submodules.scalar = Store("key", 32, -(-config.key_bits // 32))
        self.remaining = control("key_remaining", config.key_bits.bit_length())

        # # #

        taking = self.wire(self.advance & ~self.exhausted)
        position = self.wire(self.remaining - 1, len(self.remaining))
        fetching = self.delayed("key_fetching", taking, reset=True)
        if config.recoding == "binary":
            fetched, recoding = self.scalar.read(taking, position, 1), 0
            self.scalar.write(self.write, self.word, self.data)
            self.sync += If(self.rewind, self.remaining.eq(self.data))
            self.comb += self.index.eq(self.digit)
        else:
            fetched, recoding = self._recode(config, taking, position)
            self.comb += self.index.eq(self.digit[1:] ^ Replicate(self.digit[-1], _DIGIT_BITS - 1))

        digit = control("key_digit", len(fetched))
        self.sync += [
            If(taking, self.remaining.eq(position), self.started.eq(self.started | (digit != 0))),
            If(fetching, digit.eq(fetched)),
            If(self.rewind, digit.eq(0), self.started.eq(0)),
        ]
        self.comb += [
            self.ready.eq(~(fetching | recoding)),
            self.exhausted.eq(self.remaining == 0),
            self.digit.eq(digit),
        ]

    def _recode(self, config: Config, taking: Value, position: Value) -> tuple[Value, Value]:
        """Returns the digit that was last taken from the stack, and whether the recoder is at work."""
        recoding = RECODINGS[config.recoding]
        kind = MultiBaseRecoder if recoding.bases else WindowRecoder
        self.submodules.recoder = recoder = kind(recoding, self.scalar, len(self.remaining))
        self.submodules.stack = stack = Store("key_digits", _DIGIT_BITS, config.key_bits)
        self.comb += [
            recoder.start.eq(self.rewind),
            recoder.length.eq(self.data),
            recoder.coin.eq(self.coin),
            self.tosses.eq(recoder.push if recoding.randomized else 0),
        ]
        stack.write(recoder.push, self.remaining, recoder.digit)
        self.sync += If(self.rewind, self.remaining.eq(0)).Elif(
            recoder.push, self.remaining.eq(self.remaining + 1)
        )

        place = recoder.rewritten_address
        self.scalar.write_parts(
            Cat(self.write | (recoder.rewrite & (place[:2] == byte)) for byte in range(4)),
            Mux(recoder.rewrite, place[2:], self.word),
            Mux(recoder.rewrite, Replicate(recoder.rewritten, 4), self.data),
        )
        return stack.read_row(taking, position), recoder.busy
