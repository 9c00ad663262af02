"""The netlist of a kernel that counts or shows nets of the hardware, which fusing would have removed."""

from collections import Counter
from dataclasses import replace

from sidelab.lab.netlist.cells import BUFFER, GateWriter
from sidelab.lab.netlist.graph import ONE, Netlist, Origin
from sidelab.lab.netlist.simplify import folded, fused, toggling_alike
from sidelab.lab.sim.codegen.counters import Counted
from sidelab.lab.sim.flips import with_flip_nets

#: The wire that holds the nets that a kernel shows.
SHOWN = "$watched"
_COUNTED = "$counted"


def with_observed_nets(
    netlist: Netlist, counted: dict[int, Counted], shown: tuple[int, ...]
) -> tuple[Netlist, dict[int, Counted]]:
    """The same state, wires and counts from as few gates as will do. Nets are those of `netlist.hardware`.

    Nets that always toggle together, as equal gates and inverters do, are counted once with all their weight.
    """
    hardware = with_flip_nets(netlist.hardware, {*counted, *shown})
    alike = toggling_alike(hardware, counted)
    wires = {**hardware.wires, SHOWN: shown, _COUNTED: tuple(alike.values())}
    fewer = fused(folded(replace(hardware, wires=wires, declared={})))
    weights = Counter[tuple[int, int]]()
    for net, left in zip(alike, fewer.wires.pop(_COUNTED), strict=True):
        group, weight = counted[net]
        if left > ONE:
            weights[left, group] += weight
    merged: dict[int, Counted] = {}
    for (net, group), weight in weights.items():
        # A net has one counter, so a second group needs a copy.
        own = GateWriter(fewer, Origin("")).gate(BUFFER, net) if net in merged else net
        merged[own] = Counted(group, weight)
    if not shown:
        del fewer.wires[SHOWN]
    return fewer, merged
