"""Takes wide multipliers out of the gates, to be evaluated as a whole."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

from sidelab.lab.netlist.cells import AND, BUFFER, MAJORITY, NOT, XOR3
from sidelab.lab.netlist.graph import (
    ONE,
    ZERO,
    CombinationalLoop,
    Gate,
    Multiplier,
    Netlist,
    Origin,
    ReadPort,
    depth_first,
)
from sidelab.lab.netlist.simplify import compose
from sidelab.lab.sim.codegen.arrays import Adder, ArrayWriter, Carry, Column, Product, Term, Use
from sidelab.lab.sim.codegen.ir import Function
from sidelab.lab.sim.codegen.units import Place, Unit
from sidelab.lab.sim.codegen.word_products import write_product

#: Smaller multipliers are faster as gates.
_FEWEST_PARTIAL_PRODUCTS, _FEWEST_COUNTED_GATES = 140, 150
#: A net or its inverse, as `compose` takes it. None is a gate that the netlist does not have.
_Literal = tuple[int, tuple[int, ...]] | None


@dataclass
class WordProduct(Unit):
    """A multiplier as a read-only memory: the address is both operands, and the word is computed."""

    left_bits: int
    signed: bool

    def write_fetch(self, f: Function, place: Place, port: ReadPort, first: int) -> None:
        shape = self.left_bits, len(port.address) - self.left_bits, len(port.data), self.signed
        f.call(place.shared(write_product, place, *shape), "%base", f.plane(first), "null")


@dataclass
class CountedArray(Unit):
    """The same for an array whose gates count. The data are those of its gates that others read."""

    left_bits: int
    columns: tuple[Column, ...]

    @property
    def counts(self) -> bool:
        return True

    @property
    def own_planes(self) -> int:
        return len(self.reads[0].address) + 2 * sum(len(column.adders) for column in self.columns)

    def write_fetch(self, f: Function, place: Place, port: ReadPort, first: int) -> None:
        name = place.shared(
            ArrayWriter, place, self.left_bits, len(port.address) - self.left_bits, self.columns
        )
        f.call(name, "%base", f.plane(first), f.plane(place.own(self)))


def with_products(netlist: Netlist, counted: dict[int, int]) -> tuple[Netlist, dict[int, int]]:
    """The same state, wires and counts, and the nets that are still to be counted."""
    driven = netlist.driven_nets() if netlist.products else set()
    products = [product for product in netlist.products if driven.issuperset(product.left + product.right)]
    if counted and products:
        netlist, counted = _with_counted_arrays(netlist, products, counted)
    return _with_word_products(netlist, products, counted), counted


def _with_word_products(netlist: Netlist, products: list[Multiplier], counted: dict[int, int]) -> Netlist:
    faster, units = replace(netlist, gates=dict(netlist.gates)), list[Unit]()
    gates, matcher = faster.gates, cache(lambda: _Matcher(netlist))
    for product in products:
        left, right, result, signed = product
        varying = [sum(net > ONE for net in operand) for operand in (left, right)]
        if min(varying[0] * varying[1], len(result) ** 2 // 2) < _FEWEST_PARTIAL_PRODUCTS:
            continue
        bits: list[_Literal] = [(BUFFER, (net,)) for net in result]
        # Of a bit that is only an inverted carry, the gates behind have absorbed the inverter.
        if signed and not all(net in netlist.gates for net in result):
            found = matcher().match(product, _lay_out(len(left), len(right), len(result), signed))[1]
            bits = [each or bit for each, bit in zip(found, bits, strict=True)]
        # Simplifying may have left a result bit a constant, an operand, or no net at all.
        own = {bit[1][0]: (place, bit[0]) for place, bit in enumerate(bits) if bit}
        own = {
            n: own[n] for n in own if n in gates and gates[n].origin.in_multiplier and n not in left + right
        }
        # Of a counted array, only inverters are left.
        if any(net in counted for net in own) or all(len(gates[net].inputs) < 2 for net in own):
            continue
        data = faster.add_nets(width := 1 + max(place for place, _ in own.values()))
        for net, (place, table) in own.items():
            if table == BUFFER:
                del gates[net]
                data[place] = net
            else:
                gates[net] = Gate(table, (data[place],), Origin(""))
        left, right = left[:width], right[:width]
        port = ReadPort(left + right, tuple(data))
        units.append(WordProduct(f"*{len(units)}", width, 0, [], [port], [], "", len(left), signed))
    return (units and _with_units(faster, units, counted)) or netlist


def _with_counted_arrays(
    netlist: Netlist, products: list[Multiplier], counted: dict[int, int]
) -> tuple[Netlist, dict[int, int]]:
    """Whatever simplifying has merged or removed, each gate is counted by one array or stays a gate."""
    matcher, taken, arrays = _Matcher(netlist), set[int](), []
    for product in products:
        columns = _lay_out(len(product.left), len(product.right), len(product.result), product.signed)
        size = sum(1 for column in columns for _ in column.uses())
        if size < _FEWEST_COUNTED_GATES:
            continue
        nets, _ = matcher.match(product, columns)
        while len(nets) > 1 and taken.issuperset(counted.keys() & nets[-1]):
            size -= len(nets.pop())
        own = {net for column in nets for net in column if net in counted} - taken
        # Where constants have removed most of an array, its gates are faster.
        if len(own) >= max(_FEWEST_COUNTED_GATES, size // 2):
            arrays.append((product, columns[: len(nets)], nets, own))
            taken |= own
    if not arrays:
        return netlist, counted
    rest = {net: weight for net, weight in counted.items() if net not in taken}
    fewer = replace(netlist, gates={net: gate for net, gate in netlist.gates.items() if net not in taken})
    read = fewer.fanouts().keys() | {net for product, *_ in arrays for net in product.left + product.right}
    units = list[Unit]()
    for (left, right, *_), columns, nets, own in arrays:
        data = sorted(own & read) or fewer.add_nets(1)
        places = {net: place for place, net in enumerate(data)}
        uses = {net: Use(counted[net], places.get(net)) for net in own}
        used = tuple(
            _with_uses(column, (uses.pop(net, Use()) for net in found).__next__)
            for column, found in zip(columns, nets, strict=True)
        )
        port = ReadPort(left + right, tuple(data))
        units.append(CountedArray(f"**{len(units)}", len(data), 0, [], [port], [], "", len(left), used))
    faster = _with_units(fewer, units, rest)
    return (faster, rest) if faster else (netlist, counted)


@cache
def _lay_out(left_bits: int, right_bits: int, width: int, signed: bool) -> list[Column]:
    """The adders as `cells` wires them. Were they wired otherwise, no gate would match and all would stay."""
    rows = [range(max(0, index - right_bits + 1), min(index + 1, left_bits)) for index in range(width)]
    products = [
        [Product(row, signed and (row == left_bits - 1) != (index - row == right_bits - 1)) for row in each]
        for index, each in enumerate(rows)
    ]
    constant = -sum(product.inverted << index for index, each in enumerate(products) for product in each)
    columns, adders = [], list[Adder]()
    for index, each in enumerate(products):
        terms = deque[Term]([*map(Carry, reversed(range(len(adders)))), *each])
        first, adders = True if constant >> index & 1 else terms.pop() if terms else False, []
        while terms:
            adders.append(Adder(terms.popleft(), terms.pop() if terms else False))
        columns.append(Column(first, tuple(adders)))
    return columns


def _with_uses(column: Column, next_use: Callable[[], Use]) -> Column:
    """Takes the uses in the order in which `_Matcher` lists a column's nets."""

    def use(term: Term) -> Term:
        return term._replace(use=next_use()) if isinstance(term, Product) else term

    first = use(column.first)
    return Column(first, tuple(Adder(use(a), use(b), next_use(), next_use()) for a, b, *_ in column.adders))


