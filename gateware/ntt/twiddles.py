"""Twiddle factors on the fly: each is the product of two entries from tables of about √n."""

from migen import READ_FIRST, C, Case, Cat, If, Memory, Mux

from sidelab.gateware.ntt.arithmetic import MULTIPLIER_LATENCY, Logic, Moduli, Multiplier, Value
from sidelab.gateware.ntt.ring import Ring
from sidelab.gateware.ntt.sequencer import Sequencer


def twiddle_latency(lane_bits: int) -> int:
    """Cycles from a row's issue to its two factors."""
    return 1 + (MULTIPLIER_LATENCY if lane_bits else 0)


class Twiddles(Logic):
    """`factors[lane]` are the two numbers whose product is that lane's twiddle for the issued row.

    No twiddle depends on the one before, so the rows can come in any order. The inverse transform
    needs no tables of its own: the inverse of a block's twiddle is minus that of its mirror image.
    """

    def __init__(self, moduli: Moduli, sequencer: Sequencer, lane_bits: int) -> None:
        super().__init__("twiddle")
        self.moduli = moduli
        self.sequencer = sequencer
        self.bits = 0
        ring = moduli.rings[0]

        row = sequencer.row
        mirrored = self.wire("row", Mux(sequencer.inverse, Cat(0, ~row[1:]), row), len(row))
        first = self.wire("first", Cat(*[0] * lane_bits, mirrored, 1))
        index = self.wire("index", first[1:] >> Mux(sequencer.twist, 0, sequencer.distance), ring.rounds)
        low = self._look_up("low", 0, index[: ring.low_bits])
        high = self._look_up("high", 1, index[ring.low_bits :])
        if not lane_bits:
            self.factors = [(low, high)]
            return
        self.submodules.shared = Multiplier("twiddle_shared", moduli, low, high)
        self.factors = [
            (self.shared.result, self._of_lane(lane, lane_bits)) for lane in range(1 << lane_bits)
        ]

    def _look_up(self, name: str, table: int, index: Value) -> Value:
        moduli, sequencer = self.moduli, self.sequencer
        words = [
            moduli.montgomery(word, ring) for ring in moduli.rings for word in ring.twiddle_factors()[table]
        ]
        words += [0] * ((1 << (len(words) - 1).bit_length()) - len(words))
        memory = Memory(moduli.width, len(words), init=words, name=f"twiddle_{name}")
        port = memory.get_port(has_re=True, mode=READ_FIRST)
        self.specials += memory, port
        self.comb += [
            port.adr.eq(Cat(index, moduli.chosen)),
            port.re.eq(sequencer.issuing & (sequencer.transform | sequencer.twist)),
        ]
        self.bits += moduli.width * len(words)
        return port.dat_r

    def _of_lane(self, lane: int, lane_bits: int) -> Value:
        """What a lane adds to the row's twiddle, in the rounds whose blocks are shorter than two rows."""
        sequencer = self.sequencer
        factor = self.signal(f"lane{lane}", self.moduli.width)

        def twiddle(index: int) -> Value:
            def of(ring: Ring) -> int:
                return ring.twiddle(index)

            return self.moduli.factor(of)

        short_rounds = {}
        for distance in range(lane_bits):
            blocks = 1 << lane_bits - distance
            choice = Mux(sequencer.inverse, twiddle(~lane % blocks), twiddle(lane % blocks))
            short_rounds[C(distance, len(sequencer.distance))] = factor.eq(choice)
        self.comb += If(sequencer.twist, factor.eq(twiddle(lane >> 1))).Else(
            Case(sequencer.distance, {**short_rounds, "default": factor.eq(twiddle(0))})
        )
        return factor
