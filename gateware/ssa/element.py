"""A processing element: buffers, the radix unit, a modular multiplier for each lane, and the data route."""

from collections.abc import Callable, Hashable
from typing import TypeVar

from migen import READ_FIRST, C, Cat, If, Memory, Mux, Signal

from sidelab.gateware.ntt.arithmetic import Logic, Value, any_of, gated
from sidelab.gateware.ssa.buffers import Buffers, Packet
from sidelab.gateware.ssa.field import WIDTH, Field, P, root_of_unity
from sidelab.gateware.ssa.plan import BUFFERS, Plan, Stage, Step
from sidelab.gateware.ssa.radix import RadixUnit, Stream, either

_Key = TypeVar("_Key", bound=Hashable)
#: The highest bits of a twiddle's exponent are a power of 8, and need no table.
_SHIFT_BITS = 6


class Schedule(Logic):
    """The current step. `start` is high in the cycle before it, and `running` until all have finished it."""

    def __init__(self, plan: Plan) -> None:
        super().__init__("schedule")
        self.steps = plan.steps
        self.number = self.signal("step", len(self.steps).bit_length())
        self.start = self.signal("start")
        self.running = self.signal("running")
        self._is_step = [self.wire(f"is_step{i}", self.number == i) for i in range(len(self.steps))]

    def choose(self, key: Callable[[Step], _Key], value: Callable[[_Key], Value] = C) -> Value:
        """`value` of the current step's `key`, or zero if that is empty."""
        keys = [key(step) for step in self.steps]
        return any_of(
            [
                gated(
                    any_of([on for on, own in zip(self._is_step, keys, strict=True) if own == each]),
                    value(each),
                )
                for each in dict.fromkeys(keys)
                if each
            ]
            or [C(0, 1)]
        )

    def when(self, holds: Callable[[Step], bool]) -> Value:
        return self.choose(holds, lambda _: C(1, 1))


