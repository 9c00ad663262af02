"""The levels of a design's input clocks in each tick of a cycle."""

from collections.abc import Mapping
from fractions import Fraction
from math import ceil, floor, lcm
from typing import NamedTuple

from sidelab.lab.errors import SidelabError
from sidelab.lab.netlist.cells import AND, AND_NOT, XOR, are_equal
from sidelab.lab.netlist.graph import CYCLE, ONE, FlipFlop
from sidelab.lab.netlist.logic import Logic

MAX_COMMON_PERIOD, MAX_TICKS = 8192, 64
_HALF = Fraction(1, 2)


class Waveform(NamedTuple):
    """In cycles of the main clock. The clock rises at `delay`, and is high for half of each period."""

    period: Fraction = Fraction(1)
    delay: Fraction = Fraction(0)

    def level(self, time: Fraction) -> int:
        return int((time - self.delay) % self.period < self.period / 2)

    def edges(self, after: Fraction, before: Fraction) -> list[Fraction]:
        half = self.period / 2
        first, end = floor((after - self.delay) / half) + 1, ceil((before - self.delay) / half)
        return [self.delay + index * half for index in range(first, end)]


class Schedule(NamedTuple):
    #: The net with each clock's level: in each tick, and last at the start of the next cycle.
    levels: list[dict[int, int]]
    #: As in `Ticks`.
    times: list[tuple[float, ...]]


def schedule_clocks(logic: Logic, clocks: Mapping[int, Waveform]) -> Schedule:
    """Adds a counter of the cycles in the clocks' common period, from which their levels follow.

    Each half of a cycle has as many ticks as the busiest such half needs. In spare ones no clock moves.
    """
    cycles = lcm(*(clock.period.numerator for clock in clocks.values()))
    if cycles > MAX_COMMON_PERIOD:
        raise SidelabError(
            f"the clocks repeat only after {cycles:,} cycles, and the limit is {MAX_COMMON_PERIOD:,}; "
            "give their periods as simpler fractions"
        )
    starts = [_HALF * index for index in range(2 * cycles)]
    halves = [sorted({at, *(t for c in clocks.values() for t in c.edges(at, at + _HALF))}) for at in starts]
    high, low = (max(map(len, halves[phase::2])) for phase in (0, 1))
    if high + low > MAX_TICKS:
        raise SidelabError(
            f"the clocks have {high + low} edges in one cycle, and the limit is {MAX_TICKS}; "
            "make the fastest one the main clock"
        )
    ticks = [
        [times[min(tick, len(times) - 1)] for times in halves[phase::2]]
        for phase, count in enumerate((high, low))
        for tick in range(count)
    ]
    parts = [tuple(float(time % 1) for time in cycle) for cycle in zip(*ticks, strict=True)]
    ticks.append([time + 1 for time in ticks[0]])
    count = _add_counter(logic, cycles)
    levels = [
        {net: logic.look_up([clock.level(time) for time in times], count) for net, clock in clocks.items()}
        for times in ticks
    ]
    return Schedule(levels, parts)


def _add_counter(logic: Logic, modulus: int) -> list[int]:
    count, carry = logic.netlist.add_nets((modulus - 1).bit_length()), ONE
    wraps = are_equal(logic.gate, count, [modulus - 1 >> bit & 1 for bit in range(len(count))])
    for bit, q in enumerate(count):
        d = logic.gate(AND_NOT, logic.gate(XOR, q, carry), wraps)
        logic.netlist.flip_flops.append(FlipFlop(CYCLE, bit, q, d, 0, "top", added=True))
        carry = logic.gate(AND, q, carry)
    return count
