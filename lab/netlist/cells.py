"""Yosys's cells as gates.

Adders and multipliers are laid out here, as ripples and arrays of full adders: with no delays to
meet, the fewest gates are the fastest, and a logic optimiser spends long on them to find more.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sidelab.lab.netlist.graph import ONE, ZERO, Gate, Multiplier, Netlist, Origin

BUFFER, NOT, AND, OR, XOR, XOR3, MAJORITY = 0b10, 0b01, 0b1000, 0b1110, 0b0110, 0b1001_0110, 0b1110_1000
#: `a & ~b`
AND_NOT = 0b0010
#: (a, b, select): b when selected.
MUX = 0b1100_1010
#: `a & ~(b ^ c)`
_IF_EQUAL = 0b1000_0010

SINGLE_GATES = {
    "$_BUF_": (BUFFER, "A"),
    "$_NOT_": (NOT, "A"),
    "$_AND_": (AND, "AB"),
    "$_OR_": (OR, "AB"),
    "$_XOR_": (XOR, "AB"),
    "$_XNOR_": (0b1001, "AB"),
    "$_MUX_": (MUX, "ABS"),
}
LOGIC_CELLS = {*SINGLE_GATES, "$buf", "$lut", "$alu", "$add", "$sub", "$fa", "$mul"}


class Cell(NamedTuple):
    kind: str
    parameters: dict[str, Any]
    ports: dict[str, list[int]]
    origin: Origin
    attributes: dict[str, Any]

    def level(self, port: str) -> int:
        """The level at which a control input is active."""
        return int(self.parameters[f"{port}_POLARITY"][-1])


class GateWriter:
    """Adds gates of one origin to a netlist."""

    def __init__(self, netlist: Netlist, origin: Origin) -> None:
        self.netlist = netlist
        self.origin = origin

    def gate(self, table: int, *inputs: int, output: int | None = None) -> int:
        if output is None:
            (output,) = self.netlist.add_nets(1)
        self.netlist.gates[output] = Gate(table, inputs, self.origin)
        return output

    def substitute(self, net: int, replacement: Callable[[int], int | None], depth: int) -> int:
        """A copy of `net` in whose last `depth` gates each net is its `replacement`, if it has one."""
        if (other := replacement(net)) is not None:
            return other
        if not depth or not (gate := self.netlist.gates.get(net)):
            return net
        inputs = tuple(self.substitute(source, replacement, depth - 1) for source in gate.inputs)
        return net if inputs == gate.inputs else self.gate(gate.table, *inputs)

    def cell(self, kind: str, parameters: dict[str, Any], ports: dict[str, list[int]]) -> None:
        if kind in SINGLE_GATES:
            table, names = SINGLE_GATES[kind]
            self.gate(table, *(ports[name][0] for name in names), output=ports["Y"][0])
        elif kind == "$buf":
            for source, net in zip(ports["A"], ports["Y"], strict=True):
                self.gate(BUFFER, source, output=net)
        elif kind == "$lut":
            self.gate(int(parameters["LUT"], 2), *ports["A"], output=ports["Y"][0])
        elif kind == "$fa":
            for a, b, c, carry, total in zip(*(ports[name] for name in "ABCXY"), strict=True):
                self.gate(XOR3, a, b, c, output=total)
                self.gate(MAJORITY, a, b, c, output=carry)
        else:
            signed = all(int(parameters[f"{name}_SIGNED"], 2) for name in "AB")
            if kind in ("$add", "$sub"):
                unused = {name: self.netlist.add_nets(len(ports["Y"])) for name in ("X", "CO")}
                ports = ports | unused | {name: [ONE if kind == "$sub" else ZERO] for name in ("CI", "BI")}
            (self._multiplier if kind == "$mul" else self._adder)(ports, signed)

    def _adder(self, ports: dict[str, list[int]], signed: bool) -> None:
        width = len(ports["Y"])
        left, right = (_extended(ports[name], width, signed) for name in "AB")
        carry = ports["CI"][0]
        for index, (a, b) in enumerate(zip(left, right, strict=True)):
            b = self.gate(XOR, b, ports["BI"][0])
            self.gate(XOR, a, b, output=ports["X"][index])
            self.gate(XOR3, a, b, carry, output=ports["Y"][index])
            carry = self.gate(MAJORITY, a, b, carry, output=ports["CO"][index])

    def _multiplier(self, ports: dict[str, list[int]], signed: bool) -> None:
        self.origin = self.origin._replace(in_multiplier=True)
        left, right, width = ports["A"], ports["B"], len(ports["Y"])
        self.netlist.products.append(Multiplier(tuple(left), tuple(right), tuple(ports["Y"]), signed))
        columns: list[deque[int]] = [deque() for _ in range(width + 1)]
        constant = 0
        for i, a in enumerate(left):
            for j, b in enumerate(right[: max(0, width - i)]):
                product = self.gate(AND, a, b)
                # A sign bit weighs negatively, and -x = (1 - x) - 1 (Baugh and Wooley).
                if signed and (i == len(left) - 1) != (j == len(right) - 1):
                    product = self.gate(NOT, product)
                    constant -= 1 << i + j
                columns[i + j].append(product)
        for index, output in enumerate(ports["Y"]):
            terms = columns[index]
            total = ONE if constant >> index & 1 else terms.pop() if terms else ZERO
            while terms:
                a, b = terms.popleft(), terms.pop() if terms else ZERO
                columns[index + 1].appendleft(self.gate(MAJORITY, a, b, total))
                total = self.gate(XOR3, a, b, total)
            self.gate(BUFFER, total, output=output)


def in_range(gate: Callable[..., int], address: Sequence[int], addresses: range) -> int:
    """A net that says whether `address` is one of `addresses`. `gate` is as `GateWriter.gate`."""

    def at_least(bound: int) -> int:
        reached = ONE
        for bit, net in enumerate(address):
            reached = gate(AND if bound >> bit & 1 else OR, reached, net)
        return ONE if bound <= 0 else ZERO if bound >> len(address) else reached

    return gate(AND_NOT, at_least(addresses.start), at_least(addresses.stop))


def are_equal(gate: Callable[..., int], left: Sequence[int], right: Sequence[int]) -> int:
    same = ONE
    for lines in zip(left, right, strict=True):
        same = gate(_IF_EQUAL, same, *lines)
    return same


def _extended(bits: Sequence[int], width: int, signed: bool) -> list[int]:
    return [*bits, *[bits[-1] if signed and bits else ZERO] * width][:width]
