"""Logic that watches write ports, so that the flips of a memory's cells count as the toggles of nets do."""

from dataclasses import replace
from functools import cache, reduce

from sidelab.lab.sim.cells import AND, OR, XOR, GateWriter
from sidelab.lab.sim.netlist import MONITOR, ONE, ZERO, FlipFlop, Memory, Netlist, Origin, ReadPort

#: `a & (b ^ c)`, `a & ~(b ^ c)` and `a & ~(b & c)`
_IF_DIFFERENT, _IF_EQUAL, _UNLESS_BOTH = 0b0010_1000, 0b1000_0010, 0b0010_1010
#: `a & ~b`
_AND_NOT = 0b0010


def with_flip_monitors(netlist: Netlist, wanted: set[int]) -> Netlist:
    """Drives `netlist.flip_nets()`, for the memories that have one of them in `wanted`.

    Each is a flip-flop, so a cell's flip shows in the cycle after the write, as a register's does.
    """
    flips = netlist.flip_nets()
    watching = replace(
        netlist,
        nets=netlist.nets + sum(map(len, flips.values())),
        gates=dict(netlist.gates),
        flip_flops=list(netlist.flip_flops),
        memories=[replace(memory, reads=list(memory.reads)) for memory in netlist.memories],
    )
    for memory in watching.memories:
        if not wanted.isdisjoint(flips[memory.name]):
            _add_monitors(watching, memory, flips[memory.name])
    return watching


def _add_monitors(netlist: Netlist, memory: Memory, flips: range) -> None:
    gate = cache(GateWriter(netlist, Origin(MONITOR)).gate)

    def at_least(address: tuple[int, ...], bound: int) -> int:
        reached = ONE
        for bit, net in enumerate(address):
            reached = gate(AND if bound >> bit & 1 else OR, reached, net)
        return ONE if bound <= 0 else ZERO if bound >> len(address) else reached

    for index, port in enumerate(memory.writes):
        # A write outside the memory reaches no cell, nor does one that a later port overrides.
        bounds = (at_least(port.address, memory.first + words) for words in (0, memory.depth))
        inside = gate(_AND_NOT, *bounds)
        enables = [gate(AND, enable, inside) for enable in port.enables]
        for later in memory.writes[index + 1 :]:
            same = ONE
            for lines in zip(port.address, later.address, strict=True):
                same = gate(_IF_EQUAL, same, *lines)
            enables = [gate(_UNLESS_BOTH, *pair, same) for pair in zip(enables, later.enables, strict=True)]
        stored = range(netlist.nets, netlist.nets + memory.width)
        netlist.nets = stored.stop
        writing = reduce(lambda a, b: gate(OR, a, b), dict.fromkeys(enables))
        memory.reads.append(ReadPort(port.address, tuple(stored), writing))
        for bit, operands in enumerate(zip(enables, stored, port.data, strict=True)):
            q = flips[index * memory.width + bit]
            following = gate(XOR, q, gate(_IF_DIFFERENT, *operands))
            netlist.flip_flops.append(FlipFlop(MONITOR, bit, q, following, 0, memory.block))
