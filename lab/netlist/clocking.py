"""Turns gated clocks into enables, so that one clock runs everything."""

from functools import partial
from typing import NamedTuple, cast

from sidelab.lab.netlist.cells import AND, BUFFER, NOT, OR, GateWriter
from sidelab.lab.netlist.graph import ONE, Netlist, Origin


class Latch(NamedTuple):
    """It follows `d` while `clock` is at `level`. A flip-flop takes `d` as its clock goes to that level."""

    d: int
    clock: int
    level: int
    edge: bool = False


class Clock(NamedTuple):
    """The main clock, or its inverse, with pulses only at the end of the cycles in which `enable` is high."""

    enable: int
    inverted: bool = False


class Clocks:
    """Knows two clock gates: AND with a latched enable, and OR with an inhibit. Neither can glitch."""

    def __init__(self, netlist: Netlist, main: int, latches: dict[int, Latch]) -> None:
        self.netlist, self.latches = netlist, latches
        self._known: dict[int, Clock | None] = {main: Clock(ONE)}

    def enable(self, net: int, rising: bool) -> int | None:
        """The net that says in which cycles this edge comes, or None if it is not the main clock's."""
        clock = self._clock(net)
        return clock.enable if clock and clock.inverted != rising else None

    def _clock(self, net: int) -> Clock | None:
        if net not in self._known:
            self._known[net] = None  # ends a loop
            self._known[net] = self._derived(net)
        return self._known[net]

    def _derived(self, net: int) -> Clock | None:
        if (gate := self.netlist.gates.get(net)) is None:
            return None
        if len(gate.inputs) == 1 and gate.table in (BUFFER, NOT):
            clock = self._clock(gate.inputs[0])
            return clock and clock._replace(inverted=clock.inverted != (gate.table == NOT))
        if len(gate.inputs) != 2 or gate.table not in (AND, OR):
            return None
        for source, control in (gate.inputs, gate.inputs[::-1]):
            if (clock := self._clock(source)) is None or clock.inverted:
                continue
            writer = GateWriter(self.netlist, Origin(gate.origin.instance, gate.origin.source))
            if gate.table == OR:
                # Behind another gate the clock may rest low, and a rising inhibit would then be an edge.
                return self._gated(net, writer.gate(NOT, control)) if clock.enable == ONE else None
            wanted = self._steady(control, clock, writer)
            return None if wanted is None else self._gated(net, writer.gate(AND, clock.enable, wanted))
        return None

    def _gated(self, net: int, enable: int) -> Clock:
        self.netlist.clock_gates[enable] = self.netlist.labels.get(net, "clock")
        return Clock(enable)

    def _steady(self, net: int, clock: Clock, writer: GateWriter) -> int | None:
        """What `net` is at the clock's rising edge, if it cannot change while the clock is high."""
        if net <= ONE:
            return net
        if latch := self.latches.get(net):
            opens = self._clock(latch.clock)
            while_low = opens and opens.enable == clock.enable and opens.inverted == bool(latch.level)
            if not while_low or (latch.edge and clock.enable != ONE):
                return None
            # A front end may leave a latch's own `if (!clock)` in the last gates before it.
            return writer.substitute(latch.d, partial(self._level_while_low, clock), depth=3)
        if gate := self.netlist.gates.get(net):
            steady = [self._steady(source, clock, writer) for source in gate.inputs]
            return None if None in steady else writer.gate(gate.table, *cast(list[int], steady))
        return None

    def _level_while_low(self, clock: Clock, net: int) -> int | None:
        derived = self._clock(net)
        return int(derived.inverted) if derived and derived.enable == clock.enable else None
