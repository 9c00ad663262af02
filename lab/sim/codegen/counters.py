"""Machine code that adds up toggles for every lane at once, with carry-save adders."""

from collections import defaultdict
from collections.abc import Iterable

from sidelab.lab.netlist.cells import XOR3
from sidelab.lab.sim.codegen.ir import ZEROS, Function
from sidelab.lab.sim.groups import GROUP_BITS

#: The carry of a + b + c, given (b, c, sum).
_CARRY = 0b1000_1110


def full_adder(f: Function, a: str, b: str, c: str) -> tuple[str, str]:
    """The sum and the carry."""
    if not f.ternary:
        either = f.binary("xor", b, c)
        return f.binary("xor", a, either), f.binary("or", f.binary("and", b, c), f.binary("and", a, either))
    # From the sum, the carry needs no copy of an operand that the sum has overwritten.
    total = f.gate(XOR3, a, b, c)
    return total, f.gate(_CARRY, b, c, total)


class Sum:
    """A number in each lane, as the planes of each weight that are yet to be added."""

    def __init__(self, function: Function, planes: Iterable[str] = ()) -> None:
        self.function = function
        self.columns: dict[int, list[str]] = defaultdict(list)
        for plane in planes:
            self.add(plane)

    def add(self, plane: str, weight: int = 1) -> None:
        for bit in range(weight.bit_length()):
            if weight >> bit & 1:
                self._push(bit, plane)

    def settled(self, bit: int) -> str:
        """One bit of the number. The lower ones must have been settled."""
        if len(self.columns[bit]) == 2:
            self._push(bit, ZEROS)
        return [*self.columns[bit], ZEROS][0]

    def add_to(self, bits: int, first_plane: int, base: str = "%base") -> None:
        """From `first_plane` on, each group's counter has GROUP_BITS planes, and uses the first `bits`."""
        lowest = {column // GROUP_BITS: column for column in sorted(self.columns, reverse=True)}
        for group, first in sorted(lowest.items()):
            for bit in range(first, GROUP_BITS * group + bits):
                self._push(bit, self.function.load(first_plane + bit, base))
                self.function.store(self.settled(bit), first_plane + bit, base)

    def _push(self, bit: int, plane: str) -> None:
        self.columns[bit].append(plane)
        if len(self.columns[bit]) == 3:
            total, carry = full_adder(self.function, *self.columns[bit])
            self.columns[bit] = [total]
            self._push(bit + 1, carry)
