"""Machine code for a multiplier's array of adders that also counts the array's toggles.

Gate by gate, a 32 × 32 array takes 100 KB of code and 190 KB of last values, more than the caches can
spare. Here it is loops, which evaluate it for the earlier operands too and so keep nothing else.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from typing import NamedTuple

from sidelab.lab.sim.codegen.counters import Sum, full_adder
from sidelab.lab.sim.codegen.ir import ONES, ZEROS, Function
from sidelab.lab.sim.codegen.units import Place, Toggles, Weight

#: Planes that are added to the tally in one call.
_HEAP = 32
_SHORTEST_LOOP = 3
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
    """At `%rows` are both operands, an enable and the data. At `%work` are the earlier operands."""

    def __init__(
        self, f: Function, place: Place, left_bits: int, right_bits: int, columns: tuple[Column, ...]
    ) -> None:
        self.f, self.place, self.left_bits, self.bits = f, place, left_bits, left_bits + right_bits
        weights = Counter(use.weight for column in columns for use in column.uses() if use.weight is not None)
        ((self.usual, most),) = weights.most_common(1)
        self.tally_bits, longest = most.bit_length(), max(len(column.adders) for column in columns)
        # Even and odd columns take turns at two sets of carries.
        self.carries = [f.scratch(2 * longest) for _ in range(2)]
        #: The toggles of the usual weight are `tally`, `odd`, and one or two for each plane on the heaps.
        self.tally, self.odd = f.scratch(self.tally_bits), ZEROS
        self.heaps, self.heaped = [f.scratch(_HEAP + longest + 1) for _ in range(2)], [0, 0]
        #: Those of the gates with other weights.
        self.others: dict[Weight, Sum] = defaultdict(lambda: Sum(f))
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

    def _toggles(self, weights: Counter[Weight]) -> Toggles:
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

    def _term(self, term: Term, step: int | str = 0) -> _Pair:
        """In a loop, each `step` takes the carry before and the row before. Products are not inverted yet."""
        f = self.f
        if isinstance(term, bool):
            return (ONES, ONES) if term else (ZEROS, ZEROS)
        back = f.value(f"sub i64 0, {step}")
        if isinstance(term, Carry):
            slot = f.plane(back, f.plane(back, self.carries[self.column % 2]))
            return f.load(2 * term.adder, slot), f.load(2 * term.adder + 1, slot)
        left, right = (
            self._operand(term.row, back),
            self._operand(self.left_bits + self.column - term.row, step),
        )
        return f.binary("and", left[0], right[0]), f.binary("and", left[1], right[1])

    def _add_column(self, column: Column) -> None:
        total, done = self._single_term(column.first), 0
        for counted, run in groupby(column.adders, self._counted_in_loop):
            adders = list(run)
            if counted and len(adders) >= _SHORTEST_LOOP:
                total = self._add_in_loop(adders, done, total, counted)
            else:
                for index, adder in enumerate(adders, done):
                    total, carry = self._add(total, *map(self._single_term, (adder.a, adder.b)), index)
                    self._note((adder.total, total), (adder.carry, carry))
            done += len(adders)
            self._empty_heaps()

    def _counted_in_loop(self, adder: Adder) -> tuple[bool, ...]:
        """Whether the sum, the carry and the product count. Nothing for an adder that no loop can do."""
        if not isinstance(adder.a, Carry) or not isinstance(adder.b, Product) or adder.b.inverted:
            return ()
        uses = adder.total, adder.carry, self._own_use(adder.b)
        return tuple(use != Use() for use in uses) if {Use(), Use(self.usual)}.issuperset(uses) else ()

    def _add_in_loop(self, adders: list[Adder], done: int, total: _Pair, counted: tuple[bool, ...]) -> _Pair:
        f, carried, before = self.f, [*total, self.odd], list(self.heaped)
        with f.loop(len(adders), carried=carried) as step:
            self.odd, product = carried[2], self._term(adders[0].b, step)
            total, carry = self._add(
                (carried[0], carried[1]), self._term(adders[0].a, step), product, done, step
            )
            pairs = zip((total, carry, product), counted, strict=True)
            self._heap([f.binary("xor", *pair) for pair, counts in pairs if counts], step)
            carried[:] = [*total, self.odd]
        self.heaped = [old + len(adders) * (new - old) for old, new in zip(before, self.heaped, strict=True)]
        return total

    def _single_term(self, term: Term) -> _Pair:
        now, before = self._term(term)
        if isinstance(term, Product):
            self._note((self._own_use(term), (now, before)))
            if term.inverted:
                return self.f.binary("xor", now, ONES), self.f.binary("xor", before, ONES)
        return now, before

    def _add(self, total: _Pair, a: _Pair, b: _Pair, index: int, step: int | str = 0) -> tuple[_Pair, _Pair]:
        f = self.f
        now, before = (full_adder(f, *inputs) for inputs in zip(total, a, b, strict=True))
        slot = f.plane(step, f.plane(step, self.carries[1 - self.column % 2]))
        f.store(now[1], 2 * index, slot)
        f.store(before[1], 2 * index + 1, slot)
        return (now[0], before[0]), (now[1], before[1])

    def _note(self, *gates: tuple[Use, _Pair]) -> None:
        f, usual = self.f, []
        for (weight, output), pair in gates:
            if output is not None:
                f.store(pair[0], self.bits + 1 + output, "%rows")
            if weight == self.usual:
                usual.append(f.binary("xor", *pair))
            elif weight is not None:
                self.others[weight].add(f.binary("xor", *pair))
        self._heap(usual)
        self._empty_heaps()

    def _heap(self, toggles: list[str], step: int | str = 0) -> None:
        """Up to three planes of the usual weight."""
        f, planes = self.f, {0: toggles[-1]} if len(toggles) % 2 else {}
        if len(toggles) > 1:
            self.odd, planes[1] = full_adder(f, self.odd, *toggles[:2])
        for shift, plane in planes.items():
            f.store(plane, self.heaped[shift], f.plane(step, self.heaps[shift]))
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
