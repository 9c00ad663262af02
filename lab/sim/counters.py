"""Machine code that adds up toggles for every lane at once, with carry-save adders."""

from collections import defaultdict
from typing import NamedTuple

from sidelab.lab.sim.cells import MAJORITY, XOR3
from sidelab.lab.sim.ir import ZEROS, Function
from sidelab.lab.sim.layout import CounterPlace


class Counted(NamedTuple):
    """Each toggle of a net adds `weight` to the counter `group`."""

    group: int
    weight: int


def place_counters(counted: dict[int, Counted]) -> list[CounterPlace]:
    """Packs one counter for each group into 32-bit rows, each wide enough for all its nets to toggle."""
    totals = [0] * (max((group for group, _ in counted.values()), default=-1) + 1)
    for group, weight in counted.values():
        totals[group] += weight
    places, row, shift = [], 0, 0
    for bits in (total.bit_length() for total in totals):
        if shift + bits > 32:
            row, shift = row + 1, 0
        places.append(CounterPlace(row, shift, bits))
        shift += bits
    return places


class Tally:
    """The toggles of one function. Counters are planes, one for each bit, from `first_plane` on."""

    def __init__(self, function: Function, places: list[CounterPlace], first_plane: int) -> None:
        self.function = function
        self.places = places
        self.first_plane = first_plane
        self.columns: dict[int, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))

    def add(self, toggled: str, counted: Counted) -> None:
        for bit in range(counted.weight.bit_length()):
            if counted.weight >> bit & 1:
                self._push(self.columns[counted.group], bit, toggled)

    def flush(self) -> None:
        """Adds what was collected to the counters."""
        for group, columns in self.columns.items():
            place = self.places[group]
            for bit in range(min(columns), place.bits):
                plane = self.first_plane + 32 * place.row + place.shift + bit
                self._push(columns, bit, self.function.load(plane))
                if len(columns[bit]) == 2:
                    self._push(columns, bit, ZEROS)
                self.function.store(columns[bit][0], plane)

    def _push(self, columns: dict[int, list[str]], bit: int, plane: str) -> None:
        columns[bit].append(plane)
        if len(columns[bit]) == 3:
            a, b, c = columns[bit]
            total = self.function.gate(XOR3, a, b, c)
            columns[bit] = [total]
            # From the sum, the carry needs no copy of an operand that the sum has overwritten.
            carry = (
                self.function.gate(_CARRY, b, c, total)
                if self.function.ternary
                else self.function.gate(MAJORITY, a, b, c)
            )
            self._push(columns, bit + 1, carry)


#: The carry of a + b + c, given (b, c, sum).
_CARRY = 0b1000_1110
