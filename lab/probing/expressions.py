"""Boolean functions of a design's inputs, as one graph of AND and XOR nodes.

A *literal* is twice a node's number, plus one if it is inverted. A node follows those that it reads.
"""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

FALSE, TRUE = 0, 1
#: Stands for any function of any input. Two of them are never taken to be equal.
OPAQUE = 2
_OPAQUE_NODE = OPAQUE >> 1
#: Further nodes are opaque.
MAX_NODES = 200_000


class Kind(Enum):
    SECRET = auto()
    #: The attacker knows it, and may choose it.
    PUBLIC = auto()
    #: Uniform, and independent of all else.
    RANDOM = auto()


@dataclass(frozen=True, eq=False)
class Sharing:
    """A number in shares that add up to it, of which all but any one are uniform. A bit has the modulus 2."""

    field: str
    kind: Kind
    shares: int = 1
    modulus: int = 2
    #: Whether it takes every value, whatever the others take. If not, a leak may need one that never occurs.
    free: bool = True

    @property
    def bits(self) -> int:
        return (self.modulus - 1).bit_length()


class Leaf(NamedTuple):
    sharing: Sharing
    share: int = 0
    bit: int = 0


class Operator(NamedTuple):
    is_xor: bool
    #: Literals. Those of an XOR are not inverted.
    left: int
    right: int


def random_bit() -> Leaf:
    return Leaf(Sharing("", Kind.RANDOM))


class Expressions:
    def __init__(self) -> None:
        unused = random_bit()
        self.nodes: list[Leaf | Operator] = [unused, unused]
        #: For each node, a bit for each share of a secret that it depends on. Bit 0 says that it is opaque.
        self.supports = [0, 1]
        # A secret's bits lie side by side below a spare one, into which they carry if all are set.
        self._lowest, self._spare = 0b01, 0b10
        self._places: dict[Sharing, int] = {}
        self._operators: dict[Operator, int] = {}
        self._gates: dict[tuple[int, ...], int] = {}

    def has_all_shares(self, support: int) -> bool:
        """Of some secret."""
        return bool(support + self._lowest & self._spare)

    def leaf(self, leaf: Leaf) -> int:
        sharing, support = leaf.sharing, 0
        if sharing.kind is Kind.SECRET:
            if sharing not in self._places:
                self._places[sharing] = place = self._spare.bit_length()
                self._lowest |= 1 << place
                self._spare |= 1 << place + sharing.shares
            support = 1 << self._places[sharing] + leaf.share
        return self._add(leaf, support)

    def xor(self, left: int, right: int) -> int:
        inverted, (left, right) = (left ^ right) & 1, sorted((left & ~1, right & ~1))
        if OPAQUE in (left, right):
            return OPAQUE
        if left in (FALSE, right):
            return left ^ right ^ inverted
        return self._operator(Operator(True, left, right)) ^ inverted

    def both(self, left: int, right: int) -> int:
        left, right = sorted((left, right))
        if left <= TRUE:
            return right if left else FALSE
        if left >> 1 == _OPAQUE_NODE:
            return OPAQUE
        if left >> 1 == right >> 1:
            return left if left == right else FALSE
        return self._operator(Operator(False, left, right))

    def gate(self, table: int, *inputs: int) -> int:
        """`table` is as in `Gate`. An input that only inverts the output enters by an XOR of its own."""
        if (literal := self._gates.get(key := (table, *inputs))) is None:
            literal = self._gates[key] = self._expand(table, inputs)
        return literal

    def _expand(self, table: int, inputs: tuple[int, ...]) -> int:
        if not inputs:
            return table & 1
        place = next((place for place, literal in enumerate(inputs) if literal <= TRUE), None)
        place, low, high = _cofactors(table, len(inputs), place)
        select, rest = inputs[place], inputs[:place] + inputs[place + 1 :]
        ones = (1 << (1 << len(rest))) - 1
        if select <= TRUE or low == high:
            return self._expand(high if select == TRUE else low, rest)
        if low ^ high != ones:
            for fixed, other, when in ((low, high, select), (high, low, select ^ 1)):
                if fixed in (0, ones):
                    return self.both(when, self._expand(other ^ fixed, rest)) ^ fixed & 1
        return self.xor(self._expand(low, rest), self.both(select, self._expand(low ^ high, rest)))

    def _operator(self, operator: Operator) -> int:
        if (literal := self._operators.get(operator)) is None:
            support = self.supports[operator.left >> 1] | self.supports[operator.right >> 1]
            literal = self._operators[operator] = self._add(operator, support)
        return literal

    def _add(self, node: Leaf | Operator, support: int) -> int:
        if len(self.nodes) >= MAX_NODES:
            return OPAQUE
        self.nodes.append(node)
        self.supports.append(support)
        return 2 * len(self.nodes) - 2


@cache
def _cofactors(table: int, inputs: int, place: int | None) -> tuple[int, int, int]:
    """An input's place, and the tables with it low and high. By default a linear one, or else the last."""
    if place is None:
        splits = [_cofactors(table, inputs, each) for each in range(inputs)]
        ones = (1 << (1 << inputs - 1)) - 1
        return next((split for split in splits if split[1] ^ split[2] in (0, ones)), splits[-1])
    rows = [row for row in range(1 << inputs) if not row >> place & 1]
    low, high = (
        sum((table >> (row | level << place) & 1) << index for index, row in enumerate(rows))
        for level in (0, 1)
    )
    return place, low, high
