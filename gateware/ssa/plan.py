"""The steps of a multiplication, and where each one finds and leaves every point.

A layout names, for each bit of a point's place, the bit of its index that it holds. A place is a position
within an element, whose lowest bits choose the lane, and then the element's number. Every pass reads its
positions in order, so it wants the bits that it transforms lowest. It writes them elsewhere, with its lanes
highest, which is what lets `Buffers` serve all lanes at once on both sides.
"""

from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property

DIGIT_BITS = 24
MIN_BITS, MAX_BITS = 6144, 786432
ELEMENTS, LANES = (1, 2, 4), (1, 2, 4, 8, 16)
BUFFERS = 3
#: The bits of each pass's radix, by those of the length. Two exchanges need three passes.
_THREE_PASSES = {
    **{9: (3, 3, 3), 10: (4, 3, 3), 11: (4, 4, 3), 12: (4, 4, 4)},
    **{13: (5, 4, 4), 14: (6, 4, 4), 15: (6, 5, 4), 16: (6, 6, 4)},
}
#: Within a transform, bit i of the frequency is named this plus i.
_FREQUENCY = 100

Layout = tuple[int, ...]


class Stage(Enum):
    FORWARD_A = "forward-a"
    FORWARD_B = "forward-b"
    POINTWISE = "pointwise"
    INVERSE = "inverse"
    CARRY = "carry"


@dataclass(frozen=True)
class Step:
    """One run over all points. Its tuples list bits of the place from which a point comes."""

    stage: Stage
    source: int
    target: int
    #: The new position, less its highest bits, which are the old lane.
    position: tuple[int, ...] = ()
    radix_bits: int = 0
    #: The twiddle's exponent is the frequency within the group, times these bits, times 2^done.
    remaining: tuple[int, ...] = ()
    done: int = 0
    #: The hypercube's dimension along which the second half of every group changes sides.
    exchange: int | None = None
    #: The whole index, if the source is an operand, half of which counts as zeros.
    operand: tuple[int, ...] = ()
    #: Whether it divides by the length, in the place of a twiddle.
    scales: bool = False


@dataclass(frozen=True)
class Plan:
    """For operands of `bits` bits, on `elements` elements that each take `lanes` points a cycle."""

    bits: int
    elements: int = 1
    lanes: int = 1

    def __post_init__(self) -> None:
        if not MIN_BITS <= self.bits <= MAX_BITS:
            raise ValueError(f"bits must be from {MIN_BITS} to {MAX_BITS}, not {self.bits}")
        if self.elements not in ELEMENTS or self.lanes not in LANES:
            raise ValueError(f"elements must be one of {ELEMENTS}, and lanes one of {LANES}")
        # A group fills whole cycles, and two of them if half of it is exchanged.
        most = min(self.radices[-1], min(self.radices[:-1]) - (self.elements > 1), self.position_bits // 2)
        most = min(most, self.position_bits - self.radices[0])
        if self.lane_bits > most:
            raise ValueError(
                f"{self.elements} elements on {self.points} points can use at most {1 << most} lanes, "
                f"not {self.lanes}"
            )

    @property
    def index_bits(self) -> int:
        return (-(-self.bits // DIGIT_BITS) - 1).bit_length() + 1

    @property
    def points(self) -> int:
        return 1 << self.index_bits

    @property
    def lane_bits(self) -> int:
        return self.lanes.bit_length() - 1

    @property
    def position_bits(self) -> int:
        return self.index_bits - (self.elements.bit_length() - 1)

    @property
    def row_bits(self) -> int:
        return self.position_bits - self.lane_bits

    @property
    def radices(self) -> tuple[int, ...]:
        if self.index_bits <= 12 and self.elements < 4:
            return 6, self.index_bits - 6
        return _THREE_PASSES[self.index_bits]

    @property
    def operand_layout(self) -> Layout:
        """Operand i is in buffer i. Each later pass has one of the elements' bits, if any."""
        elements = (0, self.radices[0])[: self.index_bits - self.position_bits]
        local = tuple(bit for bit in range(self.index_bits) if bit not in elements)
        return self._arranged(local + elements, self._group(0), 0)

    @property
    def steps(self) -> tuple[Step, ...]:
        return self._planned[0]

    @property
    def product_layout(self) -> Layout:
        return self._planned[1]

    def stage_steps(self, stage: Stage) -> range:
        numbers = [number for number, step in enumerate(self.steps) if step.stage is stage]
        return range(numbers[0], numbers[-1] + 1)

    @cached_property
    def _planned(self) -> tuple[tuple[Step, ...], Layout]:
        first, spectrum = self._transform(Stage.FORWARD_A, self.operand_layout, 0, 2)
        second, _ = self._transform(Stage.FORWARD_B, self.operand_layout, 1, first[-1].source)
        layout = self._arranged(spectrum, self._group(0), self.lane_bits)
        pointwise = Step(Stage.POINTWISE, second[-1].target, second[-1].source, self._moves(spectrum, layout))
        # The operands are stored backwards, so a third forward transform is the inverse.
        third, product = self._transform(Stage.INVERSE, layout, pointwise.target, pointwise.source)
        third[-1] = replace(third[-1], scales=True)
        carry = Step(Stage.CARRY, third[-1].target, third[-1].target)
        return (*first, *second, pointwise, *third, carry), product

    def _transform(self, stage: Stage, layout: Layout, source: int, target: int) -> tuple[list[Step], Layout]:
        """Decimation in frequency: each pass turns the highest bits of time into the lowest of frequency."""
        steps, done = [], 0
        for number, radix in enumerate(self.radices):
            index = tuple(layout.index(bit) for bit in range(self.index_bits - done))
            places = (*(_FREQUENCY + done + bit for bit in reversed(range(radix))), *layout[radix:])
            group, swapped = self._group(number + 1), list(places)
            away = [place for place in range(self.position_bits, self.index_bits) if places[place] in group]
            for place in away:
                swapped[place], swapped[radix - 1] = places[radix - 1], places[place]
            layout = self._arranged(tuple(swapped), group, self.lane_bits)
            exchange = away[0] - self.position_bits if away else None
            operand = index if number == 0 and stage is not Stage.INVERSE else ()
            position = self._moves(places, layout)
            steps.append(
                Step(stage, source, target, position, radix, index[:-radix], done, exchange, operand)
            )
            source, target, done = target, source, done + radix
        return steps, tuple(bit - _FREQUENCY for bit in layout)

    def _group(self, number: int) -> tuple[int, ...]:
        """The bits of time that pass `number` transforms: none after the last."""
        top = self.index_bits - sum(self.radices[:number])
        return tuple(range(top - sum(self.radices[number : number + 1]), top))

    def _arranged(self, layout: Layout, group: tuple[int, ...], lane_bits: int) -> Layout:
        others = sorted(set(layout[lane_bits : self.position_bits]) - set(group))
        return (*group, *others, *layout[:lane_bits], *layout[self.position_bits :])

    def _moves(self, old: Layout, new: Layout) -> tuple[int, ...]:
        return tuple(old.index(bit) for bit in new[: self.row_bits])
