"""The netlist of a kernel that counts or shows nets of the hardware, which fusing would have removed."""

from collections import Counter
from dataclasses import replace

from sidelab.lab.netlist.graph import ONE, Netlist
from sidelab.lab.netlist.simplify import fold, fuse, toggling_alike
from sidelab.lab.sim.flips import with_flip_nets

#: The wire that holds the nets that a kernel shows.
SHOWN = "$watched"
_COUNTED = "$counted"


def with_observed_nets(
    netlist: Netlist, counted: dict[int, int], shown: tuple[int, ...]
) -> tuple[Netlist, dict[int, int]]:
    """The same state, wires and counts from as few gates as will do. Nets are those of `netlist.hardware`.

    Nets that always toggle together, as equal gates and inverters do, are counted once with all their weight.
    """
    hardware = with_flip_nets(netlist.hardware, {*counted, *shown})
    alike = toggling_alike(hardware, counted)
    wires = {**hardware.wires, SHOWN: shown, _COUNTED: tuple(alike.values())}
    fewer = fuse(fold(replace(hardware, wires=wires, declared={})))
    weights = Counter[int]()
    for net, left in zip(alike, fewer.wires.pop(_COUNTED), strict=True):
        if left > ONE:
            weights[left] += counted[net]
    if not shown:
        del fewer.wires[SHOWN]
    return fewer, dict(weights)
