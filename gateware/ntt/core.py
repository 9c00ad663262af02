"""The NTT engine as an accelerator on the SoC's bus."""

from collections.abc import Sequence

from migen import Cat, If, Mux, Signal

from sidelab.gateware.accelerator import ADDRESS_BITS, FIRST_REGISTER, Accelerator
from sidelab.gateware.ntt.engine import Engine
from sidelab.gateware.ntt.ring import Ring

#: COMMAND starts a command, ORDER shuffles the following ones, and SELECT chooses what WINDOW shows.
COMMAND, ORDER, SELECT = range(FIRST_REGISTER, FIRST_REGISTER + 3)
WINDOW = 1 << ADDRESS_BITS - 1
#: SELECT holds twice the slot, plus this for bit-reversed order.
REVERSED = 1


class NttCore(Accelerator):
    """Transforms, multiplies and adds polynomials that stay in the core between commands.

    WINDOW shows one polynomial as a little-endian array of 16, 32 or 64-bit coefficients, the least
    that hold the moduli. Coefficients must be reduced, except in factors of products.
    Accesses wait until the running command ends.
    """

    #: Whether a subclass stands between `window_data` and the bus.
    gates_window = False

    def __init__(
        self,
        n: int,
        moduli: Sequence[int],
        butterflies: int = 1,
        slots: int = 1,
        incomplete: bool = False,
        masked: bool = False,
    ) -> None:
        engine = Engine([Ring(n, q, incomplete) for q in moduli], butterflies, slots, masked)
        x_write, y_write = engine.writes
        effect = Cat(
            x_write.data, Mux(y_write.enable, y_write.data, 0), x_write.lanes, x_write.row, x_write.part
        )
        super().__init__(commit_bits=len(effect))
        self.submodules.engine = engine

        # # #

        sequencer = engine.sequencer
        self.in_window = self.address[-1]
        self.preparing = Signal()
        self.window_data = Signal(32) if self.gates_window else self.read_data
        self.comb += [
            self.busy.eq(sequencer.busy),
            self.stall.eq(self.busy & (self.address >= FIRST_REGISTER) | self.preparing),
            sequencer.word.eq(self.write_data),
            sequencer.start.eq(self.write & (self.address == COMMAND)),
            sequencer.set_order.eq(self.write & (self.address == ORDER)),
            self.commit.eq(x_write.enable),
            self.commit_data.eq(effect),
        ]
        self.selected = selected = Signal(1 + len(engine.slot), name_override="selected")
        self.sync += If(self.write & (self.address == SELECT), selected.eq(self.write_data))
        self.comb += Cat(engine.reverse, engine.slot).eq(selected)

        if engine.width <= 16:
            self._two_to_a_word()
        elif engine.width <= 32:
            self._one_to_a_word()
        else:
            self._two_words_each()

    def _two_to_a_word(self) -> None:
        """The engine moves one coefficient a cycle, so the cycle of the acknowledgement is used too.

        In it a write stores its second coefficient, and a read fetches the first of the next word.
        Only a read that is out of sequence waits for its first coefficient.
        """
        engine = self.engine
        address = self.address[: len(engine.index) - 1]
        ahead = Signal(len(address), name_override="ahead_address")
        first_half = Signal(16, name_override="ahead_value", reset_less=True)
        primed, arriving = Signal(name_override="ahead_valid"), Signal(name_override="ahead_arriving")
        wanted = self.select & self.in_window & ~self.busy
        reading = self.read & self.in_window
        self.comb += [
            self.preparing.eq(wanted & ~self.write_enable & ~(primed & (ahead == address))),
            engine.load.eq(wanted & self.write_enable),
            engine.load_data.eq(Mux(self.acknowledge, self.write_data[16:], self.write_data[:16])),
            engine.fetch.eq(self.preparing | reading),
            If(self.write_enable, engine.index.eq(Cat(self.acknowledge, address))).Else(
                engine.index.eq(Cat(reading, Mux(self.acknowledge, ahead, address)))
            ),
            self.window_data.eq(Cat(first_half, engine.fetch_data)),
        ]
        self.sync += [
            arriving.eq(self.preparing),
            If(arriving, first_half.eq(engine.fetch_data)),
            If(self.preparing & ~self.acknowledge, ahead.eq(address), primed.eq(1)),
            If(reading, ahead.eq(ahead + 1)),
            If(self.write, primed.eq(0)),
        ]

    def _one_to_a_word(self) -> None:
        engine = self.engine
        self.comb += [
            engine.index.eq(self.address),
            engine.load.eq(self.write & self.in_window),
            engine.fetch.eq(self.read & self.in_window),
            engine.load_data.eq(self.write_data),
            self.window_data.eq(engine.fetch_data),
        ]

    def _two_words_each(self) -> None:
        """The write of the high word stores the coefficient."""
        engine = self.engine
        low_word = Signal(32, name_override="low_word", reset_less=True)
        high = self.address[0]
        high_read = Signal(name_override="high_read")
        self.sync += [
            high_read.eq(high),
            If(self.write & self.in_window & ~high, low_word.eq(self.write_data)),
        ]
        self.comb += [
            engine.index.eq(self.address[1:]),
            engine.load.eq(self.write & self.in_window & high),
            engine.fetch.eq(self.read & self.in_window),
            engine.load_data.eq(Cat(low_word, self.write_data)),
            self.window_data.eq(Mux(high_read, engine.fetch_data[32:], engine.fetch_data[:32])),
        ]
