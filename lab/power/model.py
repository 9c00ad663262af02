"""The power model: a floor, plus a charge for each toggle of a net, by the class of the net."""

import math
from dataclasses import dataclass

import numpy as np

from sidelab.lab.errors import UsageError
from sidelab.lab.netlist.graph import ONE, Netlist
from sidelab.lab.netlist.scopes import nets_in_scope
from sidelab.lab.netlist.simplify import is_wire

#: Leaves room for eight million nets in a kernel's counter.
MAX_WEIGHT = 256
MAX_RESPONSE_CYCLES = 64
_DECAY = np.exp(-np.arange(8.0))


@dataclass(frozen=True)
class PowerModel:
    """A setting of the simulated bench.

    The defaults serve every design. docs/simulator.md says how they were chosen. They are never adjusted to
    make an attack succeed or a countermeasure hold.
    """

    #: Weights follow the wire that a net drives: short inside a hard multiplier, routed between logic
    #: cells, fanned out from a register, and across a whole array at a memory's port.
    multiplier: int = 1
    logic: int = 4
    register: int = 8
    memory_port: int = 16
    #: A storage cell is two inverters in a ring, so a flip recharges two nodes as short as a multiplier's.
    memory_cell: int = 2
    #: Leakage and the clock tree.
    floor_ma: float = 42.5
    ma_per_weight: float = 0.0003
    #: The shares of a cycle's charge that the supply delivers in that cycle and in those after it. By
    #: default the decoupling has a time constant of one cycle.
    supply_response: tuple[float, ...] = tuple((_DECAY / _DECAY.sum()).tolist())

    def __post_init__(self) -> None:
        object.__setattr__(self, "supply_response", shares := tuple(map(float, self.supply_response)))
        weights = self.multiplier, self.logic, self.register, self.memory_port, self.memory_cell
        # With a weight of zero, a class of nets could leak unseen.
        if not all(isinstance(weight, int) and 0 < weight <= MAX_WEIGHT for weight in weights):
            raise UsageError(
                f"a power model's weights are whole numbers from 1 to {MAX_WEIGHT}, not {weights}"
            )
        if not (0 <= self.floor_ma < math.inf and 0 < self.ma_per_weight < math.inf):
            raise UsageError("a power model needs a floor_ma of 0 or more, and an ma_per_weight above 0")
        if len(shares) > MAX_RESPONSE_CYCLES or not math.isclose(sum(shares), 1) or min(shares) < 0:
            raise UsageError(
                f"a supply_response is up to {MAX_RESPONSE_CYCLES} shares, none negative, that add up to 1"
            )

    def weigh_nets(self, netlist: Netlist, scope: str | None = None) -> dict[int, int]:
        """The weight of each net of `netlist.hardware` that draws current within the scope."""
        netlist = netlist.hardware
        weights = {
            net: self.multiplier if gate.origin.in_multiplier else self.logic
            for net, gate in netlist.gates.items()
            if not is_wire(gate)
        }
        weights.update((net, self.logic) for nets in netlist.inputs.values() for net in nets)
        weights.update((flip_flop.q, self.register) for flip_flop in netlist.flip_flops)
        physical, flips = nets_in_scope(netlist, scope), netlist.flip_nets()
        weights = {net: weight for net, weight in weights.items() if net in physical}
        always_read, sometimes_read = set[int](), set[int]()
        for memory in netlist.physical_memories(physical):
            # The lines of a port are the memory's own, even where the harness drives them.
            weights.update((net, self.memory_port) for net in memory.port_inputs() if net > ONE)
            weights.update(dict.fromkeys(flips[memory.name], self.memory_cell))
            for port in memory.reads:
                (always_read if port.enable == ONE else sometimes_read).update(port.data)
        # An idle port's outputs hold, and in the netlist the gates behind it do the holding.
        holding = (net for net, gate in netlist.gates.items() if not sometimes_read.isdisjoint(gate.inputs))
        return weights | {net: self.memory_port for net in [*always_read, *holding] if net in physical}


@dataclass(frozen=True)
class ScopedPower:
    """The current of some blocks alone."""

    model: PowerModel
    scope: str

    def weigh_nets(self, netlist: Netlist) -> dict[int, int]:
        return self.model.weigh_nets(netlist, self.scope)


DEFAULT_POWER = PowerModel()
