"""The NTT core with the masked gadgets beside it, so that no share passes the processor between them."""

from collections.abc import Sequence

from migen import C, Cat, If, Mux, Signal

from sidelab.gateware.accelerator import ADDRESS_BITS
from sidelab.gateware.curve.trivium import Trivium
from sidelab.gateware.masking.conversions import UNIFORM_BITS, IntervalTest, WeightedSum
from sidelab.gateware.masking.lanes import WIDTH, Instruction, Lanes
from sidelab.gateware.ntt.arithmetic import Logic, Value, gated
from sidelab.gateware.ntt.core import SELECT, NttCore

#: SEED shifts a word into the generator. LOW and HIGH are the halves of `Lanes.word`. PERMUTE runs Keccak.
#: SAMPLE fills the selected pair of slots from the lanes, and TEST takes its next coefficient to them.
SEED, LOW, HIGH, PERMUTE, SAMPLE, TEST = range(SELECT + 1, SELECT + 7)
#: A write from here on is an instruction for the lanes, whose bits go on in the address.
EXECUTE = 1 << ADDRESS_BITS - 2
#: Both words start with the first lane. SAMPLE goes on with η, or 0 for one bit times (q + 1) / 2.
#: TEST goes on with `invert`, `low` and `high` of `IntervalTest`.
LANE_BITS = 7
#: A coefficient's shares are stored two cycles apart, and as long before the next one's.
_STORING_CYCLES = 4


