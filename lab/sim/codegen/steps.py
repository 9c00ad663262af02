"""The steps of which a cycle's evaluation is made, and the regions in which they sleep together."""

from dataclasses import dataclass, field
from typing import NamedTuple

from sidelab.lab.netlist.graph import Memory, ReadPort, WritePort

#: A net and a level. It is *met* if the net has that level in some lane.
Level = tuple[int, int]
#: Met if all levels of any of its terms are.
Guard = frozenset[frozenset[Level]]
ALWAYS: Guard = frozenset({frozenset()})
NEVER: Guard = frozenset()


class Fetch(NamedTuple):
    """Gathers a read's operands. The read follows its region."""

    memory: Memory
    port: ReadPort

    @property
    def operands(self) -> tuple[int, ...]:
        return (*self.port.address, self.port.enable)


class Stage(NamedTuple):
    """Gathers a write's operands. The write itself ends the cycle, after every read."""

    memory: Memory
    port: WritePort

    @property
    def enables(self) -> tuple[int, ...]:
        return tuple(dict.fromkeys(self.port.enables))

    @property
    def operands(self) -> tuple[int, ...]:
        return (*self.port.address, *self.port.data, *self.enables)


class CountSequence(NamedTuple):
    """Counts the toggles of a net of the hardware that takes the values of `operands` within a cycle."""

    operands: tuple[int, ...]
    weight: int


class Update(NamedTuple):
    """Gives a flip-flop its next value, which is a gate of `operands`."""

    q: int
    table: int
    operands: tuple[int, ...]
    #: A flip-flop toggles one cycle after its input, so one comparison counts for both.
    weight_now: int
    weight_next: int


#: A net stands for giving it its value: a gate's output, or a bit that a read port has fetched.
Step = int | Fetch | Stage | CountSequence | Update


@dataclass
class Region:
    """Steps that are done only after one of `inputs` has changed, and only while `guard` is met."""

    steps: list[Step]
    guard: Guard
    #: Regions of one family were one but for their size, so they are expected to wake together.
    family: int
    #: For each net that it reads from outside, the level without which that has no effect, if there is one.
    inputs: dict[int, Level | None] = field(default_factory=dict)

    @property
    def updates(self) -> bool:
        return isinstance(self.steps[0], Update)

    @property
    def tested(self) -> list[int]:
        return sorted({net for term in self.guard for net, _ in term})

    @property
    def levels(self) -> list[Level]:
        return list(dict.fromkeys(filter(None, self.inputs.values())))
