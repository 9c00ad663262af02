"""A segment is a function of consecutive regions, whose flags are the bits of one word of the buffer."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from sidelab.lab.sim.codegen.counters import Heap
from sidelab.lab.sim.codegen.ir import ONES, Function

#: The bits to raise, by word of the buffer.
Flags = Mapping[int, int]
#: A plane, and the level that some lane must have.
Test = tuple[int, int]


class Entry(NamedTuple):
    """When a region is evaluated: if an input has changed and all tests of some term of `guard` pass."""

    #: The bits that say that an input has changed: one in any case, and others if their tests pass.
    changed: int
    masked: list[tuple[int, Test]]
    guard: list[list[Test]]
    #: If they are not 0: the bit that remembers a change for which the guard was not met, and the bit that
    #: says that a net of the guard has changed.
    owed: int
    retry: int

    @property
    def bits(self) -> int:
        """Those for which it is looked at."""
        return self.changed + self.retry + sum(bit for bit, _ in self.masked)


class Segment(Function):
    """For any processor."""

    def __init__(self, name: str, lanes: int, ternary: bool, word: int) -> None:
        super().__init__(name, lanes, ternary)
        self.flag_word = word

    @contextmanager
    def region(self, entry: Entry) -> Iterator[None]:
        flags = self.load_word(self.flag_word)

        def is_raised(bit: int) -> str:
            return self.value(f"icmp ne i32 {self.value(f'and i32 {flags}, {bit}')}, 0")

        def passes(first: str, tests: list[Test]) -> str:
            for plane, level in tests:
                met = self.any(self.load(plane) if level else self.binary("xor", self.load(plane), ONES))
                first = self.value(f"and i1 {first}, {met}")
            return first

        self.unless(is_raised(entry.bits), end := self.label())
        awake, needed = is_raised(entry.changed | entry.owed), "false"
        for bit, test in entry.masked:
            awake = self.value(f"or i1 {awake}, {passes(is_raised(bit), [test])}")
        for term in entry.guard:
            needed = self.value(f"or i1 {needed}, {passes(awake, term)}")
        lowered = self.value(f"and i32 {flags}, {~(entry.bits | entry.owed)}")
        owed = self.value(f"select i1 {awake}, i32 {entry.owed}, i32 0")
        self.store_word(self.value(f"or i32 {lowered}, {owed}"), self.flag_word)
        self.unless(needed, end)
        self.store_word(lowered, self.flag_word)
        yield
        self.begin(end)

    def finish(self, first_spill_plane: int) -> int:
        """Follows the last region. Returns how many planes it needs for values that leave the registers."""
        return 0

    def push(self, value: str, heap: Heap) -> None:
        filled = self.load_word(heap.fill_word)
        place = self.value(f"getelementptr inbounds i8, ptr %base, i32 {filled}")
        self.store(value, heap.first_plane, place)
        self.store_word(self.value(f"add i32 {filled}, {4 * self.elements}"), heap.fill_word)

    def wake(self, flags: Flags, changed: str | None = None) -> None:
        """If there is a plane `changed`, only if some lane is set in it."""
        condition = self.any(changed) if changed else "true"
        for word, bits in flags.items():
            self.raise_bits(word, self.value(f"select i1 {condition}, i32 {bits}, i32 0"))
