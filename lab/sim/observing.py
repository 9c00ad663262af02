"""The netlist of a kernel that counts or shows nets of the hardware, which fusing would have removed."""

from collections import Counter
from dataclasses import replace
from functools import cache

from sidelab.lab.netlist.cells import AND, GateWriter, are_equal, in_range
from sidelab.lab.netlist.graph import ONE, Memory, Netlist, Origin, Ticks, WritePort, without_repeats
from sidelab.lab.netlist.simplify import fold, fuse

#: The wire that holds the nets that a kernel shows.
SHOWN = "$watched"
#: The wire that holds the values of the counted nets that change within a cycle.
PASSING = "$passing"
_COUNTED = "$counted"
#: `a & ~(b & c)`
_UNLESS_BOTH = 0b0010_1010
#: The weight of each sequence of nets, whose values one net of the hardware takes within a cycle.
Sequences = dict[tuple[int, ...], int]


def with_observed_nets(
    netlist: Netlist, counted: dict[int, int], shown: tuple[int, ...]
) -> tuple[Netlist, dict[int, int], Sequences]:
    """The same state, wires and counts from as few gates as will do. Nets are as `compile_kernel` takes them.

    Nets that always toggle together, as equal gates and inverters do, are counted once with all their weight.
    """
    hardware, sequences = netlist.hardware, Sequences()
    if netlist.ticks:
        hardware, (counted, sequences) = netlist.ticks.unrolled, _weigh_copies(netlist.ticks, counted)
    hardware = _with_flip_nets(hardware, {*counted, *shown})
    wires = {**hardware.wires, SHOWN: shown, _COUNTED: tuple(counted)}
    wires[PASSING] = tuple(net for sequence in sequences for net in sequence)
    folded = fold(replace(hardware, wires=wires, declared={}))
    inverted = {net: gate.inputs[0] for net, gate in folded.gates.items() if len(gate.inputs) == 1}
    folded.wires[_COUNTED] = tuple(inverted.get(net, net) for net in folded.wires[_COUNTED])
    fewer, weights = fuse(folded), Counter[int]()
    for net, left in zip(counted, fewer.wires.pop(_COUNTED), strict=True):
        if left > ONE:
            weights[left] += counted[net]
    passing, merged = iter(fewer.wires[PASSING]), Counter[tuple[int, ...]]()
    for sequence, weight in sequences.items():
        merged[without_repeats([next(passing) for _ in sequence])] += weight
    for name in (name for name in (SHOWN, PASSING) if not fewer.wires[name]):
        del fewer.wires[name]
    return fewer, dict(weights), dict(merged)


def most_toggles(netlist: Netlist, counted: dict[int, int]) -> int:
    """The count of a cycle in which every net toggles as often as it can."""
    if not (ticks := netlist.ticks):
        return sum(counted.values())
    return sum(weight * len(ticks.flips.get(net) or ticks.sequence(net)) for net, weight in counted.items())


def _weigh_copies(ticks: Ticks, counted: dict[int, int]) -> tuple[dict[int, int], Sequences]:
    """The weights of the nets that keep one value through a cycle, and of the others."""
    steady, sequences = Counter[int](), Counter[tuple[int, ...]]()
    for net, weight in counted.items():
        if net in ticks.flips:
            steady.update(dict.fromkeys(ticks.flips[net], weight))
        elif len(sequence := ticks.sequence(net)) == 1:
            steady[sequence[0]] += weight
        else:
            sequences[sequence] += weight
    return steady, sequences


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
    writes = []
    for index, port in enumerate(memory.writes):
        inside = in_range(gate, port.address, memory.addresses)
        enables = [gate(AND, enable, inside) for enable in port.enables]
        for later in (later for later in memory.writes[index + 1 :] if later.turn == port.turn):
            same = are_equal(gate, port.address, later.address)
            enables = [gate(_UNLESS_BOTH, *pair, same) for pair in zip(enables, later.enables, strict=True)]
        own = flips[index * memory.width :][: memory.width]
        writes.append(port._replace(enables=tuple(enables), flips=tuple(own)))
    return writes
