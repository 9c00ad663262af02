"""The unit that transforms groups of up to 64 points, with shifts for twiddles."""

from collections.abc import Collection
from typing import NamedTuple

from migen import READ_FIRST, Cat, If, Memory, Mux, Signal

from sidelab.gateware.ntt.arithmetic import Value, gated
from sidelab.gateware.ssa.field import WIDTH, Field

#: A delay of more cycles than this is a memory.
_LONGEST_CHAIN = 4


class Stream(NamedTuple):
    """A point in each lane. Once `valid`, it stays so for a whole number of groups."""

    valid: Value
    points: list[Value]


def either(choice: Value, chosen: Stream, otherwise: Stream) -> Stream:
    pairs = zip(chosen.points, otherwise.points, strict=True)
    return Stream(Mux(choice, chosen.valid, otherwise.valid), [Mux(choice, *pair) for pair in pairs])


class Butterflies(Field):
    """Of points 2^`bit` apart, `output` has the sums, and then the differences times their twiddles."""

    def __init__(self, name: str, bit: int, stream: Stream, clear: Value) -> None:
        super().__init__(name)
        self.clear = clear
        lanes, distance = len(stream.points), 1 << bit
        inputs = [self.wire(f"in{lane}", point, WIDTH) for lane, point in enumerate(stream.points)]
        #: 2^unit is the root of unity of order 2 × distance.
        unit = 96 >> bit
        if distance < lanes:
            valid, merged = stream.valid, self._across_lanes(inputs, distance)
            shifts = [[(1, unit * (lane % distance))] if lane & distance else [] for lane in range(lanes)]
        else:
            valid, merged, turn = self._across_time(Stream(stream.valid, inputs), distance // lanes)
            exponent = self.register("exponent", gated(turn[-1], turn))
            in_time = [(exponent[level], unit * lanes << level) for level in range(len(turn) - 1)]
            shifts = [[(exponent[-1], unit * lane), *in_time] for lane in range(lanes)]
        valid = self.register("valid", valid, 1, reset=True)
        points = [self.register(f"merged{lane}", point, WIDTH) for lane, point in enumerate(merged)]
        if bit:
            valid = self.register("out_valid", valid, reset=True)
            points = [
                self.register(f"out{lane}", self.shift(f"twiddled{lane}", point, shifts[lane]))
                for lane, point in enumerate(points)
            ]
        self.output = Stream(valid, points)

    def _across_lanes(self, points: list[Signal], distance: int) -> list[Value]:
        return [
            self.subtract(f"difference{lane}", points[lane - distance], point)
            if lane & distance
            else self.add(f"sum{lane}", point, points[lane + distance])
            for lane, point in enumerate(points)
        ]

    def _across_time(self, stream: Stream, cycles: int) -> tuple[Value, list[Value], Signal]:
        """One delay line holds the first half until the second comes, and then the differences."""
        taken, given = (self.signal(name, cycles.bit_length()) for name in ("taken", "given"))
        second_half = taken[-1]
        valid = self.wire("giving", second_half | given[-1])
        self.sync += [
            If(stream.valid, taken.eq(taken + 1)),
            If(valid, given.eq(given + 1)),
            If(self.clear, taken.eq(0), given.eq(0)),
        ]
        entering = self.signal("entering", WIDTH * len(stream.points))
        leaving = self._delayed(entering, cycles, stream.valid | valid)
        kept, merged = [], []
        for lane, point in enumerate(stream.points):
            held = leaving[lane * WIDTH : (lane + 1) * WIDTH]
            kept.append(Mux(second_half, self.subtract(f"difference{lane}", held, point), point))
            merged.append(Mux(second_half, self.add(f"sum{lane}", held, point), held))
        self.comb += entering.eq(Cat(kept))
        return valid, merged, given

    def _delayed(self, value: Signal, cycles: int, enable: Value) -> Signal:
        if cycles <= _LONGEST_CHAIN:
            for age in range(cycles):
                register = self.signal(f"line{age}", len(value), reset_less=True)
                self.sync += If(enable, register.eq(value))
                value = register
            return value
        memory = Memory(len(value), cycles, name=f"{self.name}_line")
        writer, reader = (
            memory.get_port(write_capable=True, async_read=True),
            memory.get_port(has_re=True, mode=READ_FIRST),
        )
        self.specials += memory, writer, reader
        pointer = self.signal("pointer", cycles.bit_length() - 1)
        self.sync += If(enable, pointer.eq(pointer + 1))
        self.comb += [writer.adr.eq(pointer), writer.we.eq(enable), writer.dat_w.eq(value)]
        self.comb += [reader.adr.eq(pointer + 1), reader.re.eq(enable)]
        return reader.dat_r


class RadixUnit(Field):
    """Transforms each group of 2^`radix_bits` points of a stream into its spectrum, in bit-reversed order.

    It takes a point in every lane in every cycle. A radix-16 transform enters two stages after a radix-64.
    """

    def __init__(self, name: str, stream: Stream, radix_bits: Value, radices: Collection[int], clear: Value):
        super().__init__(name)
        entering = Stream(stream.valid & (radix_bits == max(radices)), stream.points)
        for bit in reversed(range(max(radices))):
            stage = Butterflies(f"{name}_stage{bit}", bit, entering, clear)
            self.submodules += stage
            self.output = stage.output
            entering = either(radix_bits == bit, stream, stage.output) if bit in radices else stage.output
