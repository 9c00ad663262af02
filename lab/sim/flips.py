"""Readies write ports, so that a kernel can count the cells that they flip."""

from dataclasses import replace
from functools import cache

from sidelab.lab.netlist.cells import AND, OR, GateWriter
from sidelab.lab.netlist.graph import ONE, ZERO, Memory, Netlist, Origin, WritePort

#: `a & ~(b ^ c)`, `a & ~(b & c)` and `a & ~b`
_IF_EQUAL, _UNLESS_BOTH, _AND_NOT = 0b1000_0010, 0b0010_1010, 0b0010


def with_flip_nets(netlist: Netlist, wanted: set[int]) -> Netlist:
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
        inside = gate(_AND_NOT, *bounds)
        enables = [gate(AND, enable, inside) for enable in port.enables]
        for later in memory.writes[index + 1 :]:
            same = ONE
            for lines in zip(port.address, later.address, strict=True):
                same = gate(_IF_EQUAL, same, *lines)
            enables = [gate(_UNLESS_BOTH, *pair, same) for pair in zip(enables, later.enables, strict=True)]
        own = flips[index * memory.width :][: memory.width]
        writes.append(port._replace(enables=tuple(enables), flips=tuple(own)))
    return writes