class MaskedNttCore(NttCore):
    """An even slot and the next hold the two shares of a polynomial. The last slot must hold none.

    SAMPLE takes 2η cycles a coefficient, and at least 4. TEST takes 36 for a modulus of 12 bits. It shifts
    its answer into the lane of that coefficient, so the lanes must be zero before the first.
    """

    gates_window = True

    def __init__(
        self,
        n: int,
        moduli: Sequence[int],
        butterflies: int = 1,
        slots: int = 3,
        incomplete: bool = False,
        masked: bool = True,
    ) -> None:
        super().__init__(n, moduli, butterflies, slots, incomplete, masked)
        self.submodules.masking = logic = Logic("masking")
        self.submodules.generator = generator = Trivium(WIDTH)
        self.fresh = logic.signal("fresh", WIDTH, reset_less=True)
        self.answer = [Signal() for _ in range(2)]
        self.submodules.lanes = lanes = Lanes(self.fresh, self.answer)
        self.index = logic.signal("index", len(self.engine.index))
        self.operands = logic.signal("operands", 32, reset_less=True)

        # # #

        self.sync += [
            If(self._written(SELECT), self.index.eq(0)),
            If(self._written(SAMPLE) | self._written(TEST), self.operands.eq(self.write_data)),
        ]
        self.comb += [
            lanes.permute.eq(self._written(PERMUTE)),
            lanes.issue.eq(self.write & self.address[-2] & ~self.in_window),
            lanes.instruction.eq(Cat(self.write_data, self.address)),
        ]
        converting = self._sample(moduli[0]) | self._test(blank=slots - 1)
        self.comb += [
            If(converting | lanes.busy, self.busy.eq(1)),
            generator.load.eq(self._written(SEED)),
            generator.word.eq(self.write_data),
            generator.advance.eq(converting | lanes.drawing),
        ]
        self.sync += If(generator.load | generator.advance, self.fresh.eq(generator.bits))

        # The bus sees only what it asks for: the banks' port carries shares at other times.
        shown = gated(logic.register("shows_window", self.read & self.in_window), self.window_data)
        for register, half in ((LOW, lanes.word[:32]), (HIGH, lanes.word[32:])):
            self.sync += If(self._written(register), half.eq(self.write_data))
            shown |= gated(logic.register(f"shows{register}", self.read & (self.address == register)), half)
        self.comb += self.read_data.eq(shown)

    def _written(self, register: int) -> Value:
        return self.write & (self.address == register)

    def _slot(self, share: Value) -> Value:
        return Cat(share, self.selected[2:])

    def _sample(self, q: int) -> Value:
        """SamplePolyCBD of FIPS 203, or the decompression of a message. Returns whether it runs."""
        self.submodules.sampler = logic = Logic("sampler")
        engine, lanes = self.engine, self.lanes
        first_lane, eta = self.operands[:LANE_BITS], self.operands[LANE_BITS : LANE_BITS + 2]
        busy, reading = logic.signal("busy"), logic.signal("reading")
        step, count = logic.signal("step", 3), logic.signal("count", len(self.index))
        position = logic.signal("position", len(self.index) + 3)
        used = logic.wire("used", reading & Mux(eta == 0, step == 0, step < 2 * eta))
        last = logic.wire("last", step == Mux(eta == 3, 5, _STORING_CYCLES - 1))
        self.sync += [
            If(reading, step.eq(step + 1)),
            If(used, position.eq(position + 1)),
            If(last, step.eq(0), count.eq(count + 1), If(count == (1 << len(count)) - 1, reading.eq(0))),
            If(self._written(SAMPLE), busy.eq(1), reading.eq(1), position.eq(0), count.eq(0), step.eq(0)),
        ]
        lane = logic.wire("lane", first_lane + position[6:], LANE_BITS)
        lowest = Instruction(a=lane, rotation=logic.wire("rotation", -position[:6], 6))
        self.comb += If(reading, lanes.issue.eq(1), lanes.instruction.eq(lowest.encoded()))

        # The bits take three cycles to come.
        arriving = logic.delays("valid", reading, 3, reset=True)
        bit = [logic.register(f"bit{i}", arriving[2] & each) for i, each in enumerate(lanes.bit_out)]
        counts, negative = (
            logic.delays(name, value, 3)[-1] for name, value in (("counts", used), ("negative", step >= eta))
        )
        weight = Mux(eta == 0, C((q + 1) // 2, engine.width), Mux(negative, q - 1, 1))
        ends = logic.delays("ends", last, 3 + WeightedSum.LATENCY + 2, reset=True)
        self.submodules.weighted = weighted = WeightedSum(
            engine.moduli,
            bit,
            logic.wire("weight", gated(counts, weight), engine.width),
            arriving[3] & ~ends[3],
            logic.wire("fresh", gated(busy, self.fresh[:UNIFORM_BITS])),
            ends[3],
        )
        stores = ends[-3], ends[-1]
        self.comb += If(
            busy,
            engine.load.eq(stores[0] | stores[1]),
            engine.slot.eq(self._slot(stores[1])),
            engine.index.eq(self.index),
            engine.load_data.eq(weighted.sums[0] | logic.delays("second", weighted.sums[1], 2)[-1]),
        )
        self.sync += If(
            stores[1], self.index.eq(self.index + 1), If(self.index == (1 << len(self.index)) - 1, busy.eq(0))
        )
        return busy

    def _test(self, blank: int) -> Value:
        """Returns whether it runs."""
        self.submodules.tester = logic = Logic("tester")
        engine, lanes, width = self.engine, self.lanes, self.engine.width
        busy = logic.signal("busy")
        # After each share the same bank reads the blank slot, since its register keeps what it has read.
        # It does so twice after the first, or the register's input would see that leave as the second comes.
        _, *fetches = logic.delays("fetch", self._written(TEST), 5, reset=True)
        self.comb += If(
            busy,
            engine.fetch.eq(Cat(fetches) != 0),
            engine.slot.eq(Mux(fetches[0] | fetches[3], self._slot(fetches[3]), blank)),
            engine.index.eq(self.index),
        )
        bounds = self.operands[LANE_BITS + 1 :]
        self.submodules.interval = interval = IntervalTest(
            engine.moduli,
            engine.fetch_data,
            [fetches[1], fetches[4]],
            [bounds[:width], bounds[width : 2 * width]],
            self.operands[LANE_BITS],
            self.fresh[:2],
        )
        lane = logic.wire("lane", self.operands[:LANE_BITS] + self.index[6:], LANE_BITS)
        shift_in = Instruction(a=lane, bit=1, destination=lane, rotation=WIDTH - 1)
        self.comb += [
            Cat(self.answer).eq(Cat(interval.result)),
            If(interval.done, lanes.issue.eq(1), lanes.instruction.eq(shift_in.encoded())),
        ]
        self.sync += [
            If(self._written(TEST), busy.eq(1)),
            If(interval.done, busy.eq(0), self.index.eq(self.index + 1)),
        ]
        return busy
