"""Machine code for a multiplier's array of adders that also counts the array's toggles.

Gate by gate, a 32 × 32 array takes 100 KB of code and 190 KB of last values, more than the caches can
spare. Here it is loops, which evaluate it for the earlier operands too and so keep nothing else.
"""

from collections import deque
from collections.abc import Callable
from functools import partial

from sidelab.lab.sim.codegen.counters import Sum, full_adder
from sidelab.lab.sim.codegen.ir import ZEROS, Function

#: Planes that are added to the counter in one call.
HEAP = 64
#: A net's value now, and for the earlier operands.
_Pair = tuple[str, str]


def gates_in_array(left_bits: int, right_bits: int) -> int:
    """How many gates `cells` lays out for a whole unsigned product."""
    gates = adders = 0
    for column in range(left_bits + right_bits):
        products = len(_rows(left_bits, right_bits, column))
        adders = (products + adders) // 2
        gates += products + 2 * adders
    return gates


def write_heap(f: Function, counter_bits: int, weight: int) -> None:
    """Adds HEAP planes at `%base` to a counter in the planes at `%rows`."""
    total = Sum(f)
    for plane in range(HEAP):
        total.add(f.load(plane), weight)
    total.add_to(counter_bits, 0, "%rows")


def _rows(left_bits: int, right_bits: int, column: int) -> range:
    """The bits of the left operand that have a partial product in a column, in the order of adding."""
    return range(min(column, left_bits - 1), max(0, column - right_bits + 1) - 1, -1)


class ArrayWriter:
    """At `%base` are both operands, an enable, the result, and then the earlier operands.

    The counter is at `%rows`. The adders are wired as in `cells`, whose gates they stand for.
    """

    def __init__(
        self, f: Function, left_bits: int, right_bits: int, counter_bits: int, weight: int, add_heap: str
    ) -> None:
        self.f, self.left_bits, self.right_bits, self.add_heap = f, left_bits, right_bits, add_heap
        self.bits = left_bits + right_bits
        self.earlier = 2 * self.bits + 1
        # Even and odd columns take turns at two sets of carries.
        self.carries = [f.scratch(2 * self.bits) for _ in range(2)]
        #: The toggles so far are `odd`, plus two for each of the `heaped` planes.
        self.odd, self.heap, self.heaped = ZEROS, f.scratch(HEAP + self.bits), 0

        changed = f.union(f.binary("xor", *self._operand(bit)) for bit in range(self.bits))
        f.unless(f.any(changed), end := f.label())
        adders = 0
        for column in range(self.bits):
            adders = self._add_column(column, adders)
        toggles = Sum(f)
        toggles.add(self.odd, weight)
        for plane in range(self.heaped):
            toggles.add(f.load(plane, self.heap), 2 * weight)
        self._count_partial_products(toggles, weight)
        toggles.add_to(counter_bits, 0, "%rows")
        for bit in range(self.bits):
            f.store(f.load(bit), self.earlier + bit)
        f.begin(end)

    def _operand(self, bit: int, base: str = "%base") -> _Pair:
        return self.f.load(bit, base), self.f.load(self.earlier + bit, base)

    def _product(self, row: int, column: int, up: str = "%base", down: str = "%base") -> _Pair:
        left, right = self._operand(row, down), self._operand(self.left_bits + column - row, up)
        return self.f.binary("and", left[0], right[0]), self.f.binary("and", left[1], right[1])

    def _carry(self, slot: int, carries: str) -> _Pair:
        return self.f.load(slot, carries), self.f.load(self.bits + slot, carries)

    def _add_column(self, column: int, incoming: int) -> int:
        """Adds the newest carry and the next partial product in each adder, and returns how many it took."""
        f, rows = self.f, _rows(self.left_bits, self.right_bits, column)
        carries_in, carries_out = self.carries[column % 2], self.carries[1 - column % 2]
        # As in `cells`, the carries are on the left.
        terms = deque([*range(incoming)[::-1], *(~row for row in rows[::-1])])

        def value(term: int) -> _Pair:
            return self._carry(term, carries_in) if term >= 0 else self._product(~term, column)

        total = value(terms.pop())
        if adders := min(incoming, max(0, len(rows) - 1)):
            carried = [*total, self.odd]
            with f.loop(adders, carried=carried) as up:
                down = f.value(f"sub i64 0, {up}")
                carry = self._carry(incoming - 1, f.plane(down, carries_in))
                product = self._product(rows[1], column, f.plane(up), f.plane(down))
                self.odd = carried[2]
                total = self._add(
                    carry, product, (carried[0], carried[1]), f.plane(up, carries_out), f.plane(up, self.heap)
                )
                carried[:] = [*total, self.odd]
            self.heaped += adders
            terms = deque(list(terms)[adders:-adders])
        while terms:
            a, b = value(terms.popleft()), value(terms.pop()) if terms else (ZEROS, ZEROS)
            total = self._add(a, b, total, f.plane(adders, carries_out), self.heap)
            adders, self.heaped = adders + 1, self.heaped + 1
        f.store(total[0], self.bits + 1 + column)
        while self.heaped >= HEAP:
            self.heaped -= HEAP
            f.call(self.add_heap, f.plane(self.heaped, self.heap), "%rows", "null")
        return adders

    def _add(self, a: _Pair, b: _Pair, total: _Pair, carry_slot: str, heap: str) -> _Pair:
        f = self.f
        (sum_now, carry_now), (sum_before, carry_before) = (
            full_adder(f, *inputs) for inputs in zip(total, a, b, strict=True)
        )
        f.store(carry_now, 0, carry_slot)
        f.store(carry_before, self.bits, carry_slot)
        toggled = f.binary("xor", sum_now, sum_before), f.binary("xor", carry_now, carry_before)
        self.odd, two = full_adder(f, self.odd, *toggled)
        f.store(two, self.heaped, heap)
        return sum_now, sum_before

    def _count_partial_products(self, toggles: Sum, weight: int) -> None:
        """A product toggles if its left bit rose over a one, fell over what was one, or stayed high."""
        f, left, right = self.f, range(self.left_bits), range(self.left_bits, self.bits)

        def ones(bits: range, choose: Callable[[str, str], str]) -> list[str]:
            count = Sum(f, (choose(*self._operand(bit)) for bit in bits))
            return [count.settled(bit) for bit in range(len(bits).bit_length())]

        for on_left, on_right in (
            (lambda now, before: f.binary("and-not", now, before), lambda now, before: now),
            (lambda now, before: f.binary("and-not", before, now), lambda now, before: before),
            (partial(f.binary, "and"), partial(f.binary, "xor")),
        ):
            factors = ones(left, on_left), ones(right, on_right)
            for i, a in enumerate(factors[0]):
                for j, b in enumerate(factors[1]):
                    toggles.add(f.binary("and", a, b), weight << i + j)
