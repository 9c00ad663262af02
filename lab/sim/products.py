"""Evaluates wide multipliers with the processor's own, where no toggles are counted."""

from dataclasses import dataclass, replace

from sidelab.lab.sim.netlist import ONE, ZERO, CombinationalLoop, Memory, Netlist, ReadPort, depth_first

#: Carrying operands to words and back costs about as much as this many partial products.
_FEWEST_PARTIAL_PRODUCTS = 400


@dataclass
class ProductTable(Memory):
    """A multiplier as a read-only memory: the address is both operands, and the word is computed."""

    left_bits: int
    signed: bool


def with_word_products(netlist: Netlist) -> Netlist:
    """The same state and wires, with a `ProductTable` for the gates of each wide multiplier."""
    gates, spare = dict(netlist.gates), netlist.nets
    tables: list[Memory] = []
    driven = {ZERO, ONE, *netlist.combinational_inputs(), *(flip_flop.q for flip_flop in netlist.flip_flops)}
    driven.update(net for nets in netlist.inputs.values() for net in nets)
    for left, right, result, signed in netlist.products:
        varying = [sum(net > ONE for net in operand) for operand in (left, right)]
        worthwhile = min(varying[0] * varying[1], len(result) ** 2 // 2) >= _FEWEST_PARTIAL_PRODUCTS
        if not worthwhile or max(len(left), len(right)) > 32 or not driven.issuperset(left + right):
            continue
        data = []
        for net in result[:64]:
            # Simplifying may have left a result bit a constant, an operand, or no net at all.
            if net in gates and gates[net].origin.in_multiplier and net not in left + right:
                del gates[net]
            else:
                net, spare = spare, spare + 1
            data.append(net)
        port = ReadPort(left + right, tuple(data))
        tables.append(ProductTable(f"*{len(tables)}", len(data), 0, [], [port], [], "", len(left), signed))
    faster = replace(netlist, nets=spare, gates=gates, memories=netlist.memories + tables)
    feeds, seen = faster.combinational_inputs(), set[int]()
    try:
        for net in (table.reads[0].data[0] for table in tables):
            list(depth_first(net, feeds, seen))
    except CombinationalLoop:  # a low bit of a result decides a high bit of an operand
        return netlist
    live = faster.influencing(faster.sinks())
    return replace(faster, gates={net: gate for net, gate in gates.items() if net in live})