class _Matcher:
    """Finds an array's gates in a folded netlist, by folding the array in the same way."""

    def __init__(self, netlist: Netlist) -> None:
        self._gates = netlist.gates
        self._known = {gate[:2]: net for net, gate in netlist.gates.items()}
        self._found: list[list[int]] = []

    def match(self, product: Multiplier, columns: list[Column]) -> tuple[list[list[int]], list[_Literal]]:
        """For each column, the net of each of its gates or else ZERO, and its bit of the result."""
        self._found, carries, totals = [], list[_Literal](), []

        def value(term: Term, index: int) -> _Literal:
            if isinstance(term, bool):
                return BUFFER, (int(term),)
            if isinstance(term, Carry):
                return carries[term.adder]
            operands = product.left[term.row], product.right[index - term.row]
            both = self._gate(AND, *map(self._literal, operands))
            return (both[0] ^ 0b11, both[1]) if both and term.inverted else both

        for index, column in enumerate(columns):
            self._found.append([])
            total, following = value(column.first, index), []
            for adder in column.adders:
                inputs = value(adder.a, index), value(adder.b, index), total
                total = self._gate(XOR3, *inputs)
                following.append(self._gate(MAJORITY, *inputs))
            carries = following
            totals.append(total)
        return self._found, totals

    def _literal(self, net: int) -> _Literal:
        gate = self._gates.get(net)
        return (NOT, gate.inputs) if gate and (gate.table, len(gate.inputs)) == (NOT, 1) else (BUFFER, (net,))

    def _gate(self, table: int, *operands: _Literal) -> _Literal:
        self._found[-1].append(ZERO)
        if len(known := [operand for operand in operands if operand]) < len(operands):
            return None
        table, inputs = compose(table, known)
        if len(inputs) < 2:
            return (table, inputs) if inputs else (BUFFER, (table,))
        net = self._found[-1][-1] = self._known.get((table, inputs), ZERO)
        return (BUFFER, (net,)) if net else None


def _with_units(netlist: Netlist, units: list[Unit], counted: dict[int, int]) -> Netlist | None:
    """None if a low bit of a result decides a high bit of an operand."""
    faster = replace(netlist, memories=[*netlist.memories, *units])
    feeds, seen = faster.combinational_inputs(), set[int]()
    try:
        for unit in units:
            deque(depth_first(unit.reads[0].data[0], feeds, seen), maxlen=0)
    except CombinationalLoop:
        return None
    return faster.without_dead_gates(counted)
