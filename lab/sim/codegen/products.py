"""Takes wide multipliers out of the gates, to be evaluated as a whole."""

from collections import Counter
from dataclasses import dataclass, replace

from sidelab.lab.netlist.graph import ONE, CombinationalLoop, Memory, Netlist, ReadPort, evaluation_order
from sidelab.lab.sim.codegen.arrays import gates_in_array

#: Smaller multipliers are faster as gates.
_FEWEST_PARTIAL_PRODUCTS = 400


@dataclass
class ProductTable(Memory):
    """A multiplier as a read-only memory: the address is both operands, and the word is computed."""

    left_bits: int
    signed: bool
    #: What a toggle of any of its gates counts, if they count.
    weight: int = 0


def with_word_products(netlist: Netlist) -> Netlist:
    """The same state and wires, with the processor's own multiplier for the gates of each wide one."""
    gates, spare = dict(netlist.gates), netlist.nets
    tables: list[Memory] = []
    driven = netlist.driven_nets()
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
    return _with_tables(replace(netlist, nets=spare, gates=gates), tables, []) or netlist


def with_counted_arrays(netlist: Netlist, counted: dict[int, int]) -> tuple[Netlist, dict[int, int]]:
    """The same state, wires and counts, with `arrays` for each wide multiplier that is as it was laid out."""
    fewer = replace(netlist, gates=dict(netlist.gates))
    gates, rest, users = fewer.gates, dict(counted), netlist.fanouts()
    tables: list[Memory] = []
    for left, right, result, signed in netlist.products:
        result = result[: len(left) + len(right)]
        if signed or len(left) * len(right) < _FEWEST_PARTIAL_PRODUCTS:
            continue
        # Simplifying removes nets but changes none, so an array with all its gates is whole.
        array = _cone(fewer, result, {*left, *right})
        if len(array) != gates_in_array(len(left), len(right)) or not rest.keys() >= array >= set(result):
            continue
        inner = array - set(result)
        own_users = Counter(source for net in array for source in gates[net].inputs)
        each = min(rest[net] for net in array)
        if any(users[net] != own_users[net] or rest[net] != each for net in inner):
            continue
        for net in array:
            del gates[net]
            if more := rest.pop(net) - each:
                rest[net] = more
        port = ReadPort(left + right, result)
        tables.append(
            ProductTable(f"*{len(tables)}", len(result), 0, [], [port], [], "", len(left), False, each)
        )
    faster = _with_tables(fewer, tables, [*rest])
    return (faster, rest) if faster else (netlist, counted)


def _cone(netlist: Netlist, result: tuple[int, ...], operands: set[int]) -> set[int]:
    """The multiplier's gates between `operands` and `result`, or none if anything else feeds them."""
    gates, cone, pending = netlist.gates, set[int](), list(result)
    while pending:
        if (net := pending.pop()) in cone or net in operands:
            continue
        if net not in gates or not gates[net].origin.in_multiplier:
            return set()
        cone.add(net)
        pending += gates[net].inputs
    return cone


def _with_tables(netlist: Netlist, tables: list[Memory], counted: list[int]) -> Netlist | None:
    """None if a low bit of a result decides a high bit of an operand."""
    faster = replace(netlist, memories=netlist.memories + tables)
    try:
        evaluation_order(faster.combinational_inputs(), (table.reads[0].data[0] for table in tables))
    except CombinationalLoop:
        return None
    return faster.without_dead_gates(counted)
