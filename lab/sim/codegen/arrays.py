"""Machine code for a multiplier's array of adders that also counts the array's toggles.

Gate by gate, a 32 × 32 array takes 100 KB of code and 95 KB of last values. Here it is loops that all arrays
of one shape share, and the partial products are counted from the operands alone.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate, groupby
from typing import NamedTuple

from sidelab.lab.netlist.cells import MUX, XOR3
from sidelab.lab.sim.codegen.counters import Sum
from sidelab.lab.sim.codegen.ir import ONES, ZEROS, Function
from sidelab.lab.sim.codegen.units import Place, Toggles, Weight

#: Planes that are added to the tally in one call.
_HEAP = 32
_SHORTEST_LOOP = 3
#: Not all three inputs are equal.
_UNEQUAL = 0b0111_1110
#: Fewer partial products are counted faster one by one.
_SMALLEST_RECTANGLE = 150
#: A net's value now, and for the earlier operands.
_Pair = tuple[str, str]


class Use(NamedTuple):
    """What the rest of the kernel wants of a gate of the array."""

    weight: Weight = None
    #: Its place in the port's data.
    output: int | None = None


class Product(NamedTuple):
    """The AND of the left operand's bit `row` and the right one's bit that puts it in its column."""

    row: int
    inverted: bool
    use: Use = Use()


class Carry(NamedTuple):
    #: Of the column before.
    adder: int


#: Or a constant.
Term = Product | Carry | bool


class Adder(NamedTuple):
    """Adds two terms to the column's total so far."""

    a: Term
    b: Term
    total: Use = Use()
    carry: Use = Use()


class Column(NamedTuple):
    first: Term
    adders: tuple[Adder, ...]

    def products(self) -> Iterator[Product]:
        terms = self.first, *(term for adder in self.adders for term in adder[:2])
        return (term for term in terms if isinstance(term, Product))

    def uses(self) -> Iterator[Use]:
        yield from (product.use for product in self.products())
        yield from (use for adder in self.adders for use in (adder.total, adder.carry))


def write_heap(f: Function, bits: int, shift: int) -> None:
    """Adds _HEAP planes at `%base` to a number in the planes at `%rows`."""
    total = Sum(f)
    for plane in range(_HEAP):
        total.add(f.load(plane), 1 << shift)
    total.add_to(bits, 0, "%rows")


