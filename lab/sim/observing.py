"""The netlist of a kernel that counts or shows nets of the hardware, which fusing would have removed."""

from collections import Counter
from dataclasses import replace
from functools import cache

from sidelab.lab.netlist.cells import AND, AND_NOT, OR, GateWriter
from sidelab.lab.netlist.graph import ONE, ZERO, Memory, Netlist, Origin, WritePort
from sidelab.lab.netlist.simplify import fold, fuse, toggling_alike

#: The wire that holds the nets that a kernel shows.
SHOWN = "$watched"
_COUNTED = "$counted"
#: `a & ~(b ^ c)` and `a & ~(b & c)`
_IF_EQUAL, _UNLESS_BOTH = 0b1000_0010, 0b0010_1010


def with_observed_nets(
    netlist: Netlist, counted: dict[int, int], shown: tuple[int, ...]
) -> tuple[Netlist, dict[int, int]]:
    """The same state, wires and counts from as few gates as will do. Nets are those of `netlist.hardware`.

    Nets that always toggle together, as equal gates and inverters do, are counted once with all their weight.
    """
    hardware = _with_flip_nets(netlist.hardware, {*counted, *shown})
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


def _with_flip_nets(netlist: Netlist, wanted: set[int]) -> Netlist:
    """Gives write ports their `flips`, in the memories that have one of those in `wanted`."""
    flips = netlist.flip_nets()
    netlist = replace(netlist, nets=netlist.nets + sum(map(len, flips.values())), gates=dict(netlist.gates))
    netlist.memories = [
        memory
        if wanted.isdisjoint(flips[memory.name])
        else replace(memory, writes=_exact_writes(netlist, memory, flips[memory.name]))
        for memory in netlist.memories
    ]
    return netlist


def _exact_writes(netlist: Netlist, memory: Memory, flips: range) -> list[WritePort]:
    """Enabled only for bits that reach a cell: not outside the memory, and not under a later port's."""
    gate = cache(GateWriter(netlist, Origin("")).gate)

    def at_least(address: tuple[int, ...], bound: int) -> int:
        reached = ONE
        for bit, net in enumerate(address):
            reached = gate(AND if bound >> bit & 1 else OR, reached, net)
        return ONE if bound <= 0 else ZERO if bound >> len(address) else reached

    writes = []
    for index, port in enumerate(memory.writes):
        bounds = (at_least(port.address, memory.first + words) for words in (0, memory.depth))
        inside = gate(AND_NOT, *bounds)
        enables = [gate(AND, enable, inside) for enable in port.enables]
        for later in memory.writes[index + 1 :]:
            same = ONE
            for lines in zip(port.address, later.address, strict=True):
                same = gate(_IF_EQUAL, same, *lines)
            enables = [gate(_UNLESS_BOTH, *pair, same) for pair in zip(enables, later.enables, strict=True)]
        own = flips[index * memory.width :][: memory.width]
        writes.append(port._replace(enables=tuple(enables), flips=tuple(own)))
    return writes
