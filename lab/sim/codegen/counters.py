"""Machine code that adds up toggles for every lane at once, with carry-save adders."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from sidelab.lab.netlist.cells import XOR3
from sidelab.lab.sim.codegen.ir import ZEROS, Function
from sidelab.lab.sim.groups import GROUP_BITS, by_group, in_group

#: The carry of a + b + c, given (b, c, sum).
_CARRY = 0b1000_1110
#: The planes that one round of a heap's loop adds up.
BLOCK = 32
#: Emptying a heap at the end of a cycle costs about as much as this many planes on it.
_HEAP_COST = 48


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


class Heap(NamedTuple):
    """Planes of toggles of one weight, which a loop adds up.

    Written out for each gate, the adders would be most of a cycle's code. The loop stays in the cache.
    """

    #: Holds the bytes that are in use, which are 0 only if nothing was pushed in this cycle.
    fill_word: int
    first_plane: int
    #: The planes of the number of toggles that were taken off.
    total: int
    bits: int


def split_weights(nets_by_weight: Mapping[int, int]) -> dict[int, list[int]]:
    """For each weight, those of the heaps to which such a net goes. Rare weights get no heap of their own."""

    def parts(weight: int) -> list[int]:
        return [in_group(part, group) for group, part in enumerate(by_group(weight)) if part]

    def is_common(weight: int, nets: int) -> bool:
        return nets * (weight.bit_count() - 1) >= _HEAP_COST

    whole = {weight for weight, nets in nets_by_weight.items() if is_common(weight, nets)}
    nets_by_part = Counter[int]()
    for weight in nets_by_weight.keys() - whole:
        nets_by_part.update(dict.fromkeys(parts(weight), nets_by_weight[weight]))
    whole.update(part for part, nets in nets_by_part.items() if is_common(part, nets))

    def split(weight: int) -> list[int]:
        if weight in whole:
            return [weight]
        if len(several := parts(weight)) > 1:
            return [piece for part in several for piece in split(part)]
        return [1 << bit for bit in range(weight.bit_length()) if weight >> bit & 1]

    return {weight: split(weight) for weight in nets_by_weight}


def write_drain(f: Function, bits: int, whole: bool) -> None:
    """Adds blocks of the heap at `%base` to the total at `%rows`. Its fill is at `%work`.

    It leaves some planes, unless it is to take the `whole` heap.
    """
    block, filled = BLOCK * 4 * f.elements, f.load_word(0, "%work")
    if whole:
        top = f.value(f"getelementptr inbounds i8, ptr %base, i32 {filled}")
        for plane in range(BLOCK - 1):
            f.store(ZEROS, plane, top)
        filled = f.value(f"and i32 {f.value(f'add i32 {filled}, {block - 1}')}, {-block}")
    f.begin(before := f.label())
    f.begin(body := f.label())
    left = f.value(f"phi i32 [{filled}, %{before}], [%left, %{body}]")
    f.line(f"%left = sub i32 {left}, {block}")
    top = f.value("getelementptr inbounds i8, ptr %base, i32 %left")
    add_block(f, bits, lambda plane: f.load(plane, top), "%rows")
    f.unless(f.value(f"icmp ule i32 %left, {0 if whole else block}"), body)
    f.store_word("%left", 0, "%work")


def add_block(f: Function, bits: int, plane: Callable[[int], str], base: str) -> None:
    """Adds BLOCK planes to the number whose `bits` planes are at `base`."""
    low = BLOCK.bit_length() - 2
    digits = [f.load(bit, base) if bit < bits else ZEROS for bit in range(low)]

    def carries(bit: int, first: int) -> tuple[str, str]:
        """The two that `2 << bit` planes send into `bit`. Without ternary logic, one and the XOR of both."""
        if not bit:
            a, b = plane(first), plane(first + 1)
            return a, b if f.ternary else f.binary("xor", a, b)
        (a, b), (c, d) = carries(bit - 1, first), carries(bit - 1, first + (1 << bit))
        if f.ternary:
            half, one = full_adder(f, digits[bit - 1], a, b)
            digits[bit - 1], other = full_adder(f, half, c, d)
            return one, other
        # In this form two full adders take eight operations.
        half = f.binary("xor", digits[bit - 1], b)
        one = f.binary("or", b, f.binary("xor", a, digits[bit - 1]))
        other = f.binary("and-not", f.binary("xor", c, half), d)
        digits[bit - 1] = f.binary("xor", half, d)
        return f.binary("xor", one, half), f.binary("xor", one, other)

    a, b = carries(low, 0)
    for bit, digit in enumerate(digits[:bits]):
        f.store(digit, bit, base)
    rest = Sum(f)
    rest.add(a, 1 << low)
    rest.add(b if f.ternary else f.binary("xor", a, b), 1 << low)
    rest.add_to(bits, 0, base)
