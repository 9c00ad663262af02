"""The power model: a floor, plus a charge for each toggle of a net, by the class of the net.

These constants serve every design. docs/simulator.md says how they were chosen. They are never
adjusted to make an attack succeed or a countermeasure hold.
"""

from collections.abc import Callable

from sidelab.lab.netlist.graph import ONE, Netlist
from sidelab.lab.netlist.simplify import is_wire
from sidelab.lab.sim.codegen.counters import Counted

#: Leakage and the clock tree.
FLOOR_MA = 42.5
MA_PER_WEIGHT = 0.0003
#: Weights follow the wire that a net drives: short inside a hard multiplier, routed between logic
#: cells, fanned out from a register, and across a whole array at a memory's port.
MULTIPLIER, LOGIC, REGISTER, MEMORY_PORT = 1, 4, 8, 16
#: A storage cell is two inverters in a ring, so a flip recharges two nodes as short as a multiplier's.
MEMORY_CELL = 2 * MULTIPLIER


def net_weights(netlist: Netlist) -> dict[int, int]:
    """The weight of each net of `netlist.hardware` that draws current."""
    netlist = netlist.hardware
    weights = {
        net: MULTIPLIER if gate.origin.in_multiplier else LOGIC
        for net, gate in netlist.gates.items()
        if not is_wire(gate)
    }
    weights.update((net, LOGIC) for nets in netlist.inputs.values() for net in nets)
    weights.update((flip_flop.q, REGISTER) for flip_flop in netlist.flip_flops)
    physical, flips = netlist.physical_nets(), netlist.flip_nets()
    weights = {net: weight for net, weight in weights.items() if net in physical}
    always_read, sometimes_read = set[int](), set[int]()
    for memory in netlist.physical_memories(physical):
        # The lines of a port are the memory's own, even where the harness drives them.
        weights.update((net, MEMORY_PORT) for net in memory.port_inputs() if net > ONE)
        weights.update(dict.fromkeys(flips[memory.name], MEMORY_CELL))
        for port in memory.reads:
            (always_read if port.enable == ONE else sometimes_read).update(port.data)
    # An idle port's outputs hold, and in the netlist the gates behind it do the holding.
    holding = (net for net, gate in netlist.gates.items() if not sometimes_read.isdisjoint(gate.inputs))
    return weights | {net: MEMORY_PORT for net in [*always_read, *holding] if net in physical}


def counting(netlist: Netlist, group_of: Callable[[int], int] = lambda net: 0) -> dict[int, Counted]:
    """What a kernel counts: by default the whole design's current, in units of MA_PER_WEIGHT."""
    return {net: Counted(group_of(net), weight) for net, weight in net_weights(netlist).items()}