class Element(Field):
    """Does its share of each step at one row a cycle, and is then `finished`.

    It offers its results as `outgoing`, for a neighbour while `leaving`, and stores what is `incoming`.
    During carry recovery, `points` is the row `carry_row` a cycle after `carry_read`.
    """

    def __init__(self, number: int, plan: Plan, schedule: Schedule, target: Value) -> None:
        super().__init__(f"element{number}")
        self.number, self.plan, self.schedule = number, plan, schedule
        self.finished = self.signal("finished")
        self.carry_read = self.signal("carry_read")
        self.carry_row = self.signal("carry_row", plan.row_bits)
        self.incoming = Packet(
            self.signal("incoming_lanes", plan.lanes),
            self.signal("incoming_position", plan.row_bits),
            [self.signal(f"incoming{lane}", WIDTH) for lane in range(plan.lanes)],
        )
        self.submodules.buffers = Buffers(f"{self.name}_buffer", plan, self.incoming, target)

        # # #

        self.pointwise = self.wire("pointwise", schedule.when(lambda step: step.stage is Stage.POINTWISE))
        radix_bits = self.wire("radix_bits", schedule.choose(lambda step: step.radix_bits))
        stream = self._read()
        self.submodules.unit = RadixUnit(
            f"{self.name}_unit", stream, radix_bits, plan.radices, schedule.start
        )
        self._route(self._multiply(either(self.pointwise, stream, self.unit.output)))

    def _bits(self, places: tuple[int, ...], row: Signal, lane: int = 0) -> Value:
        lane_bits, number_bits = self.plan.lane_bits, self.plan.index_bits - self.plan.position_bits
        place = [
            *(C(lane >> bit & 1, 1) for bit in range(lane_bits)),
            *row,
            *(C(self.number >> bit & 1, 1) for bit in range(number_bits)),
        ]
        return Cat(place[bit] for bit in places)

    def _count(self, name: str, valid: Value) -> Signal:
        rows = self.signal(name, self.plan.row_bits)
        self.sync += If(self.schedule.start, rows.eq(0)).Elif(valid, rows.eq(rows + 1))
        return rows

    def _read(self) -> Stream:
        plan, schedule = self.plan, self.schedule

        def lag(step: Step) -> int:
            """Half a group, so that two neighbours never write to the same one of them at once."""
            late = step.exchange is not None and self.number >> step.exchange & 1
            return 1 << step.radix_bits - 1 - plan.lane_bits if late else 0

        # It counts up to the first row from above the last, and stops after the last.
        counter = self.signal("read_row", plan.row_bits + 2, reset=1 << plan.row_bits)
        reading = self.wire("reading", counter[plan.row_bits :] == 0)
        self.sync += If(
            schedule.start & schedule.when(lambda step: step.stage is not Stage.CARRY),
            counter.eq(C(0, len(counter)) - schedule.choose(lag)),
        ).Elif(reading | counter[-1], counter.eq(counter + 1))
        row = self.wire("row", Mux(self.carry_read, self.carry_row, counter[: plan.row_bits]))
        source = self.wire("source", schedule.choose(lambda step: step.source), 2)
        enables = {buffer: (reading | self.carry_read) & (source == buffer) for buffer in range(BUFFERS)}
        self.points = self.buffers.reader("read", enables, row)

        # An operand is stored backwards from index 0, so its zeros are at 1 to half the length.
        is_operand, points = schedule.when(lambda step: bool(step.operand)), []
        for lane, point in enumerate(self.points):
            index = self.wire(f"index{lane}", self._bits(plan.steps[0].operand, row, lane))
            zero = self.register(f"zero{lane}", is_operand & (index[-1] == (index[:-1] == 0)))
            points.append(self.wire(f"point{lane}", gated(~zero, point), WIDTH))
        return Stream(self.register("read_valid", reading, reset=True), points)

    def _multiply(self, stream: Stream) -> Stream:
        """By the twiddle between two passes, by the other operand's spectrum, or by 1 / length."""
        plan, schedule = self.plan, self.schedule
        valid = self.delays("multiplying", self.wire("transformed", stream.valid, 1), 3, reset=True)
        row = self._count("twiddle_row", valid[0])
        spectrum = plan.steps[plan.stage_steps(Stage.FORWARD_A)[-1]].target
        others = self.buffers.reader("other", {spectrum: valid[0] & self.pointwise}, row)
        scales = self.wire("scales", schedule.when(lambda step: step.scales))
        remaining = self.wire(
            "remaining",
            schedule.choose(
                lambda step: (step.done, *step.remaining) if step.remaining else (),
                lambda key: Cat(*[0] * key[0], self._bits(key[1:], row)),
            ),
        )
        root, table_bits = root_of_unity(plan.points), plan.index_bits - _SHIFT_BITS
        powers = [pow(root, exponent, P) for exponent in range(1 << table_bits)]
        # A block RAM has two ports. Yosys runs out of memory if it has to find the copies itself.
        tables = [
            Memory(WIDTH, len(powers), init=powers, name=f"{self.name}_twiddles{lane or ''}")
            for lane in range(0, plan.lanes, 2)
        ]
        self.specials += tables

        results = []
        for lane, point in enumerate(stream.points):
            frequency = schedule.choose(
                lambda step: tuple(reversed(range(step.radix_bits))),
                lambda places, lane=lane: self._bits(places, row, lane),  # type: ignore[misc]
            )
            frequency = self.wire(f"frequency{lane}", frequency)
            exponent = self.wire(f"exponent{lane}", frequency * remaining, plan.index_bits)
            port = tables[lane // 2].get_port(has_re=True, mode=READ_FIRST)
            self.specials += port
            self.comb += [port.adr.eq(exponent[:table_bits]), port.re.eq(valid[0])]
            shifts = [(exponent[table_bits + level], 3 << level) for level in range(_SHIFT_BITS - 1)]
            entering = self.wire(f"entering{lane}", point, WIDTH)
            left = self.register(f"left{lane}", self.shift(f"shifted{lane}", entering, shifts))
            twiddle = Mux(self.register(f"negative{lane}", exponent[-1]), P - port.dat_r, port.dat_r)
            right = Mux(self.pointwise, others[lane], Mux(scales, pow(plan.points, -1, P), twiddle))
            product = self.register(
                f"product{lane}", left * self.wire(f"right{lane}", right, WIDTH), 2 * WIDTH
            )
            results.append(self.register(f"result{lane}", self.reduce(f"reduced{lane}", product)))
        return Stream(valid[-1], results)

    def _route(self, stream: Stream) -> None:
        plan, schedule = self.plan, self.schedule
        row = self._count("write_row", stream.valid)
        last = stream.valid & (row == (1 << plan.row_bits) - 1)
        self.sync += If(schedule.start, self.finished.eq(0)).Elif(last, self.finished.eq(1))
        position = schedule.choose(lambda step: step.position, lambda places: self._bits(places, row))
        self.outgoing = Packet(
            Cat([stream.valid] * plan.lanes), self.wire("position", position, plan.row_bits), stream.points
        )
        #: For each dimension. A point leaves unless its half of the group is this element's side.
        self.leaving = [
            self.wire(
                f"leaving{dimension}",
                schedule.choose(
                    lambda step, dimension=dimension: step.exchange == dimension and step.radix_bits,  # type: ignore[misc]
                    lambda radix, side=side: row[radix - 1 - plan.lane_bits] != side,  # type: ignore[misc]
                ),
            )
            for dimension in range(plan.index_bits - plan.position_bits)
            for side in [self.number >> dimension & 1]
        ]