class ArrayWriter:
    """At `%rows` are both operands, an enable and the data.

    At `%work` are the earlier operands, and then two planes for each adder.
    """

    def __init__(
        self, f: Function, place: Place, left_bits: int, right_bits: int, columns: tuple[Column, ...]
    ) -> None:
        self.f, self.place, self.left_bits, self.bits = f, place, left_bits, left_bits + right_bits
        weights = Counter(use.weight for column in columns for use in column.uses() if use.weight is not None)
        ((self.usual, most),) = weights.most_common(1)
        self.tally_bits, longest = most.bit_length(), max(len(column.adders) for column in columns)
        self.first_adders = [0, *accumulate(len(column.adders) for column in columns)]
        #: The toggles of the usual weight are `tally`, `odd`, and one or two for each plane on the heaps.
        self.tally, self.odd = f.scratch(self.tally_bits), ZEROS
        self.heaps, self.heaped = [f.scratch(_HEAP + 2 * longest + 4) for _ in range(2)], [0, 0]
        #: The planes that each step of the present loop adds to each heap.
        self.pushes = [0, 0]
        #: Those of the gates with other weights.
        self.others: dict[int, Sum] = defaultdict(lambda: Sum(f))
        self.rectangle = self._find_rectangle(columns)

        for bit in range(self.tally_bits):
            f.store(ZEROS, bit, self.tally)
        for self.column, column in enumerate(columns):
            self._add_column(column)
        place.count(f, self._toggles(weights))
        for bit in range(self.bits):
            f.store(f.load(bit, "%rows"), bit, "%work")

    def _find_rectangle(self, columns: tuple[Column, ...]) -> tuple[list[int], list[int]]:
        """Bits of the two operands whose products all have the usual weight."""
        partners: dict[int, list[int]] = defaultdict(list)
        for index, column in enumerate(columns):
            for product in (p for p in column.products() if p.use.weight == self.usual):
                partners[product.row].append(self.left_bits + index - product.row)
        rectangles = (
            ([row for row, own in partners.items() if set(right) <= set(own)], list(right))
            for right in dict.fromkeys(map(tuple, partners.values()))
        )
        left, right = max(rectangles, key=lambda sides: len(sides[0]) * len(sides[1]), default=([], []))
        return (left, right) if len(left) * len(right) >= _SMALLEST_RECTANGLE else ([], [])

    def _toggles(self, weights: Counter[int]) -> Toggles:
        f, usual = self.f, self.others[self.usual]
        usual.add(self.odd)
        for shift, heap in enumerate(self.heaps):
            for plane in range(self.heaped[shift]):
                usual.add(f.load(plane, heap), 1 << shift)
        for bit in range(self.tally_bits):
            usual.add(f.load(bit, self.tally), 1 << bit)
        self._count_rectangle(usual)
        return [
            (total.settled(bit), weight, 1 << bit)
            for weight, total in self.others.items()
            for bit in range(weights[weight].bit_length())
        ]

    def _operand(self, bit: int, moved: int | str = 0) -> _Pair:
        f = self.f
        return f.load(bit, f.plane(moved, "%rows")), f.load(bit, f.plane(moved, "%work"))

    def _own_use(self, product: Product) -> Use:
        """Without the weight, if it is counted with the rectangle."""
        left, right = self.rectangle
        inside = product.row in left and self.left_bits + self.column - product.row in right
        return product.use._replace(weight=None) if inside else product.use

    def _term(self, term: Term, step: int | str = 0) -> str:
        """In a loop, each `step` takes the carry before and the row before."""
        f = self.f
        if isinstance(term, bool):
            return ONES if term else ZEROS
        if isinstance(term, Carry):
            kept = self._kept(self.first_adders[self.column - 1] + term.adder, f.value(f"sub i64 0, {step}"))
            return f.binary("xor", f.load(0, kept), f.load(1, kept))
        both = self._product(term, step)[0]
        return f.binary("xor", both, ONES) if term.inverted else both

    def _product(self, product: Product, step: int | str = 0) -> _Pair:
        f = self.f
        left = self._operand(product.row, f.value(f"sub i64 0, {step}"))
        right = self._operand(self.left_bits + self.column - product.row, step)
        return f.binary("and", left[0], right[0]), f.binary("and", left[1], right[1])

    def _kept(self, adder: int, step: int | str) -> str:
        return self.f.plane(step, self.f.plane(step, self.f.plane(self.bits + 2 * adder, "%work")))

    def _add_column(self, column: Column) -> None:
        total, done = self._term(column.first), 0
        self._note_product(column.first)
        self._empty_heaps()
        for alike, run in groupby(column.adders, self._loop_body):
            adders = list(run)
            if alike and len(adders) >= _SHORTEST_LOOP:
                total = self._add_in_loop(adders, done, total)
            else:
                for index, adder in enumerate(adders, done):
                    total = self._add(adder, index, total)
                    self._empty_heaps()
            done += len(adders)
            self._empty_heaps()

    def _loop_body(self, adder: Adder) -> tuple[Use, ...]:
        """What the adders of one loop have in common. Nothing for one that no loop can do."""
        if not isinstance(adder.a, Carry) or not isinstance(adder.b, Product) or adder.b.inverted:
            return ()
        uses = adder.total, adder.carry, self._own_use(adder.b)
        return uses if {Use(), Use(self.usual)}.issuperset(uses) else ()

    def _add_in_loop(self, adders: list[Adder], done: int, total: str) -> str:
        carried, before = [total, self.odd], list(self.heaped)
        counted = [use != Use() for use in self._loop_body(adders[0])]
        pairs = counted[0] and counted[1]
        self.pushes = [sum(counted) - 2 * pairs, int(pairs)]
        with self.f.loop(len(adders), carried=carried) as step:
            self.odd = carried[1]
            total = self._add(adders[0], done, carried[0], step)
            carried[:] = total, self.odd
        self.heaped = [old + len(adders) * (new - old) for old, new in zip(before, self.heaped, strict=True)]
        return total

    def _add(self, adder: Adder, index: int, total: str, step: int | str = 0) -> str:
        """It keeps the sum and the sum's XOR with the carry, which both adding and counting need anyway."""
        f, a, b = self.f, self._term(adder.a, step), self._term(adder.b, step)
        if f.ternary:
            total, unequal = f.gate(XOR3, a, b, total), f.gate(_UNEQUAL, a, b, total)
        else:
            half = f.binary("xor", a, b)
            total, unequal = f.binary("xor", half, total), f.binary("or", half, f.binary("xor", a, total))
        kept = self._kept(self.first_adders[self.column] + index, step)
        toggled, only_one = f.binary("xor", total, f.load(0, kept)), f.binary("xor", unequal, f.load(1, kept))
        f.store(total, 0, kept)
        f.store(unequal, 1, kept)
        uses = [adder.total, adder.carry]
        if adder.total.weight == adder.carry.weight == self.usual:
            self._heap(f.gate(MUX, toggled, self.odd, only_one), 1, step)
            self.odd = f.binary("xor", self.odd, only_one)
            uses = [use._replace(weight=None) for use in uses]
        self._note(uses[0], total, toggled, step)
        self._note(uses[1], f.binary("xor", total, unequal), f.binary("xor", toggled, only_one), step)
        for term in (adder.a, adder.b):
            self._note_product(term, step)
        return total

    def _note_product(self, term: Term, step: int | str = 0) -> None:
        if isinstance(term, Product) and (use := self._own_use(term)) != Use():
            now, before = self._product(term, step)
            self._note(use, now, self.f.binary("xor", now, before), step)

    def _note(self, use: Use, value: str, toggled: str, step: int | str) -> None:
        if use.output is not None:
            self.f.store(value, self.bits + 1 + use.output, "%rows")
        if use.weight == self.usual:
            self._heap(toggled, 0, step)
        elif use.weight is not None:
            self.others[use.weight].add(toggled)

    def _heap(self, plane: str, shift: int, step: int | str) -> None:
        f = self.f
        earlier = f.value(f"mul i64 {step}, {self.pushes[shift]}")
        f.store(plane, self.heaped[shift], f.plane(earlier, self.heaps[shift]))
        self.heaped[shift] += 1

    def _empty_heaps(self) -> None:
        f = self.f
        for shift, heap in enumerate(self.heaps):
            while self.heaped[shift] >= _HEAP:
                self.heaped[shift] -= _HEAP
                add = self.place.shared(write_heap, self.tally_bits, shift)
                f.call(add, f.plane(self.heaped[shift], heap), self.tally, "null")

    def _count_rectangle(self, toggles: Sum) -> None:
        """A product toggles if its left bit rose over a one, fell over what was one, or stayed high."""
        f, (left, right) = self.f, self.rectangle

        def ones(bits: list[int], choose: Callable[[str, str], str]) -> list[str]:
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
                    toggles.add(f.binary("and", a, b), 1 << i + j)
