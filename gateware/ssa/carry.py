"""Carry recovery: adds the product's coefficients, each 24 bits above the last, into its digits."""

from collections.abc import Sequence

from migen import READ_FIRST, Array, C, Cat, If, Memory, Signal

from sidelab.gateware.ntt.arithmetic import Logic, Value, gated
from sidelab.gateware.ssa.element import Element
from sidelab.gateware.ssa.field import WIDTH, shifted_up
from sidelab.gateware.ssa.plan import DIGIT_BITS, Plan


class CarryRecovery(Logic):
    """From `start`, takes in each cycle a run of coefficients that fills a row of an element or of two.

    Once it is `finished`, `fetch` gives the digit `index` as `digit` a cycle later.
    """

    def __init__(self, plan: Plan, elements: Sequence[Element], start: Value) -> None:
        super().__init__("carry")
        layout, lane_bits = plan.product_layout, plan.lane_bits
        run_bits = layout[lane_bits - 1] + 1 if lane_bits else 0
        self.finished = self.signal("finished")
        self.fetch = Signal()
        self.index = Signal(plan.index_bits)

        # # #

        run, reading = self.signal("run", plan.index_bits - run_bits), self.signal("reading")
        valid, runs = self.delays("valid", reading, 2, reset=True), self.delays("run", run, 2)
        self.sync += [
            If(reading, run.eq(run + 1), If(run == (1 << len(run)) - 1, reading.eq(0))),
            If(valid[2] & ~valid[1], self.finished.eq(1)),
            If(start, run.eq(0), reading.eq(1), self.finished.eq(0)),
        ]

        def bits(places: slice, of_run: Signal, offset: int = 0) -> Value:
            index = [*(C(offset >> bit & 1, 1) for bit in range(run_bits)), *of_run]
            return Cat(*(index[bit] for bit in layout[places]), 0)

        rows, numbers = slice(lane_bits, plan.position_bits), slice(plan.position_bits, None)
        for element in elements:
            self.comb += [element.carry_read.eq(reading), element.carry_row.eq(bits(rows, run))]
        coefficients = []
        for offset in range(1 << run_bits):
            lane = sum((offset >> bit & 1) << level for level, bit in enumerate(layout[:lane_bits]))
            holder = self.wire(f"holder{offset}", bits(numbers, runs[1], offset))
            point = Array(element.points[lane] for element in elements)[holder]
            coefficients.append(self.wire(f"coefficient{offset}", gated(valid[1], point), WIDTH))

        # Cut into digits, the coefficients make three numbers that need no adder of their own.
        thirds = [
            shifted_up(Cat(Cat(each, C(0, 8))[low : low + DIGIT_BITS] for each in coefficients), low)
            for low in range(0, WIDTH, DIGIT_BITS)
        ]
        width = DIGIT_BITS << run_bits
        total = self.signal("total", width + WIDTH - DIGIT_BITS + 1, reset_less=True)
        self.sync += total.eq(gated(valid[1] & valid[2], total[width:]) + thirds[0] + thirds[1] + thirds[2])
        self.writing, self.digits = valid[2], total[:width]

        memory = Memory(width, 1 << len(run), name="carry_digits")
        writer, reader = (
            memory.get_port(write_capable=True, async_read=True),
            memory.get_port(has_re=True, mode=READ_FIRST),
        )
        self.specials += memory, writer, reader
        self.comb += [writer.adr.eq(runs[2]), writer.we.eq(self.writing), writer.dat_w.eq(self.digits)]
        self.comb += [reader.adr.eq(self.index[run_bits:]), reader.re.eq(self.fetch)]
        digits = Array(reader.dat_r[low : low + DIGIT_BITS] for low in range(0, width, DIGIT_BITS))
        self.digit = digits[self.register("offset", self.index[:run_bits])] if run_bits else digits[0]
